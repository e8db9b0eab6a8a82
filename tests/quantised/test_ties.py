"""`verify` on quantised models: ties are shown and said, and faults are not taken for ties."""

import numpy as np
import pytest
from models import parse_model, seeded

import onnx_fpga
from onnx_fpga import MismatchError, call_op, register_op
from onnx_fpga.frontend import registry
from onnx_fpga.quantisation.quantise import quantise

F32 = np.float32
HEADER = """<ir_version: 10,
    opset_import: ["" : 21, "qonnx.custom_op.general" : 1, "com.microsoft" : 1]>"""
ROUNDERS = {
    "QDQ": "[round] q = QuantizeLinear(m, step, zero) r = DequantizeLinear(q, step, zero)",
    "QONNX": "[round] r = qonnx.custom_op.general.Quant(m, step, nought, bits)",
}
CODES = np.random.default_rng(0).integers(-9, 10, (64, 24)).astype(np.int8)


def tied(rounder):
    """One sum in ten is a tie but for float32's errors, and a second layer spreads each."""
    return parse_model(
        HEADER + f"""g (int8[1, 24] x) => (y) {{
            a = DequantizeLinear(x, tenth) b = DequantizeLinear(w, tenth) m = MatMul(a, b)
            {ROUNDERS[rounder]} [last] y = MatMul(r, v) }}""",
        w=CODES[:24], v=(24, 4), tenth=F32(0.1), step=F32(0.1), zero=np.int8(0), nought=F32(0),
        bits=F32(8),
    )  # fmt: skip


@pytest.mark.parametrize("rounder", ROUNDERS)
def test_ties_are_shown_and_said(rounder):
    result = onnx_fpga.compile(tied(rounder)).verify(CODES, runner="simulator")
    (ties,) = result.ties
    sums = CODES.astype(int) @ CODES[:24]
    assert (ties.node, ties.values) == ("round", sums.size)
    assert 0 < ties.count <= np.sum(sums % 10 == 5)
    assert "rounding tie" in str(result)


def test_one_step_that_is_no_tie_is_a_fault(monkeypatch):
    monkeypatch.setitem(registry.USER_OPS, ("", "QuantizeLinear"), None)
    register_op("QuantizeLinear")(lambda x, *rest: call_op("QuantizeLinear", x + 0.011, *rest))
    with pytest.raises(MismatchError, match=r"is 'q', from node 'round'.*by up to 1 "):
        onnx_fpga.compile(tied("QDQ")).verify(CODES, runner="simulator")


@pytest.mark.parametrize("rounder", ROUNDERS)
def test_a_fault_after_the_ties_is_named(rounder, monkeypatch):
    def faulty(a, b):
        return call_op("MatMul", a, b) * 1.001 if b.shape[1] == 4 else call_op("MatMul", a, b)

    monkeypatch.setitem(registry.USER_OPS, ("", "MatMul"), faulty)
    with pytest.raises(MismatchError, match="is 'y', from node 'last'"):
        onnx_fpga.compile(tied(rounder)).verify(CODES, runner="simulator")


def test_a_sound_probe_does_not_vouch_for_another_design(tmp_path):
    other = tied("QDQ")
    other.graph.node[-1].input[0] = "m"
    onnx_fpga.compile(other).save(tmp_path)
    with pytest.raises(MismatchError):
        onnx_fpga.load(tmp_path).verify(CODES, model=tied("QDQ"), runner="simulator")


def test_what_quantise_makes_is_verified():
    model = parse_model(
        """g (float[N, 4, 12, 12] x) => (y) {
            c = Conv(x, w) r = Relu(c)
            p = AveragePool<kernel_shape = [2, 2]>(r) y = Conv(p, v) }""",
        w=(16, 4, 3, 3), v=(8, 16, 3, 3),
    )  # fmt: skip
    samples = seeded((200, 4, 12, 12))
    result = quantise(model, samples[:16], dsps=32).design.verify(samples, runner="simulator")
    assert result.frames == 200 and result.ties


@pytest.mark.parametrize("scale", [2, 1.7])
def test_linear_resize_of_bytes(scale):
    model = parse_model(
        'g (uint8[1, 2, 5, 6] x) => (y) { y = Resize<mode = "linear">(x, , scales) }',
        scales=F32([1, 1, scale, scale]),
    )
    assert onnx_fpga.compile(model).verify(runner="simulator").outputs[0].error == 0


@pytest.mark.parametrize(
    "text",
    [
        "g (uint8[2, 64] x) => (y) { y = MatMulInteger(x, w) }",
        "g (int8[2, 64] x) => (y) { y = QLinearMatMul(x, s, z, w, s, z, t, z) }",
        "g (float[2, 64] x) => (y) { y = com.microsoft.DynamicQuantizeMatMul(x, w, s) }",
    ],
)
def test_the_reference_does_not_saturate(text):
    weights = np.random.default_rng(0).integers(-128, 128, (64, 8)).astype(np.int8)
    model = parse_model(HEADER + text, w=weights, s=F32(0.02), t=F32(0.5), z=np.int8(3))
    assert onnx_fpga.compile(model).verify(runner="simulator").frames == 3
