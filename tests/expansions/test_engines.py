"""Every engine on both runners, and at random parallelism on the simulator."""

import numpy as np
import pytest
from designs import RUNNERS, assert_keeps_its_estimate, assert_sound, build, engines
from models import assert_close, parse_model, reference
from passes import TARGET
from random_graphs import random_schedule

import onnx_fpga
from onnx_fpga.errors import InvalidShapeError
from onnx_fpga.expansions import families_for
from onnx_fpga.ir.graph import Node, Origin, Tensor
from onnx_fpga.ir.ops import MatMul
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import FLOAT32

I64 = np.array
MODELS = {
    "MatVec": parse_model(
        """g (float[2, 6, 7, 9] x) => (y) {
            y = Conv<group = 2, strides = [2, 1], pads = [1, 0, 2, 1], dilations = [1, 2]>
                (x, w, b) }""",
        w=(10, 3, 3, 2), b=(10,),
    ),
    "Stationary": parse_model(
        """g (float[12, 10] a, float[7, 10] b, float[7] c) => (y) {
            p = Gemm<transB = 1>(a, b, c)
            y = Relu(p) }"""
    ),
    "Reduce": parse_model(
        "g (float[2, 20, 3, 6] x) => (y) { y = ReduceSum(x, axes) }", axes=I64([1, 3])
    ),
    "Scan": parse_model("g (float[2, 5, 6] x) => (y) { y = CumSum(x, axis) }", axis=I64(1)),
    "Map": parse_model(
        "g (float[2, 1, 6] a, float[3, 1] b) => (y) { p = Mul(a, b) y = Add(p, c) }", c=(2, 3, 1)
    ),
    "Route": parse_model(
        "g (float[30, 8] x) => (y) { y = Slice(x, starts, ends, axes, steps) }",
        starts=I64([3, 4]), ends=I64([28, 8]), axes=I64([0, 1]), steps=I64([5, 1]),
    ),
    "Reorder": parse_model("g (float[4, 6, 5] x) => (y) { y = Transpose<perm = [2, 0, 1]>(x) }"),
    "Concat": parse_model(
        "g (float[3, 4] a, float[3, 2] b) => (y) { y = Concat<axis = 1>(a, c, b, a) }", c=(3, 6)
    ),
    "Lookup": parse_model(
        """g (float[2, 10, 4] x, int64[5] i) => (y, z) {
            y = Gather<axis = 1>(x, i)
            z = Gather(table, i) }""",
        table=(12, 6),
    ),
    "Scatter": parse_model(
        """g (float[10, 4] x, int64[7, 1] i, float[7, 4] u) => (y) {
            y = ScatterND<reduction = "add">(x, i, u) }"""
    ),
    "Recurrent": parse_model(
        """g (float[4, 2, 3] x) => (y, h, z) {
            y, h = LSTM<hidden_size = 4, direction = "bidirectional">(x, w, r)
            z = GRU<hidden_size = 6>(x, gw, gr) }""",
        w=(2, 16, 3), r=(2, 16, 4), gw=(1, 18, 3), gr=(1, 18, 6),
    ),
}  # fmt: skip


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("engine", MODELS)
def test_engine(engine, runner):
    assert engine in engines(build(MODELS[engine], runner))


@pytest.mark.filterwarnings("ignore:the design does not fit")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("engine", MODELS)
def test_engine_at_any_parallelism(engine, seed):
    design = onnx_fpga.compile(MODELS[engine], schedule=random_schedule(MODELS[engine], seed))
    assert_sound(design, MODELS[engine])
    if seed:
        assert_keeps_its_estimate(design)


@pytest.mark.parametrize("runner", RUNNERS)
def test_every_float16_survives_and_rounds_to_nearest_even(runner):
    model = parse_model("""g (float16[65536] h, float[65536] f) => (wide, narrow) {
        wide = Cast<to = 1>(h)
        narrow = Cast<to = 10>(f) }""")
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(invalid="ignore", over="ignore"):
        ties = (halves.astype(np.float32) + np.roll(halves, -1).astype(np.float32)) / 2
        wide, narrow = onnx_fpga.compile(model)(halves, ties, runner=runner)
        np.testing.assert_array_equal(wide, halves.astype(np.float32))
        np.testing.assert_array_equal(narrow, ties.astype(np.float16))


@pytest.mark.parametrize("runner", RUNNERS)
def test_integer_division_at_the_extremes(runner):
    model = parse_model("g (int64[8] a, int64[8] b) => (q, r) { q = Div(a, b) r = Mod(a, b) }")
    big = 2**63 - 1
    feeds = {"a": I64([7, -7, 7, -7, big, -big - 1, 5, 0]), "b": I64([2, 2, -2, -2, 3, 7, big, 4])}
    assert_close(onnx_fpga.compile(model).run(feeds, runner), reference(model, feeds))


@pytest.mark.parametrize("runner", RUNNERS)
def test_padded_lanes_do_not_spread_infinities(runner):
    model = parse_model(
        "g (float[2, 4] x) => (y) { [a] p = MatMul(x, v) q = Log(p) [b] y = MatMul(q, w) }",
        v=np.ones((4, 7), np.float32), w=(7, 3),
    )  # fmt: skip
    design = onnx_fpga.compile(
        model, schedule={"layers": {"a": {"outputs": 4}, "b": {"inputs": 4}}}
    )
    feeds = {"x": np.arange(1, 9, dtype=np.float32).reshape(2, 4)}
    assert_close(design.run(feeds, runner), reference(model, feeds))


def test_an_expansion_checks_shapes_before_any_code():
    inputs = Tensor(FLOAT32, Shape([2, 3])), Tensor(FLOAT32, Shape([4, 5]))
    op = MatMul(1, 2, 1, 3, 5, FLOAT32)
    node = Node(op, inputs, Tensor(FLOAT32, op.shape), Origin("dense", "MatMul"))
    with pytest.raises(InvalidShapeError, match=r"'dense'.*\[4, 5\]"):
        next(families_for(TARGET, node))


def test_operands_that_split_the_summed_axis_differently():
    model = parse_model(
        """g (float[2, 7, 3] a, float[3, 5, 2] b) => (y) {
            ac = CumSum(a, last)
            bc = CumSum(b, last)
            at = Transpose<perm = [1, 0, 2]>(ac)
            bt = Transpose<perm = [0, 2, 1]>(bc)
            left = Reshape(at, s)
            right = Reshape(bt, t)
            y = MatMul(left, right) }""",
        s=I64([7, 6]), t=I64([6, 5]), last=I64(2),
    )  # fmt: skip
    # The ports could take up the difference, so a CumSum holds each operand to ONNX's order.
    assert "Reorder" in engines(build(model))


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("index", ["Mod(k, one)", "Mul(k, zero)", "Identity(first)"])
def test_a_scatter_into_one_row(reduction, index):
    model = parse_model(
        f"""g (float[1, 6] x, int64[3, 1] k, float[3, 6] u) => (y) {{
            i = {index}  y = ScatterND<reduction = "{reduction}">(x, i, u) }}""",
        one=np.int64(1),
        zero=np.int64(0),
        first=np.int64([[0], [-1], [0]]),
    )
    build(model)
