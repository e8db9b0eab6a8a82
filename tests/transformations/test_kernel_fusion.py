"""Small engines move into their neighbours' kernels when logic is short."""

import os
from dataclasses import replace

import pytest
from designs import RUNNERS, assert_keeps_its_estimate, build
from models import parse_model
from random_graphs import RandomGraph, random_schedule

import onnx_fpga
from onnx_fpga import Board, compiler
from onnx_fpga.transformations.pipeline.kernel_fusion import fuse_kernels

BOARD = Board("roomy", 400_000, 256, 2000, 20.0)
RESIDUAL = parse_model(
    """g (float[1, 16, 8, 8] x) => (y) {
        a = Conv(x, w1)
        [second] b = Conv<pads = [1, 1, 1, 1]>(a, w2)
        c = Relu(b)
        [third] d = Conv(c, w3)
        [sum] e = Add(d, a)
        [last] f = Conv(e, w1)
        y = Add(f, e) }""",
    w1=(16, 16, 1, 1), w2=(32, 16, 3, 3), w3=(16, 32, 1, 1),
)  # fmt: skip
SCHEDULE = {
    "replicas": 1,
    "layers": {
        "second": {
            "weights": "dram",
            "engine": "Stationary",
            "inputs": 8,
            "load": 8,
            "prefetch": False,
        },
        "third": {"outputs": 4},
        "sum": {"lanes": 1},
        "last": {"inputs": 4},
    },
}


@pytest.mark.parametrize("runner", RUNNERS)
def test_guests_make_room_on_a_chip_that_lacks_logic(runner):
    apart = onnx_fpga.compile(RESIDUAL, BOARD, dsps=64, schedule=SCHEDULE)
    assert not any(layer.is_joined for layer in apart.report().layers)
    tight = replace(BOARD, alms=apart.report().logic_aluts[1])
    design = build(RESIDUAL, runner, board=tight, schedule=apart.schedule)
    report, kernels = design.report(), design.source.count("__kernel")
    assert report.fits and report.cycles_per_frame == apart.report().cycles_per_frame
    assert kernels == sum(not layer.is_joined for layer in report.layers) <= 7
    assert_keeps_its_estimate(design)


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", 8))))
def test_any_graph_keeps_its_results_and_its_rate(seed, monkeypatch):
    monkeypatch.setattr(compiler, "fuse_to_fit", lambda x, finish: finish(fuse_kernels(x, True)))
    model = RandomGraph(20_000 + seed).model
    assert_keeps_its_estimate(build(model, schedule=random_schedule(model, seed)))
