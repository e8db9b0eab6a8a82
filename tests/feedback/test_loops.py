"""Loop and Scan on one cell."""

import numpy as np
import pytest
from designs import RUNNERS, assert_keeps_its_estimate, assert_sound, build, engines
from models import parse_model, seeded
from rtl_designs import assert_keeps_its_estimate_in_rtl, assert_sound_in_rtl, to_verilog
from streams import STATE, streaming

import onnx_fpga


def loop_model(step, rounds=6, inputs="float[6, 2, 4] x, float[2, 4] h", outputs="y, all"):
    """`step` makes `next` and `out` from the round's number `i` and the carried `s`."""
    return parse_model(
        f"""g ({inputs}) => ({outputs}) {{
            [loop] {outputs} = Loop(rounds, "", h) <body = b (int64 i, bool go, float[2, 4] s)
                => (bool on, float[2, 4] next, float[2, 4] out)
                {{ on = Identity(go) {step} }}> }}""",
        rounds=np.int64(rounds),
        r=seeded((4, 4)) / 2,
        stack=seeded((6, 4, 4)) / 2,
        last=np.int64(5),
    )


_CELL = """item = Gather(x, i)  [product] p = MatMul(s, r)  q = Add(p, item)
    next = Tanh(q)  out = Mul(next, s)"""


@pytest.mark.parametrize("runner", RUNNERS)
def test_one_cell_serves_every_round(runner):
    design = build(loop_model(_CELL), runner, dsps=30, schedule={"replicas": 1})
    (product,) = [layer for layer in design.report().layers if layer.engine == "MatVec"]
    assert (product.name, product.rounds, product.macs) == ("loop/product", 6, 6 * 2 * 4 * 4)
    assert_keeps_its_estimate(design)


@pytest.mark.parametrize(
    "step",
    [
        "j = Sub(last, i)  item = Gather(x, j)  next = Sub(item, s)  out = Identity(s)",
        "f = Cast<to = 1>(i)  t = Mul(h, f)  next = Sub(t, s)  out = Mul(f, s)",
        "w = Gather(stack, i)  p = MatMul(s, w)  next = Tanh(p)  out = Relu(h)",
        "next = Gather(x, i)  out = Add(next, s)",
        "t = Transpose(s)  p = MatMul(t, s)  q = MatMul(h, p)  next = Softmax(q)  out = Neg(s)",
    ],
)
def test_rounds_may_use_their_number_and_what_lies_outside(step):
    design = build(loop_model(step), dsps=40, schedule={"replicas": 1})
    assert max(layer.rounds for layer in design.report().layers) == 6
    assert_keeps_its_estimate(design)


def test_rounds_that_pass_their_state_on_unchanged_need_no_loop():
    design = build(loop_model("next = Identity(s)  item = Gather(x, i)  out = Mul(item, s)"))
    assert max(layer.rounds for layer in design.report().layers) == 1
    assert_keeps_its_estimate(design)


def test_the_kernels_do_not_grow_with_the_rounds():
    model = loop_model("p = MatMul(s, r)  next = Tanh(p)  out = Neg(s)", 50_000, "float[2, 4] h")
    assert len(onnx_fpga.compile(model, dsps=20).report().layers) < 16


def test_a_loop_whose_rounds_differ_in_shape_is_unrolled():
    model = parse_model(
        """g (float[1, 3] x) => (y) {
            y = Loop(rounds, "", x) <body = b (int64 i, bool go, float[] s) => (bool on, float[] t)
                { on = Identity(go)  t = Concat<axis = 1>(s, x) }> }""",
        rounds=np.int64(4),
    )
    assert "Carry" not in engines(build(model))


def test_a_scan_in_both_directions():
    model = parse_model(
        """g (float[1, 5, 3] x, float[5, 1, 3] z, float[1, 3] h) => (last, all) {
            last, all = Scan<num_scan_inputs = 2, scan_input_axes = [1, 0],
                scan_input_directions = [1, 0], scan_output_axes = [2],
                scan_output_directions = [1],
                body = b (float[1, 3] s, float[1, 3] u, float[1, 3] v)
                => (float[1, 3] t, float[1, 3] o)
                { p = Mul(s, u)  t = Add(p, v)  o = Relu(t) }>(h, x, z) }"""
    )
    design = build(model)
    assert engines(design).count("Carry") == 1
    assert_keeps_its_estimate(design)


def test_a_loop_within_the_way_round_of_a_state():
    design = streaming(loop_model(_CELL, outputs="hn, all"), STATE, dsps=30)
    assert sorted(x for x in engines(design) if x in ("Carry", "Delay")) == ["Carry", "Delay"]
    assert_keeps_its_estimate(design)


def test_a_schedule_for_the_unrolled_loop_is_carried_over():
    layers = {f"loop/product{n}": {"engine": "MatVec", "inputs": 2} for n in ("", "_2", "_6")}
    with pytest.warns(UserWarning, match="'loop/product_2', 'loop/product_6' no longer apply"):
        design = onnx_fpga.compile(loop_model(_CELL), schedule={"layers": layers})
    assert design.schedule["layers"]["loop/product"]["inputs"] == 2
    assert_sound(design, loop_model(_CELL))


def test_a_loop_as_verilog():
    model = parse_model(
        """g (int16[5, 3, 2] x, int16[3, 2] h) => (last, all) {
            last, all = Scan<num_scan_inputs = 1, body = b (int16[3, 2] s, int16[3, 2] u)
                => (int16[3, 2] t, int16[3, 2] o)
                { f = Transpose(s)  r = Reshape(f, shape)  t = Add(r, u)  o = Neg(s) }>(h, x) }""",
        shape=np.array([3, 2]),
    )
    design = to_verilog(model, dsps=0)
    assert_sound_in_rtl(design, model)
    assert_keeps_its_estimate_in_rtl(design)


@pytest.mark.parametrize(("shape", "axis"), [((120_000, 2), 0), ((2, 120_000), 1)])
def test_a_scan_may_be_longer_than_any_unrolled_loop(shape, axis):
    model = parse_model(
        f"""g (int32{list(shape)} x, int32[2] h) => (y) {{
            y = Scan<num_scan_inputs = 1, scan_input_axes = [{axis}],
                scan_input_directions = [{axis}],
                body = b (int32[2] s, int32[2] u) => (t) {{ t = Sub(u, s) }}>(h, x) }}"""
    )
    assert "Carry" in engines(build(model))


def test_a_long_loop_counts_in_hardware_what_it_cannot_work_out_at_once():
    model = parse_model(
        """g (int64[1] x) => (y) {
            y, n = Loop(rounds, "", x, one) <body = b (int64 i, bool go, int64[1] s, int64[1] k)
                => (bool on, int64[1] t, int64[1] m) {
                on = Identity(go)  m = Add(k, i)  t = BitwiseXor(s, m) }> }""",
        rounds=np.int64(110_000),
        one=np.int64([1]),
    )
    assert engines(build(model)).count("Carry") == 2


def test_the_longer_loop_of_a_nest_is_the_one_that_is_rolled():
    inner = """next = Loop(many, "", s) <body = c (int64 j, bool g, float[2, 4] u)
        => (bool o, float[2, 4] v) { o = Identity(g)  v = Sub(h, u) }>"""
    many = "many = Constant<value = int64 {20001}>()"
    model = loop_model(f"{many}  {inner}  out = Neg(s)", 3, "float[2, 4] h")
    assert engines(build(model, schedule={"replicas": 1})).count("Carry") == 3
