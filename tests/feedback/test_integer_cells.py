"""Recurrent layers, loops and state in fixed point."""

import numpy as np
import onnx
import pytest
from models import assert_close, make_model, parse_model, reference, seeded, seeded_feeds
from onnx import helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

import onnx_fpga
from onnx_fpga.quantisation.cells import with_cells_as_scans

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, FEATURES, UNITS = 5, 3, 4
CELLS = [
    ("RNN", {}, ""),
    ("RNN", {"activations": ["Relu"], "direction": "reverse"}, "b h"),
    ("GRU", {"linear_before_reset": 1}, "b"),
    ("GRU", {"direction": "bidirectional", "clip": 1.5}, "b h lengths"),
    ("LSTM", {}, "b h c"),
    ("LSTM", {"direction": "reverse", "input_forget": 1}, "b lengths p"),
]


def cell_model(op, attributes, optional, steps=STEPS, batch=2):
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    rows, state = GATES[op] * UNITS, (directions, batch, UNITS)
    weights = {
        "w": seeded((directions, rows, FEATURES), seed=1) / 2,
        "r": seeded((directions, rows, UNITS), seed=2) / 2,
        "b": seeded((directions, 2 * rows), seed=3) / 4,
        "lengths": np.int32([2, steps][:batch]),
        "p": seeded((directions, 3 * UNITS), seed=4) / 4,
    }
    names = [name * (name in optional.split()) for name in ("b", "lengths", "h", "c", "p")]
    outputs = ["y", "last", "cell"][: 2 + (op == "LSTM")]
    inputs = ["x", "w", "r", *names[: 5 if op == "LSTM" else 3]]
    node = helper.make_node(op, inputs, outputs, "layer", hidden_size=UNITS, **attributes)
    shapes = {"x": (steps, batch, FEATURES)} | {name: state for name in "hc" if name in names}
    return make_model([node], shapes, outputs, **{n: x for n, x in weights.items() if n in inputs})


def samples_for(model, count=40, skip=()):
    shapes = {name: x.shape for name, x in seeded_feeds(model).items() if name not in skip}
    random = np.random.default_rng(0)
    drawn = {name: seeded((count * n, *rest), seed=random) for name, (n, *rest) in shapes.items()}
    return {name: np.tanh(x) if name == "h" else x for name, x in drawn.items()}


