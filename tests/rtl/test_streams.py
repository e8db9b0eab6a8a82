"""Random graphs and schedules as Verilog, with gaps, stalls and resets. `make test-rtl` runs many
more."""

import os

import numpy as np
import onnx
import pytest
from models import parse_model, seeded
from random_graphs import RandomGraph, random_schedule
from rtl_designs import (
    assert_keeps_its_estimate_in_rtl,
    assert_same,
    assert_sound_in_rtl,
    int8_network,
    to_verilog,
)
from saved_designs import assert_prints_the_same_again, reloaded

from onnx_fpga.quantisation.quantise import quantise
from onnx_fpga.runtime.rtl.runner import Conditions

GRAPHS = int(os.environ.get("RTL_GRAPHS", 2))
pytestmark = pytest.mark.filterwarnings("ignore:the design does not fit")


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_any_graph_and_schedule_gives_the_reference_answer(seed):
    model = RandomGraph(20_000 + seed).model
    design = to_verilog(model, schedule=random_schedule(model, seed, widest=6, target="verilog"))
    assert_prints_the_same_again(design := reloaded(design))
    assert_sound_in_rtl(design, model, seed)
    if design.report().limited_by != "bandwidth":
        assert_keeps_its_estimate_in_rtl(design)


@pytest.mark.parametrize("seed", range(GRAPHS // 2))
def test_any_quantised_graph_equals_the_simulator(seed):
    graph = RandomGraph(30_000 + seed)
    samples = seeded((4 * graph.shapes["x"][0], *graph.shapes["x"][1:]), seed=seed)
    model = quantise(onnx.shape_inference.infer_shapes(graph.model), samples).model
    design = to_verilog(model, schedule=random_schedule(model, seed, widest=8, target="verilog"))
    world = Conditions(seed, gaps=0.3, stalls=0.4, reset_at=design.report().latency_cycles // 2)
    feeds = {"x": samples}
    assert_same(reloaded(design)._runners.rtl(world).run(feeds), design.run(feeds, "simulator"))


@pytest.mark.parametrize("multipliers", ["dsp", "logic"])
def test_integer_products_are_exact_in_dsps_and_in_logic(multipliers):
    model = int8_network()
    pins = {"first": {"inputs": 3, "taps": 3, "multipliers": multipliers}}
    design = to_verilog(model, dsps=12, schedule={"layers": pins})
    assert design.schedule["layers"]["first"]["multipliers"] == multipliers
    assert_sound_in_rtl(design, model)
    assert_keeps_its_estimate_in_rtl(design)


def test_ports_that_nothing_reads_or_that_are_constant():
    model = parse_model(
        "g (int16[5] x, float[2] unused, bool[5] c) => (y, k) { y = Where(c, x, w) k = Neg(w) }",
        w=np.arange(5, dtype=np.int16),
    )
    feeds = {"x": seeded((10,), np.int16), "unused": seeded((4,)), "c": seeded((10,)) > 0}
    results, table = to_verilog(model).run(feeds, "rtl"), np.arange(10, dtype=np.int16) % 5
    assert_same(results, {"y": np.where(feeds["c"], feeds["x"], table), "k": -table})
