"""What every design for Verilog must satisfy."""

import numpy as np
import pytest
from designs import reference_frames
from models import assert_close, parse_model, seeded

import onnx_fpga
from onnx_fpga.runtime.rtl.runner import Conditions

_QUANTISED = """g (int8[1, 6, 7, 3] x) => (y) {
    t = Transpose<perm = [0, 3, 1, 2]>(x)
    [first] c = QLinearConv<pads = [1, 1, 1, 1]>(t, xs, z, w, ws, z, cs, cz, b)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
    f = Flatten(p)
    [last] y = QLinearMatMul(f, cs, cz, v, ws, z, ys, z) }"""


def int8_network():
    chance = np.random.default_rng(0)
    return parse_model(
        _QUANTISED,
        w=chance.integers(-127, 128, (4, 3, 3, 3), np.int8),
        v=chance.integers(-127, 128, (36, 5), np.int8),
        b=seeded((4,), np.int32),
        xs=np.float32(0.05), ws=np.float32(0.01), cs=np.float32(0.21), ys=np.float32(0.7),
        z=np.int8(0), cz=np.int8(-20),
    )  # fmt: skip


def to_verilog(model, **options):
    return onnx_fpga.compile(model, target="verilog", **options)


def assert_same(got, want):
    assert got.keys() == want.keys()
    for name, answer in want.items():
        np.testing.assert_array_equal(got[name], answer, err_msg=name, strict=True)


def assert_sound_in_rtl(design, model, seed=0, tolerance=1e-4):
    """The Verilog agrees with onnxruntime, and with the C simulator bit for bit. It does so for a
    lone frame too, and whatever the world around it does."""
    feeds, answers = reference_frames(model)
    results = design.run(feeds, "rtl")
    assert_close(results, answers, tolerance)
    assert_same(results, design.run(feeds, "simulator"))
    alone, answer = reference_frames(model, 1)
    assert_close(design.run(alone, "rtl"), answer, tolerance)
    chance, report = np.random.default_rng(seed), design.report()
    busy_cycles = report.latency_cycles + report.cycles_per_frame
    for gaps, stalls in (0.7, 0), (0, 0.9), (0.3, 0.4):
        world = Conditions(
            seed=int(chance.integers(2**30)),
            gaps=gaps,
            stalls=stalls,
            reset_at=int(chance.integers(1, busy_cycles)),
            memory_waits=chance.uniform(0, 0.7),
            memory_latency=int(chance.integers(1, 400)),
        )
        assert_same(design._runners.rtl(world).run(feeds), results)


def assert_keeps_its_estimate_in_rtl(design):
    measured = design.simulate("rtl")
    assert measured.basis == "measured"
    assert measured.cycles_per_frame == pytest.approx(design.report().cycles_per_frame, rel=0.02)
