"""FIFO depths, from a timetable on which every kernel keeps the bottleneck's frame rate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onnx_fpga.hardware.pipeline import Channel, Kernel, Pipeline
from onnx_fpga.ir.types import Array

# Spare words, for the cycle that a full FIFO takes to tell its writer that it has room again.
_SLACK = 2


def size_fifos(pipeline: Pipeline) -> Pipeline:
    """Gives each channel the most words that it holds on a timetable that repeats every frame.

    Rates never depend on data, so such a timetable exists, and kernels that block can only run
    ahead of it. The depths therefore neither deadlock nor throttle. One timetable has the kernels'
    latencies. The other has none, as on the emulator, where a kernel's pipeline stores nothing.
    """
    timed = _peaks(pipeline, lambda kernel: kernel.stage.latency)
    untimed = _peaks(pipeline, lambda kernel: 1)
    return replace(pipeline, depths={c: max(timed[c], untimed[c]) + _SLACK for c in timed})


def _peaks(pipeline: Pipeline, latency: Callable[[Kernel], int]) -> dict[Channel, int]:
    """Times are those of the first frame's words: when each enters its FIFO, and leaves it."""
    period = pipeline.period
    written: dict[Channel, Array] = {}
    read: dict[Channel, Array] = {}

    def timetable(kernel: Kernel, bounds: Sequence[tuple[Array, Array]], late: bool) -> None:
        clock, stage = _Clock(kernel.stage.period, period, bounds, late), kernel.stage
        for port, channel in enumerate(kernel.inputs):
            read[channel] = clock.times(stage.read_steps(port))
        for port, channel in enumerate(kernel.outputs):
            written[channel] = clock.times(stage.write_steps(port)) + latency(kernel)

    def peaks() -> dict[Channel, int]:
        return {channel: _peak(written[channel], read[channel], period) for channel in written}

    # First as late as evenly paced outputs allow, so that no fast kernel runs far ahead.
    for kernel in reversed(pipeline.kernels):
        stage = kernel.stage
        bounds = [
            (stage.write_steps(port), read[channel] - latency(kernel))
            for port, channel in enumerate(kernel.outputs)
        ]
        steps = np.arange(0 if bounds else stage.period)
        timetable(kernel, bounds or [(steps, steps * period // stage.period)], late=True)
    lazy = peaks()
    # Then as early as those inputs allow, so that nothing piles up before a fast kernel.
    for kernel in pipeline.kernels:
        if kernel.inputs:
            bounds = [(kernel.stage.read_steps(n), written[c]) for n, c in enumerate(kernel.inputs)]
            timetable(kernel, bounds, late=False)
    return min(lazy, peaks(), key=_bits)


def _bits(depths: dict[Channel, int]) -> int:
    return sum(depth * c.stream.lanes * c.stream.dtype.itemsize for c, depth in depths.items())


class _Clock:
    """When a kernel runs each step, given bounds on some of them as (steps, times).

    A step's delay, its time less its number, can only grow within a frame. Over a whole frame it
    grows by the time that the kernel has to spare.
    """

    def __init__(
        self, steps: int, period: int, bounds: Sequence[tuple[Array, Array]], late: bool
    ) -> None:
        self._steps, self._period, self._late = steps, period, late
        frames, bounded = np.divmod(np.concatenate([step for step, _ in bounds]), steps)
        delays = np.concatenate([time for _, time in bounds]) - frames * period - bounded
        order = np.argsort(bounded, kind="stable")
        self._bounded, delays, spare = bounded[order], delays[order], period - steps
        if late:
            delays = np.append(delays, delays.min() + spare)
            self._delays = np.minimum.accumulate(delays[::-1])[::-1]
        else:
            self._delays = np.maximum.accumulate(np.append(delays.max() - spare, delays))

    def times(self, steps: Array) -> Array:
        frames, within = np.divmod(steps, self._steps)
        places = np.searchsorted(self._bounded, within, "left" if self._late else "right")
        times: Array = frames * self._period + within + self._delays[places]
        return times


def _peak(written: Array, read: Array, period: int) -> int:
    """The most words in a FIFO, counting all frames. A word holds its place until it is read."""
    frames, within = np.divmod(written - read[0], period)
    gone = frames * len(read) + np.searchsorted(read - read[0], within, "left")
    return int((np.arange(1, len(written) + 1) - gone).max())
