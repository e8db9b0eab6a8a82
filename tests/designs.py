"""What every design in the tests must satisfy."""

import platform
import sys

import numpy as np
import pytest
from models import assert_close, reference, seeded_feeds

import onnx_fpga

# Intel's wheels serve only this platform. There, a missing emulator fails the tests.
HAS_EMULATOR = sys.platform == "linux" and platform.machine() == "x86_64"
needs_emulator = pytest.mark.skipif(not HAS_EMULATOR, reason="Intel's emulator needs x86-64 Linux")
RUNNERS = ["simulator", pytest.param("emulator", marks=needs_emulator)]


def reference_frames(model, frames=3):
    """Seeded feeds for several frames, and onnxruntime's answers, both joined along axis 0."""
    feeds = [seeded_feeds(model, seed) for seed in range(frames)]
    answers = [reference(model, frame) for frame in feeds]
    return tuple(
        {name: np.concatenate([np.atleast_1d(part[name]) for part in parts]) for name in parts[0]}
        for parts in (feeds, answers)
    )


def assert_sound(design, model, runner="simulator", tolerance=1e-4):
    """The design agrees with onnxruntime. conftest.py checks the hardware rules."""
    feeds, answers = reference_frames(model)
    assert_close(design.run(feeds, runner), answers, tolerance)


def assert_keeps_its_estimate(design):
    """At true FIFO depths, the kernels neither deadlock nor fall behind the estimate."""
    counted = design.simulate()
    assert counted.cycles_per_frame == pytest.approx(design.report().cycles_per_frame, rel=0.05)
    assert all(fifo.peak <= fifo.depth for fifo in counted.fifos)


def build(model, runner="simulator", tolerance=1e-4, **options):
    """A design that has been shown to be sound."""
    design = onnx_fpga.compile(model, **options)
    assert_sound(design, model, runner, tolerance)
    return design


def engines(design):
    return [layer.engine for layer in design.report().layers]
