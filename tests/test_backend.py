import random

import numpy as np
import pytest
from designs import HAS_EMULATOR
from models import assert_close, parse_model, reference, seeded
from node_cases import judge, node_cases
from onnx import helper

import onnx_fpga
from onnx_fpga import backend


@pytest.mark.parametrize(
    ("runner", "count"), [("simulator", 20), *[("emulator", 4)] * HAS_EMULATOR]
)
def test_a_sample_of_node_cases_passes_or_is_refused(runner, count):
    sample = random.Random(count).sample(node_cases(), count)
    verdicts = {case.name: judge(case, runner)[0] for case in sample}
    assert [name for name, verdict in verdicts.items() if verdict == "wrong"] == []
    assert list(verdicts.values()).count("passes") >= count * 0.6


def test_it_specialises_again_when_a_shape_input_changes():
    model = parse_model("g (float[2, 6] x, int64[2] s) => (float[?, ?] y) { y = Reshape(x, s) }")
    prepared, x = backend.prepare(model, runner="simulator"), seeded((2, 6))
    for shape in ([3, 4], [4, 3]):
        np.testing.assert_array_equal(prepared.run([x, np.array(shape)])["y"], x.reshape(shape))


def test_it_does_not_specialise_on_data():
    model = parse_model("""g (float[4, 4] x) => (float[?] y) {
        total = ReduceSum<keepdims = 0>(x)
        y = Range(zero, total, one) }""", zero=np.float32(0), one=np.float32(1))  # fmt: skip
    with pytest.raises(onnx_fpga.Error, match="Range"):
        backend.run_model(model, [np.ones((4, 4), np.float32)])


def test_one_design_serves_both_sides_of_a_branch_on_data(monkeypatch):
    model = parse_model("""g (float[64] x) => (float[64] y) {
        total = ReduceSum<keepdims = 0>(x)  c = Greater(total, zero)
        y = If <then_branch = t () => (float[64] p) { e = Exp(x)  p = Softmax(e) },
                else_branch = f () => (float[64] q) { q = Neg(x) }> (c) }""",
        zero=np.float32(0))  # fmt: skip
    prepared, x = backend.prepare(model, runner="simulator"), abs(seeded(64))
    for feeds in {"x": x}, {"x": -x}:
        assert_close({"y": prepared.run(feeds)["y"]}, reference(model, feeds))
        monkeypatch.setattr(backend, "specialise", lambda *_: pytest.fail("compiled again"))


def test_run_node():
    x = seeded((3, 4))
    (y,) = backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [x], runner="simulator")
    np.testing.assert_array_equal(y, -x)
