"""Random graphs against onnxruntime. RANDOM_GRAPHS=500 runs the long version."""

import os
import random

import pytest
from designs import assert_keeps_its_estimate, assert_sound
from random_graphs import RandomGraph, random_schedule
from saved_designs import assert_prints_the_same_again, reloaded

import onnx_fpga

GRAPHS = int(os.environ.get("RANDOM_GRAPHS", 16))
pytestmark = pytest.mark.filterwarnings("ignore:the design does not fit")


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_any_budget_gives_the_reference_answer(seed):
    model, chance = RandomGraph(seed).model, random.Random(seed)
    least = onnx_fpga.compile(model, cycles=2**29).report().dsps
    budget = chance.choice([None, least + 1, least + chance.randint(2, 60), least + 300])
    design = reloaded(onnx_fpga.compile(model, dsps=budget))
    assert_sound(design, model)
    assert budget is None or design.report().dsps <= budget
    if seed % 2:
        assert_keeps_its_estimate(design)


@pytest.mark.parametrize("seed", range(GRAPHS // 2))
def test_results_do_not_depend_on_the_schedule(seed):
    model = RandomGraph(10_000 + seed).model
    schedule = random_schedule(model, seed)
    design = reloaded(onnx_fpga.compile(model, schedule=schedule))
    assert_prints_the_same_again(design)
    assert schedule["layers"].items() <= design.schedule["layers"].items()
    assert_sound(design, model)
    assert_keeps_its_estimate(design)


def test_the_count_waits_until_a_fast_branch_has_filled():
    model = RandomGraph(10_084).model
    assert_keeps_its_estimate(onnx_fpga.compile(model, schedule=random_schedule(model, 84)))
