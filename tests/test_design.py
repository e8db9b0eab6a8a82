"""The public API of a design."""

import json

import dace
import numpy as np
import pytest
from designs import RUNNERS, build
from models import make_model, parse_model, seeded
from onnx import helper

import onnx_fpga
from onnx_fpga.errors import InputError

AXPY = parse_model("""g (float[2, 3] x, float a, int32[2] n) => (y, total) {
    y = Mul(x, a)
    total = ReduceSum<keepdims = 0>(n) }""")
X, N = seeded((6, 3)), np.arange(6, dtype=np.int32)


@pytest.fixture(scope="module")
def axpy():
    return onnx_fpga.compile(AXPY, cycles=20)


@pytest.mark.parametrize("runner", RUNNERS)
def test_frames_join_along_axis_0_and_a_scalar_serves_them_all(axpy, runner):
    y, total = axpy(X, 2.0, N, runner=runner)
    np.testing.assert_array_equal(y, X * 2)
    np.testing.assert_array_equal(total, [1, 5, 9])
    assert axpy(X[:2], 2.0, N[:2], runner=runner)[1].shape == ()
    assert axpy(X[:0], 2.0, N[:0], runner=runner)[0].shape == (0, 3)


@pytest.mark.parametrize("x", [X.astype(np.float64), X.tolist(), np.asfortranarray(X)])
def test_any_array_of_numbers_serves_a_float_input(axpy, x):
    y = axpy.run({"x": x, "a": 3, "n": N.tolist()}, "simulator")["y"]
    assert y.dtype == np.float32
    np.testing.assert_array_equal(y, X * 3)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": X, "a": 1}, "input 'n' is missing"),
        ({"X": X, "a": 1, "n": N}, "there is no input 'X'"),
        ({"x": X.T, "a": 1, "n": N}, r"'x' has shape \[3, 6\]; it must be \[2, 3\]"),
        ({"x": X[:5], "a": 1, "n": N}, r"'x' has shape \[5, 3\]"),
        ({"x": X, "a": 1, "n": N[:2]}, "'x' has 3, 'n' has 1"),
        ({"x": X, "a": 1, "n": N + 0.5}, "'n' has values that int32 cannot hold"),
        ({"x": "text", "a": 1, "n": N}, "input 'x'"),
    ],
)
def test_a_wrong_feed_is_named(axpy, feeds, message):
    with pytest.raises(InputError, match=message):
        axpy.run(feeds, "simulator")


def test_the_report_is_plain_data_and_prints(axpy):
    report = axpy.report().to_dict()
    assert json.loads(json.dumps(report)) == report
    assert (report["fits"], report["macs_per_frame"], report["dram_bytes_per_frame"]) == (
        True,
        0,
        64,
    )
    assert "float32[2, 3]" in str(axpy.report())


def test_the_sdfg_has_a_library_node_for_each_kernel(axpy):
    axpy.sdfg.validate()
    nodes = [n for n, _ in axpy.sdfg.all_nodes_recursive() if isinstance(n, dace.nodes.LibraryNode)]
    assert len(nodes) == axpy.source.count("__kernel") == len(axpy.report().layers)
    assert {"opencl", "sycl", "simulator"} <= set(nodes[0].implementations)
    assert dace.Config.get_bool("optimizer", "detect_control_flow"), "the user's settings stay"


def test_the_sdfg_has_true_volumes():
    model = parse_model("g (float[6, 8] x) => (y) { [dense] y = MatMul(x, w) }", w=(8, 4))
    layers = {"read x": {"lanes": 2}, "dense": {"inputs": 2, "outputs": 1}, "write y": {"lanes": 1}}
    sdfg = onnx_fpga.compile(model, schedule={"layers": layers}).sdfg
    volumes = {e.data.data: e.data.volume / dace.symbol("frames") for e in sdfg.start_block.edges()}
    assert volumes == {"in0": 48, "c0_read_x": 24, "c1_dense": 24, "out0": 24}


def test_long_names_get_labels_and_a_schedule_takes_either():
    model = parse_model(
        "g (float[1, 8] x) => (y) { a = MatMul(x, v) y = MatMul(a, w) }", v=(8, 8), w=(8, 4)
    )
    model.graph.node[0].name, model.graph.node[1].name = "model/dense/MatMul;" * 9, "matmul1"
    name = model.graph.node[0].name
    design = onnx_fpga.compile(model, cycles=64)
    labels = {layer.name: layer.label for layer in design.report().layers}
    assert (labels[name], labels["matmul1"]) == ("matmul1#2", "matmul1")
    assert name not in str(design.report()) and "void k1_matmul1_2(" in design.source
    assert design.report().bottleneck.name == name
    for key in (name, labels[name]):
        pinned = onnx_fpga.compile(model, schedule={"layers": {key: {"outputs": 2}}})
        assert pinned.schedule["layers"][name]["outputs"] == 2


@pytest.mark.parametrize("runner", RUNNERS)
def test_names_from_a_model_stay_text(runner):
    names = ["*/ }\nabort(); //\\", "??/", "../../x", "__kernel void k(", "step", "é {0}\0"]
    tensors = ["in0", *names]
    nodes = [
        helper.make_node("CumSum", [source, "axis"], [target], name=target)
        for source, target in zip(tensors, names)
    ]
    model = make_model(nodes, {"in0": [4]}, names[-1:], axis=np.array(0))
    design = build(model, runner)
    code = [line for line in design.source.splitlines() if not line.startswith("//")]
    assert not any("abort()" in line or "\\" in line for line in code)
    assert design.source.isascii()


def test_a_design_of_many_kernels():
    steps = "\n".join(f"t{n + 1} = CumSum(t{n}, axis)" for n in range(60))
    model = parse_model(f"g (int32[3] t0) => (t60) {{ {steps} }}", axis=np.array(0))
    assert len(build(model).report().layers) == 62
