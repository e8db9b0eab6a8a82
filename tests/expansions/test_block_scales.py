"""Products whose weights have a scale for each block, on every engine that can build them."""

import numpy as np
import pytest
from designs import assert_keeps_its_estimate, build
from models import parse_model, seeded
from random_graphs import random_schedule

import onnx_fpga

QUANTISED = "q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)"


def blocked(x, shape, axis, block, product="MatMul", source="a = Neg(x)", zeros=False, **others):
    """The weights have 4 bits, and with `zeros` a zero point for each block."""
    random = np.random.default_rng(0)
    per_block = tuple(-(-size // block) if n == axis else size for n, size in enumerate(shape))
    return parse_model(
        f"""g (float{x} x) => (y) {{ {source}
            k = DequantizeLinear<axis = {axis}, block_size = {block}>(w, t, o)
            [product] p = {product}(a, k)  y = Relu(p) }}""",
        w=random.integers(0, 16, shape, np.uint8),
        o=random.integers(0, 16, per_block, np.uint8) if zeros else np.full(per_block, 8, np.uint8),
        t=abs(seeded(per_block)) / 50, s=np.float32(2**-5), z=np.uint8(120), **others,
    )  # fmt: skip


MODELS = {
    "one row": blocked([1, 96], (96, 43), 0, 16),
    "a short last block": blocked([6, 80], (80, 52), 0, 32, zeros=True),
    "one block": blocked([4, 70], (70, 60), 0, 70, zeros=True),
    "integer inputs": blocked([18, 64], (64, 66), 0, 8, source=QUANTISED, zeros=True),
    "batches": blocked([3, 4, 48], (3, 48, 30), 1, 16),
    "convolution": blocked([1, 24, 3, 4], (20, 24, 3, 3), 1, 8, "Conv<pads = [1, 1, 1, 1]>"),
    "groups": blocked([1, 32, 3, 4], (32, 16, 3, 3), 1, 8, "Conv<group = 2>", zeros=True),
    "another order": blocked(
        [1, 2, 4, 6], (96, 44), 0, 32, source="c = Conv(x, v)  a = Flatten(c)", v=(4, 2, 1, 1)
    ),
    "a slice across blocks": blocked(
        [2, 4, 30], (96, 44), 0, 32, source="c = Slice(x, start, end, last)  a = Flatten(c)",
        start=[0], end=[24], last=[2],
    ),
}  # fmt: skip


def pinned(**knobs):
    return {"replicas": 1, "layers": {"product": knobs}}


@pytest.mark.filterwarnings("ignore:the design does not fit")
@pytest.mark.parametrize("name", MODELS)
def test_any_schedule_gives_the_same_result(name):
    design = build(MODELS[name], schedule=random_schedule(MODELS[name], len(name), widest=200))
    assert [layer.name for layer in design.report().layers if layer.macs][-1] == "product"


def test_weights_and_scales_stream_side_by_side():
    model = blocked([1, 512], (512, 136), 0, 16)
    schedule = pinned(inputs=32, outputs=4, weights="dram", weights2="dram")
    design = build(model, schedule=schedule)
    ports, weights, scales = 4 * (512 + 136), 512 * 136 // 2, 4 * 512 * 136 // 16
    assert design.report().dram_bytes_per_frame == pytest.approx(ports + weights + scales, rel=0.01)
    assert_keeps_its_estimate(design)


def test_a_wide_engine_takes_no_converters():
    def logic(inputs, outputs):
        schedule = pinned(inputs=inputs, outputs=outputs, rest=True)
        return onnx_fpga.compile(MODELS["one row"], schedule=schedule).report().logic_aluts[1]

    assert logic(16, 11) < logic(8, 7)


def test_integer_inputs_in_rtl():
    schedule = pinned(engine="Stationary", rows=6, inputs=16, outputs=2, weights="dram")
    build(MODELS["integer inputs"], "rtl", target="verilog", schedule=schedule)


def test_many_rows_share_each_read_of_the_weights():
    model = blocked([32, 2048], (2048, 1100), 0, 32)
    report = onnx_fpga.compile(model, dsps=1024).report()
    assert report.cycles_per_frame < 1.2 * report.macs_per_frame / 1024
    assert report.dram_bytes_per_frame < 32 * 2048 * 1100 / 2 / 4


def test_a_schedule_that_has_the_product_in_three_layers_keeps_its_budget():
    layers = {
        "read x": {"engine": "Reader", "lanes": 1},
        "product": {"engine": "MatVec", "inputs": 2, "outputs": 7},
        "product#2": {"engine": "MatVec", "inputs": 1, "outputs": 1, "groups": 1},
        "product/reduce": {"engine": "Reduce", "lanes": 1},
        "write y": {"engine": "Writer", "lanes": 1},
    }
    with pytest.warns(UserWarning, match="made for other layers"):
        design = onnx_fpga.compile(MODELS["one row"], dsps=16, schedule={"layers": layers})
    assert 12 <= design.report().dsps <= 16
