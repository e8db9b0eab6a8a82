"""Seeded cells on a loop, on a state, or on both, with their kernels fused either way.

RANDOM_CYCLES sets how many, and RANDOM_CYCLES_IN_RTL how many of those also run in RTL.
"""

import os
import random

import numpy as np
import pytest
from designs import assert_keeps_its_estimate
from models import parse_model, seeded
from rtl_designs import assert_keeps_its_estimate_in_rtl
from streams import STATE, assert_streams, streamed_frames

import onnx_fpga
from onnx_fpga import compiler
from onnx_fpga.transformations.pipeline.kernel_fusion import fuse_kernels

STEPS = [
    "{y} = Sub({a}, {b})",
    "{y} = Max({a}, {b})",
    "{y} = Abs({a})",
    "{y} = MatMul({a}, w)",
    "{y}p = MatMul({a}, w)  {y} = Min({y}p, {b})",
    "{y}t = Transpose({a})  {y} = Reshape({y}t, shape)",
    "{y}m = ReduceMax({a}, one)  {y} = Sub({b}, {y}m)",
    "{y}c = Concat<axis = 1>({a}, {b})  {y} = Slice({y}c, three, nine, one)",
]
ITEM = "int32[2, 6]"


def random_cell(chance, old, item, new):
    """Each step reads the one before it, so all of them lie on the way round."""
    names, lines = [item, old], []
    for number in range(chance.randint(2, 6)):
        name = f"{new}{number}"
        lines.append(chance.choice(STEPS).format(y=name, a=names[-1], b=chance.choice(names)))
        names.append(name)
    lines += f"{new} = Sub({names[-1]}, {item})", f"{new}_seen = Neg({chance.choice(names[1:])})"
    return "  ".join(lines)


def random_model(chance, has_loop, has_state):
    if has_loop:
        body = f"b ({ITEM} s, {ITEM} u) => ({ITEM} t, {ITEM} t_seen)"
        text = f"""g (int32[4, 2, 6] x, {ITEM} h) => (y, hn) {{
            last, y = Scan<num_scan_inputs = 1,
                           body = {body} {{ {random_cell(chance, "s", "u", "t")} }}>(h, x)
            {random_cell(chance, "last", "h", "hn") if has_state else "hn = Identity(last)"} }}"""
    else:
        text = (
            f"g ({ITEM} x, {ITEM} h) => (hn_seen, hn) {{ {random_cell(chance, 'h', 'x', 'hn')} }}"
        )
    numbers = {"shape": [2, 6], "one": [1], "three": [3], "nine": [9]}
    return parse_model(
        text, w=np.sign(seeded((6, 6), np.int32)), **{k: np.array(v) for k, v in numbers.items()}
    )


def random_lanes(chance, design):
    """Most layers have the same lanes, since a gearbox between two keeps them apart."""
    usual, keys = chance.choice([1, 3, 6]), {"MatVec": ["inputs", "outputs"]}
    layers = {
        layer.name: {
            key: chance.choice([usual, usual, 1, 6]) for key in keys.get(layer.engine, ["lanes"])
        }
        for layer in design.report().layers
        if layer.engine in ("MatVec", "Map", "Carry", "Delay")
    }
    return {"replicas": 1, "layers": layers}


def random_design(seed, monkeypatch, target):
    chance = random.Random(seed)
    has_loop, has_state = [(True, False), (False, True), (True, True)][seed % 3]
    model, state = random_model(chance, has_loop, has_state), STATE if has_state else {}
    monkeypatch.setattr(
        compiler, "fuse_to_fit", lambda x, finish: finish(fuse_kernels(x, bool(seed % 2)))
    )
    options = {"state": state, "target": target}
    schedule = random_lanes(chance, onnx_fpga.compile(model, **options))
    return onnx_fpga.compile(model, schedule=schedule, **options), streamed_frames(model, state, 5)


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_CYCLES", 6))))
def test_any_cycle_keeps_its_results_and_its_rate(seed, monkeypatch):
    design, frames = random_design(seed, monkeypatch, "opencl")
    assert_streams(design, frames)
    assert_keeps_its_estimate(design)


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_CYCLES_IN_RTL", 1))))
def test_any_cycle_does_so_in_rtl(seed, monkeypatch):
    design, frames = random_design(seed, monkeypatch, "verilog")
    assert_streams(design, frames, "rtl")
    assert_keeps_its_estimate_in_rtl(design)
