"""A goal that some design is known to meet is never refused."""

import numpy as np
import pytest
from models import parse_model
from streams import STATE

import onnx_fpga
from onnx_fpga.errors import ScheduleError


def recurrent_model(seed):
    random = np.random.default_rng(seed)
    units = random.choice([3, 8, 20])
    steps = random.choice(["Neg", "Abs", "Relu", "Tanh"], random.integers(1, 4))
    chain = " ".join(f"a{n + 1} = {op}(a{n})" for n, op in enumerate(steps))
    return parse_model(
        f"""g (float[1, {units}] x, float[1, {units}] h) => (y, hn) {{
            p = MatMul(h, w)  a0 = Add(p, x)  {chain}
            m = ReduceMax(a{len(steps)})  hn = Sub(a{len(steps)}, m)  y = Neg(hn) }}""",
        w=(units, units),
    )


@pytest.mark.parametrize("seed", range(8))
def test_the_default_designs_own_frame_time_and_latency_are_reached(seed):
    model, options = (
        recurrent_model(seed),
        {"state": STATE, "target": ["opencl", "verilog"][seed % 2]},
    )
    usual = onnx_fpga.compile(model, **options).report()
    report = onnx_fpga.compile(model, cycles=usual.cycles_per_frame, **options).report()
    assert report.cycles_per_frame <= usual.cycles_per_frame
    report = onnx_fpga.compile(model, latency_ns=usual.latency_ns + 0.01, **options).report()
    assert report.latency_cycles <= usual.latency_cycles


def test_a_refusal_names_a_design_as_quick_as_the_default_one():
    model = parse_model(
        """g (float[1, 3, 8, 8] x) => (y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, w)  b = Relu(a)  c = Conv(b, v)  y = Softmax(c) }""",
        w=(4, 3, 3, 3), v=(4, 4, 3, 3),
    )  # fmt: skip
    usual = onnx_fpga.compile(model, "pac_a10", dsps=64).report()
    with pytest.raises(ScheduleError, match="quickest design found takes") as refusal:
        onnx_fpga.compile(model, "pac_a10", dsps=64, latency_ns=usual.latency_ns / 20)
    message = str(refusal.value)
    quickest = int(message.split("takes ")[1].split()[0].replace(",", ""))
    assert quickest <= usual.latency_cycles and "feedback" not in message
