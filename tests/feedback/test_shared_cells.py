"""Small recurrences that would not fit a small board if each had hardware of its own."""

import tracemalloc

import numpy as np
import pytest
from designs import assert_keeps_its_estimate, build, engines
from models import parse_model

import onnx_fpga
from onnx_fpga import Board


@pytest.mark.parametrize(
    ("op", "gates", "alms", "runner"), [("LSTM", 4, 32_000, "simulator"), ("GRU", 3, 24_000, "rtl")]
)
def test_cells_that_work_side_by_side_share_an_engine(op, gates, alms, runner):
    model = parse_model(
        f"""g (float[5, 2, 3] x, float[2, 2, 2] first) => (y, z) {{
            y = {op}<hidden_size = 2, direction = "bidirectional">(x, w, r, "", "", first)
            z = {op}<hidden_size = 2>(x, v, s) }}""",
        w=(2, 2 * gates, 3), r=(2, 2 * gates, 2), v=(1, 2 * gates, 3), s=(1, 2 * gates, 2),
    )  # fmt: skip
    design = build(model, runner, board=Board("small", alms, 112, 500, 3), target="verilog")
    assert design.report().fits and engines(design).count("Recurrent") == 1
    assert_keeps_its_estimate(design)


def test_a_traced_scan_becomes_a_loop_of_a_few_kernels():
    step = """u{n} = Gather(x, at{n})  kept{n} = Mul(h{n}, decay)  in{n} = Add(kept{n}, u{n})
        h{m} = Tanh(in{n})  e{n} = Exp(h{m})  y{n} = ReduceSum(e{n}, zero)"""
    count = 24
    steps = " ".join(step.format(n=n, m=n + 1) for n in range(count))
    stack = f"Concat<axis = 0>({', '.join(f'y{n}' for n in range(count))})"
    model = parse_model(
        f"g (float[{count}, 6] x, float[6] h0) => (y) {{ {steps} y = {stack} }}",
        decay=(6,),
        zero=np.array([0]),
        **{f"at{n}": np.array(n) for n in range(count)},
    )
    report = build(model, board="de10_nano").report()
    assert report.fits and len(report.layers) < count


def test_a_long_history_is_recognised_without_listing_its_elements():
    model = parse_model(
        """g (int8[1, 64] x, int8[4000000, 64] h) => (y, hn) {
            all = Concat<axis = 0>(h, x)  hn = Slice(all, one, far)  y = ReduceMax(all, zero) }""",
        zero=np.array([0]), one=np.array([1]), far=np.array([10**9]),
    )  # fmt: skip
    tracemalloc.start()
    design = onnx_fpga.compile(model, state={"h": "hn"})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "Cache" in engines(design) and peak < 4000000 * 64
