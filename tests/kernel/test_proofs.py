"""The distance that each RAM promises is proved, and a broken promise is caught."""

import random
from pathlib import Path

import pytest

import onnx_fpga
from onnx_fpga.hardware.blocks import ring
from onnx_fpga.kernel import rules
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import at, within
from onnx_fpga.kernel.formulas import Library
from onnx_fpga.kernel.rules import BrokenPromise, prove_distances
from onnx_fpga.kernel.state import Ram
from onnx_fpga.kernel.types import FLOAT, WordType

LENET = Path(__file__).resolve().parents[2] / "demos/data/lenet5.onnx"
WORD = WordType(FLOAT, 1)


def builder(period):
    return KernelBuilder(period, [WORD], [WORD], None, Library({}))


def test_a_ring_without_its_margin_is_caught(monkeypatch):
    monkeypatch.setattr(ring, "MARGIN", 1)
    design = onnx_fpga.compile(LENET, dsps=64)
    with pytest.raises(BrokenPromise, match="`ring` promises 16 steps"):
        _ = design.source


@pytest.mark.parametrize("seed", range(60))
def test_the_proof_agrees_with_running_every_step(seed, monkeypatch):
    monkeypatch.setattr(rules, "_STRETCH", 37)
    chance = random.Random(seed)
    depth, every, lag, distance = (chance.randint(*r) for r in ((4, 30), (1, 3), (0, 40), (2, 12)))
    stride, period = chance.choice([1, 1, 1, 2]), depth * every
    kernel, ram = builder(period), Ram("ram", WORD, depth, distance)
    with kernel.when(at(kernel.cycle("tick", every), 0)):
        kernel.store(ram, kernel.cycle("head", depth), kernel.receive(0))
    with kernel.part("read", lag), kernel.when(kernel.pace("pace", depth, period)):
        tail = kernel.nest("at", [depth]).track("tail", [stride], modulus=depth)
        kernel.send(0, kernel.load(ram, tail))
    stores = [(n * every, n % depth) for n in range(6 * depth + lag)]
    loads = [(lag + n * every, n * stride % depth) for n in range(3 * depth)]
    if any(a == b and abs(s - t) < distance for s, a in stores for t, b in loads):
        with pytest.raises(BrokenPromise):
            prove_distances(kernel.finish(), "test")
    else:
        prove_distances(kernel.finish(), "test")


@pytest.mark.parametrize(("period", "holds"), [(15, False), (16, True)])
def test_a_total_that_comes_back_too_soon_is_caught(period, holds):
    kernel = builder(period)
    with kernel.when(within(kernel.cycle("tick", period), 0, 3)):
        slot = kernel.cycle("slot", 3)
        kernel.send(0, kernel.accumulate("add", FLOAT, kernel.receive(0), at(slot, 0), slot, 16))
    if holds:
        prove_distances(kernel.finish(), "test")
    else:
        with pytest.raises(BrokenPromise, match="`totals`"):
            prove_distances(kernel.finish(), "test")


def test_data_cannot_be_a_condition():
    kernel = builder(1)
    with (
        pytest.raises(TypeError, match="cannot depend on data"),
        kernel.when(kernel.receive(0)[0] < 0),
    ):
        pass