def assert_on_integers(result, samples, most_error=0.04, runner="simulator"):
    """The design has no floats, is near the float model, and has the bits of the new one."""
    assert not [note for note in result.design.report().notes if "float" in note]
    assert "float" not in result.design.source
    assert max(result.errors.values()) < most_error
    codes = {name: result.ports[name].encode(x[: len(x) // 5]) for name, x in samples.items()}
    verification = result.design.verify(codes, runner=runner, tolerance=0)
    assert not verification.ties


@pytest.mark.parametrize("case", CELLS)
def test_a_cell_written_as_a_scan_means_the_same(case):
    model = cell_model(*case)
    feeds = seeded_feeds(model)
    assert_close(reference(with_cells_as_scans(model), feeds), reference(model, feeds))


def test_a_loop_of_fused_kernels_is_as_fast_as_the_engine_for_cells():
    """That needs the output gate to be worked out beside the cell state, and not after it."""
    model = cell_model("LSTM", {}, "b", batch=1)
    loop, engine = (
        onnx_fpga.compile(x, target="verilog").report().cycles_per_frame
        for x in (with_cells_as_scans(model), model)
    )
    assert loop <= engine


def test_a_batch_first_cell_means_the_same():
    """onnxruntime has no `layout`, so the same cell with time first is the reference."""
    case = "LSTM", {"direction": "bidirectional"}, "b h c"
    feeds = seeded_feeds(cell_model(*case))
    want = reference(cell_model(*case), feeds)
    model = cell_model(case[0], case[1] | {"layout": 1}, case[2])
    for info in model.graph.input:
        info.type.tensor_type.ClearField("shape")
    got = reference(with_cells_as_scans(model), {n: x.swapaxes(0, 1) for n, x in feeds.items()})
    assert_close(got, {name: np.moveaxis(x, -2, 0) for name, x in want.items()})


@pytest.mark.parametrize("case", CELLS)
def test_a_cell_runs_on_integers(case):
    model = cell_model(*case)
    result = onnx_fpga.quantise(model, samples := samples_for(model), integer_ports=True, dsps=40)
    assert result.weight_bits == {"layer": 8}
    assert_on_integers(result, samples)


def test_a_cell_is_quantised_with_no_option_and_keeps_float_ports():
    model = cell_model("GRU", {"linear_before_reset": 1}, "b")
    result = onnx_fpga.quantise(model, samples := samples_for(model), dsps=40)
    products = {layer.label for layer in result.design.report().layers if layer.macs}
    assert products == {f"layer/{matrix}{gate}" for matrix in "WR" for gate in "zrh"}
    feeds = {"x": samples["x"][:STEPS]}
    assert_close(result.design.run(feeds, runner="simulator"), reference(model, feeds), 0.05)


def test_widths_go_by_the_name_of_the_cell():
    model = cell_model("GRU", {}, "b")
    errors = [
        onnx_fpga.quantise(model, samples_for(model), weight_bits={"layer": bits}, dsps=40).errors
        for bits in (3, 8)
    ]
    assert errors[0]["y"] > 4 * errors[1]["y"]


@pytest.mark.parametrize(
    ("attributes", "optional", "steps", "per_channel"),
    [
        ({}, "b", 5, False),
        ({"direction": "bidirectional"}, "b h c lengths p", 4, True),
        ({"input_forget": 1}, "h c", 1, True),
    ],
)
def test_onnxruntimes_dynamic_lstm_sums_in_integers(
    attributes, optional, steps, per_channel, tmp_path
):
    def quantised(batch):
        model, path = cell_model("LSTM", attributes, optional, steps, batch), tmp_path / "q.onnx"
        model = onnx.shape_inference.infer_shapes(model)
        quantize_dynamic(model, path, per_channel=per_channel, weight_type=QuantType.QUInt8)
        return onnx.load(path)

    model = quantised(batch=1)
    assert [node.op_type for node in model.graph.node] == ["DynamicQuantizeLSTM"]
    design, feeds = onnx_fpga.compile(model, dsps=400), seeded_feeds(model)
    assert design.verify(feeds, runner="simulator").frames == 1
    # The weights are int8 whatever was asked for. Without VNNI, onnxruntime saturates on those.
    for tensor in model.graph.initializer:
        if (codes := numpy_helper.to_array(tensor)).dtype == np.int8:
            moved = np.asarray(codes.astype(int) + 128, np.uint8)
            tensor.CopyFrom(numpy_helper.from_array(moved, tensor.name))
    assert_close(design.run(feeds, runner="simulator"), reference(model, feeds))
    assert not [note for note in design.report().notes if "float products" in note]
    with pytest.raises(onnx_fpga.Error, match=r"'layer_quant'.*batch of 1"):
        onnx_fpga.compile(quantised(batch=2))


def test_a_loop_as_keras_writes_it_runs_on_integers():
    model = parse_model(
        """g (float[6, 1, 3] x) => (float[1, 2] y) {
            last, same, all = Loop(rounds, "", zeros, r) <body = b (
                int64 i, bool go, float[1, 4] s, float[4, 4] kept
            ) => (bool on, float[1, 4] next, float[4, 4] again, float[1, 4] out) {
                on = Identity(go)  again = Identity(kept)  item = Gather(x, i)
                [drive] d = MatMul(item, w)  [feedback] p = MatMul(s, kept)
                q = Add(d, p)  gate = Sigmoid(q)  t = Tanh(d)  rest = Sub(one, gate)
                old = Mul(gate, s)  new = Mul(rest, t)  next = Add(old, new)  out = Identity(next)
            }>
            [head] y = MatMul(last, v)
        }""",
        rounds=np.int64(6), zeros=np.zeros((1, 4), np.float32), one=np.float32(1),
        w=(3, 4), r=(4, 4), v=(4, 2),
    )  # fmt: skip
    result = onnx_fpga.quantise(model, samples := samples_for(model), integer_ports=True, dsps=20)
    onnx.checker.check_model(result.model, full_check=True)
    assert result.weight_bits.keys() == {"drive", "feedback", "head"}
    assert sum(layer.rounds == 6 for layer in result.design.report().layers if layer.macs) == 2
    assert_on_integers(result, samples)


def test_a_loop_whose_tensors_grow_keeps_its_floats():
    model = parse_model(
        """g (float[1, 4] x) => (float[4, 2] y) {
            all = Loop(rounds, "", x) <body = b (int64 i, bool go, float[N, 4] s)
                => (bool on, float[M, 4] next) {
                on = Identity(go)  p = MatMul(s, r)  next = Concat<axis = 0>(s, p) }>
            [head] y = MatMul(all, v)
        }""",
        rounds=np.int64(2), r=(4, 4), v=(4, 2),
    )  # fmt: skip
    result = onnx_fpga.quantise(model, samples_for(model), dsps=20, weight_bits=8)
    assert result.weight_bits == {"head": 8}
    assert result.errors["y"] < 0.03


@pytest.mark.parametrize("runner", ["simulator", "rtl"])
def test_a_streaming_cell_keeps_its_state_as_codes(runner):
    model = cell_model("LSTM", {}, "b h c", steps=1)
    samples, state = samples_for(model, 100, skip="hc"), {"h": "last", "c": "cell"}
    result = onnx_fpga.quantise(
        model, samples, board="de10_nano", dsps=20, target="verilog", state=state,
        integer_ports=True,
    )  # fmt: skip
    assert result.ports.keys() == {"x", "y"} and result.errors.keys() == {"y"}
    assert_on_integers(result, samples, runner=runner)


def test_two_layers_of_128_units_fit_a_de10_nano():
    model = parse_model(
        """g (float[8, 1, 128] x) => (float[1, 1, 128] y) {
            all = GRU<hidden_size = 128, linear_before_reset = 1>(x, w, r)
            z = Squeeze(all, one)
            unused, y = GRU<hidden_size = 128, linear_before_reset = 1>(z, v, s)
        }""",
        one=np.int64([1]),
        **{name: seeded((1, 384, 128), seed=n) / 16 for n, name in enumerate("wrvs")},
    )
    result = onnx_fpga.quantise(model, samples_for(model, 4), board="de10_nano", target="verilog")
    report = result.design.report()
    assert report.fits and not report.dram_bytes_per_frame
    assert result.errors["y"] < 0.04


def test_history_stays_a_line_of_taps_and_a_counter_stays_float():
    model = parse_model(
        """g (float[1, 2, 1] x, float[1, 2, 4] past, float[1] count)
            => (float[1, 3, 1] y, float[1] time, float[1, 2, 4] next, float[1] later) {
            all = Concat<axis = 2>(past, x)
            next = Slice(all, one, five, two)
            y = Conv<dilations = [2]>(all, w)
            later = Add(count, tick)
            time = Neg(later)
        }""",
        w=(3, 2, 3), one=np.int64([1]), two=np.int64([2]), five=np.int64([5]), tick=np.float32(1),
    )  # fmt: skip
    state, samples = {"past": "next", "count": "later"}, seeded((30, 2, 1))
    result = onnx_fpga.quantise(model, samples, state=state, activation_bits=6, dsps=20)
    types = {info.name: info.type.tensor_type.elem_type for info in result.model.graph.input}
    assert (types["past"], types["count"]) == (onnx.TensorProto.INT8, onnx.TensorProto.FLOAT)
    assert result.errors["y"] < 0.05
    assert "delay_histories" in [x.name for x in result.design.report().transformations if x.added]
    result.design.verify(seeded((100, 2, 1)), runner="simulator")
