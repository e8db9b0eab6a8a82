"""Bad indices and divisors raise an error that names their node, wherever onnxruntime raises."""

import json

import numpy as np
import pytest
from designs import RUNNERS, engines
from models import assert_close, parse_model, reference, seeded
from rtl_designs import to_verilog
from streams import joined, streamed_frames

import onnx_fpga
from onnx_fpga.cli import main
from onnx_fpga.errors import FaultError, InvalidShapeError

# Each node has the name of its run-time integers. `_GOOD` has them at the edges of their ranges.
_NODES = """g (float[1, 5, 2] t, float[1, 2, 2] u, int32[1, 3] embed, int64[1, 2] small,
    int64[1, 2, 2] elements, int32[1, 2, 2] write, int64[1, 2, 2] nd, int64[1, 2, 2] write_nd,
    int8[1, 4] div, uint8[1, 4] mod, int64[1] reverse, int32[1] branch, bool[1] take)
    => (a, b, c, d, e, f, g, h, i, j) {
    [embed] a = Gather(rows, embed)
    [small] b = Gather(list, small)
    [elements] c = GatherElements<axis = 1>(t, elements)
    [write] d = ScatterElements<axis = 1>(t, write, u)
    [nd] e = GatherND<batch_dims = 1>(t, nd)
    [write_nd] f = ScatterND<reduction = "add">(ints, write_nd, ones)
    [div] q = Div(hundred, div)  [again] g = Div(hundred, q)
    [mod] h = Mod(many, mod)
    [reverse] i = ReverseSequence<batch_axis = 0, time_axis = 1>(t, reverse)
    j = If(take) <
        then_branch = yes () => (float[1] k) { [branch] k = Gather(list, branch) },
        else_branch = no () => (float[1] l) { l = Cast<to = 1>(branch) }> }"""
_GOOD = {
    "t": seeded((1, 5, 2)),
    "u": seeded((1, 2, 2)),
    "embed": np.int32([[6, -7, 0]]),
    "small": np.int64([[-3, 2]]),
    "elements": np.int64([[[4, -5], [-1, 0]]]),
    "write": np.int32([[[4, -5], [1, -1]]]),
    "nd": np.int64([[[4, 1], [-5, -2]]]),
    "write_nd": np.int64([[[2, 3], [-3, -4]]]),
    "div": np.int8([[1, -1, 7, -100]]),
    "mod": np.uint8([[1, 255, 7, 9]]),
    "reverse": np.int64([5]),
    "branch": np.int32([2]),
    "take": np.array([True]),
}
# The last element of the input is replaced. Those of `nd` and `write_nd` still lie in the table.
_BAD = {
    "embed": [7, -8, 2**31 - 1],
    "small": [3, -4, 2**32],
    "elements": [5, -6],
    "write": [5, -6],
    "nd": [2, -3, -(2**63)],
    "write_nd": [4, -5],
    "div": [0],
    "mod": [0],
    "reverse": [6, -1],
    "branch": [3],
}


def checking_model(outputs="abcdefghij"):
    model = parse_model(
        _NODES,
        rows=(7, 3),
        list=(3,),
        ints=seeded((3, 4), np.int32),
        ones=np.int32([[1, 1]]),
        hundred=np.int8(100),
        many=np.uint8(200),
    )
    for info in [info for info in model.graph.output if info.name not in outputs]:
        model.graph.output.remove(info)
    return model


def spoiled(name, value, place=-1):
    array = _GOOD[name].copy()
    array.flat[place] = value
    return _GOOD | {name: array}


def unflagged(design, feeds, runner):
    """What comes out of the hardware for a user who does not look at the flag."""
    started = design._runners._start(runner)
    started._raise_fault = list
    return started.run(feeds)


