"""Tensors that go through DRAM on their way to an engine."""

import numpy as np
import pytest
from designs import assert_keeps_its_estimate, build, engines
from models import parse_model

import onnx_fpga
from onnx_fpga import Board
from onnx_fpga.errors import ScheduleError


def transpose(shape, order, dtype="float"):
    text = f"g ({dtype}{list(shape)} x) => (y) {{ [t] y = Transpose<perm = {list(order)}>(x) }}"
    return parse_model(text)


def through_dram(model):
    layers = onnx_fpga.compile(model).schedule["layers"]
    moving = [name for name, own in layers.items() if own["engine"] == "Reorder"]
    return {"layers": {name: {"buffer": "dram"} for name in moving}}


@pytest.mark.parametrize("seed", range(12))
def test_any_transpose_can_go_through_dram(seed):
    random = np.random.default_rng(seed)
    shape = random.choice([2, 3, 5, 8, 12, 17, 32], random.integers(2, 5)).tolist()
    while (order := random.permutation(len(shape)).tolist()) == sorted(order):
        pass
    model = transpose(shape, order, ["float", "int8", "int64"][seed % 3])
    cycles = max(int(np.prod(shape)) >> seed % 3, 70)
    design = build(model, schedule=through_dram(model), cycles=cycles)
    assert "Store" in engines(design)
    assert design.simulate().cycles_per_frame <= 1.05 * design.report().cycles_per_frame
    again = onnx_fpga.compile(model, schedule=design.schedule, cycles=cycles)
    assert again.source == design.source


@pytest.mark.parametrize(("shape", "has_ring_first"), [((4096, 6), True), ((6, 4096), False)])
def test_the_small_ring_lies_on_the_side_of_the_short_axis(shape, has_ring_first):
    board = Board("tiny", 10**5, 10, ram_blocks=40, dram_gb_per_s=10)
    design = build(transpose(shape, (1, 0)), board=board, target="verilog")
    report = design.report()
    assert report.fits and ("Shuffle" in engines(design)) == has_ring_first
    # Written once and read once, in bursts that waste little.
    assert report.dram_bytes_per_frame < 1.3 * 2 * 4096 * 6 * 4


def test_a_broadcast_is_replayed_from_dram():
    model = parse_model(
        "g (float[3, 1, 40] x) => (y) { y = Expand(x, shape) }", shape=np.array([3, 5, 40])
    )
    design = build(model, schedule=through_dram(model))
    assert "Store" in engines(design)
    assert_keeps_its_estimate(design)


def test_the_solver_moves_only_the_buffers_that_it_must():
    model = parse_model(
        """g (float[256, 256] a, float[64, 96] b) => (y, z) {
            [large] y = Transpose(a) [small] z = Transpose(b) }"""
    )

    def places(ram_blocks):
        board = Board("tiny", 10**5, 10, ram_blocks=ram_blocks, dram_gb_per_s=10)
        design = onnx_fpga.compile(model, board, target="verilog", cycles=256 * 256)
        assert design.report().fits
        return [design.schedule["layers"][name].get("buffer") for name in ("large", "small")]

    assert places(500) == [None, None]
    assert places(150)[0] == "dram"


def test_an_unknown_place_is_refused():
    with pytest.raises(
        ScheduleError, match="cannot have buffer='disk'; it can have 'chip', 'dram'"
    ):
        onnx_fpga.compile(transpose((4, 6), (1, 0)), schedule={"layers": {"t": {"buffer": "disk"}}})


def test_a_ring_holds_one_frame_where_the_goal_leaves_the_time():
    model, size = transpose((96, 250), (1, 0)), 96 * 250
    hurried, unhurried = (build(model, target="verilog", cycles=n * size) for n in (1, 3))
    assert unhurried.report().ram_blocks < 0.6 * hurried.report().ram_blocks
    assert_keeps_its_estimate(unhurried)


@pytest.mark.parametrize("runner", ["simulator", "rtl"])
def test_a_skip_connection_holds_one_frame_where_the_goal_leaves_the_time(runner):
    turn = "t{n} = Transpose(x{n})  x{m} = CumSum(t{n}, zero)"
    body = " ".join(turn.format(n=n, m=n + 1) for n in range(4))
    model = parse_model(
        f"g (int32[60, 50] x0) => (y) {{ {body} y = Add(x0, x4) }}", zero=np.array(0)
    )
    design = build(model, runner, target="verilog", cycles=40 * 3000)
    report = design.report()
    assert max(depth for x in report.layers for depth in x.fifo_depths) < 1.01 * 3000
    taken = design.simulate(None if runner == "simulator" else runner).cycles_per_frame
    assert 0.6 * report.cycles_per_frame < taken <= report.cycles_per_frame
