"""Networks larger than the chip, on a chip that is deliberately tiny."""

import numpy as np
import pytest
from designs import RUNNERS, assert_keeps_its_estimate, build, engines
from models import parse_model

import onnx_fpga
from onnx_fpga import Board


def tiny(ram_blocks, gb_per_s=20.0):
    return Board("tiny", 400_000, 256, ram_blocks, gb_per_s, dram_banks=2, ram_block_bits=20480)


CONVOLUTION = parse_model(
    """g (float[1, 8, 8, 96] x) => (y) {
        t = Transpose<perm = [0, 3, 1, 2]>(x)
        [conv] c = Conv<pads = [1, 1, 1, 1]>(t, w, b)
        r = Relu(c)
        y = Transpose<perm = [0, 2, 3, 1]>(r) }""",
    w=(160, 96, 3, 3), b=(160,),
)  # fmt: skip


@pytest.mark.parametrize("runner", RUNNERS)
def test_weights_stream_and_are_reused_across_pixels(runner):
    design = build(CONVOLUTION, runner, board=tiny(200))
    report, weights = design.report(), 160 * 96 * 9
    assert report.fits
    assert {"Load", "Stationary"} <= set(engines(design))
    assert len(design.source) < weights / 4
    assert weights * 4 < report.dram_bytes_per_frame <= weights * 4 * 64 / 4


def test_weights_stay_on_chip_when_they_fit():
    assert "Load" not in engines(onnx_fpga.compile(CONVOLUTION))


def test_the_estimate_and_the_count_respect_bandwidth():
    model = parse_model("g (float[1, 400] x) => (y) { y = MatMul(x, w) }", w=(400, 300))
    board = tiny(130, gb_per_s=2.0)
    design = build(model, board=board, dsps=256)
    assert "bandwidth" in design.report().limited_by
    assert design.simulate().cycles_per_frame >= 400 * 300 * 4 / (0.7 * board.dram_bytes_per_cycle)
    assert_keeps_its_estimate(design)


def test_the_report_says_when_compute_binds():
    assert onnx_fpga.compile(CONVOLUTION, dsps=100).report().limited_by == "compute"


@pytest.mark.parametrize("runner", RUNNERS)
def test_an_embedding_table_is_read_by_index(runner):
    model = parse_model("g (int64[2, 5] i) => (y) { y = Gather(table, i) }", table=(4000, 20))
    design = build(model, runner, board=tiny(120))
    assert [x.parallelism["weights"] for x in design.report().layers if x.engine == "Lookup"] == [
        "dram"
    ]
    assert design.report().fits


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_transpose_spills(runner):
    model = parse_model("g (float[200, 3, 120] x) => (y) { y = Transpose<perm = [2, 1, 0]>(x) }")
    design = build(model, runner, board=tiny(200))
    assert {"Store", "Load"} <= set(engines(design))
    assert design.report().fits
    again = onnx_fpga.compile(model, board=tiny(200), schedule=design.schedule)
    assert again.schedule == design.schedule
    if runner == "simulator":
        assert_keeps_its_estimate(design)


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_skip_connection_spills(runner):
    model = parse_model(
        "g (float[100, 1024] x) => (y) { m = ReduceMean(x) y = Sub(x, m) }", opset=18
    )
    design = build(model, runner, board=tiny(160))
    assert {"Store", "Load"} <= set(engines(design))
    assert design.report().fits
    # More frames than the ring in DRAM holds, so that its blocks are reused.
    x = np.random.default_rng(0).standard_normal((7, 100, 1024), np.float32)
    want = x - x.mean((1, 2), keepdims=True)
    np.testing.assert_allclose(
        design(x.reshape(-1, 1024), runner=runner), want.reshape(-1, 1024), atol=1e-5
    )
    if runner == "simulator":
        assert_keeps_its_estimate(design)


def test_a_model_that_cannot_fit_says_what_is_short_and_still_runs():
    with pytest.warns(
        UserWarning, match=r"needs \d+ RAM blocks, \d+ more than tiny has.*would help"
    ):
        design = build(CONVOLUTION, board=tiny(20))
    assert not design.report().fits
    assert any("most RAM blocks" in note for note in design.report().notes)


@pytest.mark.parametrize(
    "model",
    [
        parse_model("g (float[3, 4, 7] x) => (y) { [layer] y = MatMul(x, w) }", w=(3, 7, 5)),
        parse_model(
            "g (float[3, 2, 4] x) => (y) { [layer] y = GRU<hidden_size = 5>(x, w, r) }",
            w=(1, 15, 4), r=(1, 15, 5),
        ),
    ],
)  # fmt: skip
def test_batched_and_recurrent_weights_stream(model):
    layers = onnx_fpga.compile(model).schedule["layers"]
    pins = {name: {"weights": "dram"} for name, knobs in layers.items() if "weights" in knobs}
    design = build(model, schedule={"layers": pins})
    assert engines(design).count("Load") == len(pins) > 0
    assert_keeps_its_estimate(design)