def test_each_op_faults_where_onnxruntime_raises():
    design = onnx_fpga.compile(model := checking_model(), cycles=200)
    for name, values in _BAD.items():
        for value in values:
            with pytest.raises(Exception, match=r"\[ONNXRuntimeError\]"):
                reference(model, spoiled(name, value))
            with pytest.raises(FaultError, match=rf"^node '(\w+/)?{name}' \("):
                design.run(spoiled(name, value), "simulator")
    untaken = spoiled("branch", 99) | {"take": np.array([False])}
    for feeds in _GOOD, untaken:
        assert_close(design.run(feeds, "simulator"), reference(model, feeds))
    results = unflagged(design, _GOOD | {"write_nd": np.int64([[[0, 4], [-4, 1]]])}, "simulator")
    np.testing.assert_array_equal(results["f"], seeded((3, 4), np.int32))


@pytest.fixture(scope="module")
def verilog(tmp_path_factory):
    """A scatter, and two divisions in each lane of one formula. It has been saved and loaded."""
    schedule = {"layers": {"again": {"lanes": 2}}}
    design = to_verilog(checking_model("dg"), cycles=200, schedule=schedule)
    design.save(folder := tmp_path_factory.mktemp("design"))
    return onnx_fpga.load(folder)


@pytest.mark.parametrize("runner", [*RUNNERS, "rtl"])
def test_every_runner_names_the_node_and_then_works_again(verilog, runner):
    cases = [("write", spoiled("write", 5))]
    for place in range(4):
        cases += [("div", spoiled("div", 0, place)), ("again", spoiled("div", -128, place))]
    for name, feeds in cases:
        with pytest.raises(FaultError, match=f"^node '{name}'"):
            verilog.run(joined([_GOOD, feeds, _GOOD]), runner)
    assert_close(verilog.run(_GOOD, runner), reference(checking_model("dg"), _GOOD))


@pytest.mark.parametrize("runner", ["simulator", "rtl"])
def test_a_bad_write_touches_no_row(verilog, runner):
    feeds = _GOOD | {"write": np.int32([[[5, -6], [2**31 - 1, 9]]])}
    np.testing.assert_array_equal(unflagged(verilog, feeds, runner)["d"], _GOOD["t"])


