"""Requantisers whose scales are powers of two."""

import re
from decimal import (
    ROUND_CEILING,
    ROUND_DOWN,
    ROUND_FLOOR,
    ROUND_HALF_DOWN,
    ROUND_HALF_EVEN,
    ROUND_HALF_UP,
    ROUND_UP,
    Decimal,
)

import numpy as np
import pytest
from evaluation import evaluate
from models import make_model, parse_model, seeded
from onnx.helper import make_node
from passes import ready_to_schedule
from triggers import assert_exact, fixed_point_mlp

import onnx_fpga

MODES = {
    "ROUND": ROUND_HALF_EVEN, "CEIL": ROUND_CEILING, "FLOOR": ROUND_FLOOR, "UP": ROUND_UP,
    "DOWN": ROUND_DOWN, "HALF_UP": ROUND_HALF_UP, "HALF_DOWN": ROUND_HALF_DOWN,
}  # fmt: skip


def operators(model):
    """Those of the formulas that give integers."""
    nodes = [node for node in ready_to_schedule(model).nodes if node.output.dtype.kind != "f"]
    formulas = [getattr(n.op, "formula", None) or getattr(n.op, "epilogue", None) for n in nodes]
    assert not any(formula.uses_floats for formula in formulas if formula)
    return {step.operator for formula in formulas if formula for step in formula.steps}


@pytest.mark.parametrize("seed", range(42))
def test_any_width_and_rounding_is_a_shift_and_a_clamp(seed):
    chance, mode = np.random.default_rng(seed), list(MODES)[seed % len(MODES)]
    bits, signed = int(chance.integers(5, 25)), int(chance.integers(2))
    scale = 2.0 ** chance.integers(-3, 6, 4 if seed % 2 else 1)
    offset = chance.integers(-200, 200, 4) / 2.0 ** chance.integers(0, 4)
    zero = int(chance.integers(-3, 4))
    nodes = [
        make_node("DequantizeLinear", ["x", "one"], ["a"]),
        make_node("Sub", ["offset", "a"] if seed % 5 == 0 else ["a", "offset"], ["b"]),
        make_node("LeakyRelu", ["b"], ["c"], alpha=(alpha := [1.0, 0.5, 1.0][seed % 3])),
        make_node(
            "Quant", ["c", "scale", "zero", "bits"], ["y"], domain="qonnx.custom_op.general",
            signed=signed, narrow=0, rounding_mode=mode,
        ),
    ]  # fmt: skip
    constants = {"one": 1, "offset": offset, "scale": scale, "zero": zero, "bits": bits}
    x = np.int16(chance.integers(-(2**15), 2**15, (64, 4)) >> chance.integers(0, 12, (64, 4)))
    x[:2] = [[-(2**15)], [2**15 - 1]]
    model = make_model(nodes, {"x": x}, **{k: np.float32(v) for k, v in constants.items()})
    assert not operators(model) & {"mul", "table"}
    b = offset - x if seed % 5 == 0 else x - offset
    steps = np.where(b < 0, alpha * b, b) / scale + zero
    rounded = np.vectorize(lambda v: int(Decimal(v).to_integral_value(MODES[mode])))(steps)
    codes = rounded.clip(-(2 ** (bits - 1)) * signed, 2 ** (bits - signed) - 1)
    got = evaluate(ready_to_schedule(model), {"x": x})["y"]
    np.testing.assert_array_equal(got, (codes - zero) * scale)


@pytest.mark.parametrize("seed", range(7))
def test_floats_are_quantised_by_shifting_their_digits(seed):
    chance, mode = np.random.default_rng(seed), list(MODES)[seed]
    bits, signed = int(chance.integers(3, 12)), int(chance.integers(2))
    scale = np.float32(2.0 ** chance.integers(-5, 0, 4 if seed % 2 else 1))
    node = make_node(
        "Quant", ["x", "scale", "zero", "bits"], ["y"], domain="qonnx.custom_op.general",
        signed=signed, narrow=0, rounding_mode=mode,
    )  # fmt: skip
    ties = np.float32(chance.integers(-(2**bits), 2**bits, (40, 4)) / 2 * scale)
    ends = np.float32([0, 1e-44, 1e-30, 1e30, 3e38, np.inf])[:, None].repeat(4, axis=1)
    others = np.float32(chance.standard_normal((40, 4)) * 2.0 ** chance.integers(-8, 9, (40, 4)))
    x = np.vstack([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), ends, -ends, others])
    model = make_model([node], {"x": x}, scale=scale, zero=np.float32(0), bits=np.float32(bits))
    steps = (np.float64(x) / scale).clip(-(2 ** (bits - 1)) * signed, 2 ** (bits - signed) - 1)
    codes = np.vectorize(lambda v: int(Decimal(v).to_integral_value(MODES[mode])))(steps)
    design = onnx_fpga.compile(model, cycles=1000)
    np.testing.assert_array_equal(design(x, runner="simulator"), codes * scale)
    if "HALF" not in mode:  # Those add a half in float32, which moves their steps a little.
        assert not re.search("rint|floor|ceil", design.source)


def test_float_ports_add_few_stages():
    model = parse_model(
        """g (float[1, 4] x) => (float[1, 4] y) {
            q = QuantizeLinear(x, scale, zero)  d = DequantizeLinear(q, scale, zero)  y = Add(d, b)
        }""",
        scale=np.float32(1 / 16), zero=np.int8(-5), b=np.float32([0.5, -0.25, 3, 0]),
    )  # fmt: skip
    design = onnx_fpga.compile(model, "agilex7", cycles=1, dsps=0, target="verilog")
    design.verify(seeded((200, 4)) * 5, runner="rtl", tolerance=0)
    assert design.simulate("rtl").latency_cycles <= 16


RESIDUAL = """g (int16[N, 8] x, int16[N, 8] z) => (int16[N, 8] y) {
    a = DequantizeLinear(x, fine) b = DequantizeLinear(z, coarse) s = Add(a, b) r = Relu(s)
    y = QuantizeLinear(r, out, zero) }"""


def test_two_wide_streams_are_added_without_floats():
    scales = {"fine": 2.0**-10, "coarse": 2.0**-8, "out": 2.0**-7}
    model = parse_model(RESIDUAL, zero=np.int16(3), **{k: np.float32(v) for k, v in scales.items()})
    assert "mul" not in operators(model)
    assert_exact(onnx_fpga.compile(model), model)


def test_sixteen_bit_layers_need_no_floats_and_are_exact():
    """The sums pass float32's 24 bits, so the reference is in integers."""
    model = fixed_point_mlp((12, 6), bits=16)
    assert "mul" not in operators(model)
    _, _, _, _, w, b = (np.frombuffer(t.raw_data, np.int16) for t in model.graph.initializer)
    x = np.random.default_rng(0).integers(-(2**14), 2**14, (200, 12))
    want = np.rint((x @ w.reshape(12, 6) + b * 2.0**15) / 2**15).clip(-(2**15), 2**15 - 1)
    for options in {"cycles": 1, "dsps": 0}, {"cycles": 20}:
        design = onnx_fpga.compile(model, **options)
        np.testing.assert_array_equal(design(np.int16(x), runner="simulator"), want)