def test_the_command_line_and_the_export_name_the_node(verilog, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    verilog.save("design")
    np.savez("in.npz", **spoiled("div", 0))
    assert main(["run", "design", "in.npz", "--runner", "simulator", "-o", "out.npz"])
    assert "node 'div' (Div): an integer is divided by zero" in capsys.readouterr().err
    assert not (tmp_path / "out.npz").exists()
    verilog.export_verilog("export")
    fault = json.loads((tmp_path / "export/ports.json").read_text())["fault"]
    assert fault["codes"]["2"] == "node 'div' (Div): an integer is divided by zero"
    assert f"output wire [31:0] {fault['port']}" in (tmp_path / "export/rtl/network.v").read_text()
    assert "| 2 | `node 'div' (Div)" in (tmp_path / "export/datasheet.md").read_text()


@pytest.mark.parametrize(
    "index",
    [
        "i = Cast<to = 7>(x)",
        "i = ArgMax<axis = 1>(x)",
        "i = Mod(k, size)",
        "low = Neg(size)  i = Clip(k, low, last)",
    ],
)
def test_a_proved_range_has_no_check(index):
    model = parse_model(
        f"""g (uint8[1, 4] x, int64[1, 2] k) => (y, z) {{
            {index}  y = Gather(w, i)  z = Div(x, n) }}""",
        w=(256, 2),
        size=np.int64(256),
        last=np.int64(255),
        n=np.uint8(3),
    )
    design = onnx_fpga.compile(model)
    assert "fault" not in design.source
    feeds = {"x": np.uint8([[0, 255, 3, 4]]), "k": np.int64([[-1000, 2**63 - 1]])}
    assert_close(design.run(feeds, "simulator"), reference(model, feeds))


def test_nan_passes_a_clip_and_is_no_index():
    model = parse_model(
        """g (float[2] x, float[1, 1, 1, 2] grid) => (y, z) {
            c = Clip(x, low, high)  i = Cast<to = 6>(c)  [embed] y = Gather(w, i)
            z = GridSample<mode = "nearest">(image, grid) }""",
        w=(10, 4),
        image=(1, 2, 3, 3),
        low=np.float32(0),
        high=np.float32(9),
    )
    design, grid = onnx_fpga.compile(model), np.full((1, 1, 1, 2), np.nan)
    rows, sampled = design([np.inf, -3], grid, runner="simulator")
    np.testing.assert_array_equal(rows, seeded((10, 4), seed=1)[[9, 0]])
    assert not sampled.any()
    with pytest.raises(FaultError, match="embed"):
        design([np.nan, 3], grid, runner="simulator")


def test_a_constant_zero_divisor_is_refused():
    model = parse_model("g (int32[2] x) => (y) { [share] y = Div(x, n) }", n=np.int32([4, 0]))
    with pytest.raises(InvalidShapeError, match=r"'share' \(Div\).* divided by zero"):
        onnx_fpga.compile(model)


def test_a_replica_that_has_no_frame_raises_nothing():
    model = parse_model("g (int8[1, 2] a, int8[1, 2] b) => (y) { y = Div(a, b) }")
    design = onnx_fpga.compile(model, schedule={"replicas": 3})
    for frames in 1, 4:
        a, b = np.full((frames, 2), 9, np.int8), np.full((frames, 2), 4, np.int8)
        assert (design(a, b, runner="simulator") == 2).all()


def cache_model(entries, width):
    """Two heads, and a position that the design counts itself."""
    return parse_model(
        f"""g (float[1, 2, 1, {width}] x, float[1, 2, {entries}, {width}] past, int64[1] at)
            => (y, cache, next) {{
            [append] cache = TensorScatter(past, x, at)
            next = Add(at, step)
            y = ReduceMax<keepdims = 0>(cache, last) }}""",
        opset=24,
        step=np.int64([entries // 4]),
        last=np.int64([3]),
    )


@pytest.mark.parametrize(
    ("entries", "width", "engine", "runner"),
    [(4, 3, "Scatter", "simulator"), (256, 64, "Cache", "rtl")],
)
def test_a_cache_faults_once_it_overflows_and_no_sooner(entries, width, engine, runner):
    model, state = cache_model(entries, width), {"past": "cache", "at": "next"}
    design = to_verilog(model, board="de10_nano", state=state)
    assert any(engine in kind for kind in engines(design))
    feeds, answers = streamed_frames(model, state, 4)
    for _ in range(2):  # The fault puts the state back to zero.
        assert_close(design.run(joined(feeds[:3]), runner), joined(answers[:3]))
        assert_close(design.run(feeds[3], runner), answers[3])
        with pytest.raises(FaultError, match=rf"'append'.* 0 to {entries - 1}.* back at zero"):
            design.run(feeds[0], runner)
    after = unflagged(design, joined([*feeds, {"x": feeds[0]["x"] + 100}]), runner)
    np.testing.assert_array_equal(after["y"][4:], answers[3]["y"])


def test_a_loop_checks_every_round():
    def chasing(index):
        return parse_model(
            f"""g (int64[1] start) => (y) {{ y = Loop(rounds, "", start) <body = b (
                int64 n, bool on, int64[1] at) => (bool still, int64[1] next) {{
                still = Identity(on)  [hop] found = Gather(links, {index})
                next = Max(found, at) }}> }}""",
            rounds=np.int64(6),
            links=np.int64([1, 2, 2, 4, 9]),
        )

    design = onnx_fpga.compile(chasing("at"))
    assert "Carry" in engines(design)
    assert design(np.int64([0]), runner="simulator") == 2
    with pytest.raises(FaultError, match="hop"):
        design(np.int64([3]), runner="simulator")
    with pytest.raises(InvalidShapeError, match=r"hop.* outside the range"):
        onnx_fpga.compile(chasing("n"))
