"""FIFO depths, from a timetable on which every kernel keeps the bottleneck's frame rate."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from onnx_fpga.ir.shape import divisors
from onnx_fpga.ir.types import Array
from onnx_fpga.schedule.pipeline import Channel, Instance, Pipeline
from onnx_fpga.transformations.pipeline.even_pace import EvenPace

# Spare words, for the cycle that a full FIFO takes to tell its writer that it has room again.
SLACK = 2
# Beyond this many words in all, the timetable is a coarser one.
_MOST_TIMED_WORDS = 2**20


def size_fifos(pipeline: Pipeline) -> Pipeline:
    """Gives each channel the most words that it holds on a timetable that repeats every frame.

    Rates never depend on data, so such a timetable exists, and kernels that block can only run
    ahead of it. The depths therefore neither deadlock nor throttle. One timetable has the kernels'
    latencies. Another has none, as on the emulator, where a kernel's pipeline stores nothing. Where
    latencies are only estimates, a third has longer ones, which a fork's short branch must cover.
    """
    words = [
        c.stream.words for k in pipeline.instances if not k.engine.own_depth for c in k.outputs
    ]
    levels: Callable[[Callable[[Instance], int]], Mapping[Channel, tuple[int, int]]]
    if sum(words) > _MOST_TIMED_WORDS:
        levels = EvenPace(pipeline).levels
    else:
        levels = partial(_levels, pipeline, _Rounds(pipeline))
    timetables = [levels(lambda kernel: 1), levels(lambda kernel: kernel.engine.latency)]
    if margin := pipeline.target.latency_margin * _has_fork(pipeline):
        timetables.append(levels(lambda kernel: kernel.engine.latency + margin))
    depths = {c: max(found[c][1] for found in timetables) + SLACK for c in timetables[0]}
    for kernel in pipeline.instances:
        if depth := kernel.engine.own_depth:
            depths[kernel.outputs[0]] = depth
    backlogs = {c: min(found[c][0] for found in timetables) for c in timetables[0]}
    return replace(pipeline, depths=depths, backlogs=backlogs)


def _has_fork(pipeline: Pipeline) -> bool:
    return any(len(kernel.outputs) > 1 for kernel in pipeline.instances)


class _Level(NamedTuple):
    least: int
    most: int


class _Rhythm:
    """The steps of a port's words, as gaps that come round `repeats` times a frame."""

    def __init__(self, steps: Array, period: int) -> None:
        self._first, self.repeats = int(steps[0]), 1
        gaps = np.diff(steps, append=self._first + period)
        for factor in divisors(math.gcd(len(steps), period))[1:]:
            while len(gaps) % factor == 0 and _repeats(gaps, len(gaps) // factor):
                gaps, self.repeats = gaps[: len(gaps) // factor], self.repeats * factor
        self._gaps = gaps.astype(np.int32)

    def steps(self, rounds: int) -> Array:
        """Those in the first of a frame's `rounds`."""
        gaps = np.tile(self._gaps, self.repeats // rounds)
        steps: Array = np.cumsum(gaps, dtype=np.int64) - gaps + self._first
        return steps


def _repeats(gaps: Array, length: int) -> bool:
    # The first test is quick, and rules out most lengths.
    starts_alike = np.array_equal(gaps[length : 2 * length], gaps[:length])
    return starts_alike and np.array_equal(gaps[length:], gaps[:-length])


class _Rounds:
    """The `count` equal parts of a frame, such as the samples of a batch, in each of which every
    kernel does the same. The timetable repeats with them, so one stands for the frame."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.kernels = [k for k in pipeline.instances if not k.engine.own_depth]
        self.writes = {
            channel: _Rhythm(kernel.engine.write_steps(port), kernel.engine.period)
            for kernel in self.kernels
            for port, channel in enumerate(kernel.outputs)
        }
        self.reads = {
            channel: _Rhythm(kernel.engine.read_steps(port), kernel.engine.period)
            for kernel in self.kernels
            for port, channel in enumerate(kernel.inputs)
            if channel in self.writes
        }
        repeats = (rhythm.repeats for side in (self.writes, self.reads) for rhythm in side.values())
        self.count = math.gcd(pipeline.period, *(k.engine.period for k in self.kernels), *repeats)


def _levels(
    pipeline: Pipeline, rounds: _Rounds, latency: Callable[[Instance], int]
) -> dict[Channel, _Level]:
    """Times are those of the first round's words: when each enters its FIFO, and leaves it. From
    here on, a frame means a round."""
    period, kernels = pipeline.period // rounds.count, rounds.kernels
    # A word may take its place in the FIFO before it arrives there.
    reserved = {c: latency(k) * pipeline.target.reserves_room for k in kernels for c in k.outputs}
    written: dict[Channel, Array] = {}
    read: dict[Channel, Array] = {}

    def reads(kernel: Instance) -> list[tuple[Channel, Array]]:
        return [
            (c, rounds.reads[c].steps(rounds.count)) for c in kernel.inputs if c in rounds.reads
        ]

    def writes(kernel: Instance) -> list[tuple[Channel, Array]]:
        return [(c, rounds.writes[c].steps(rounds.count)) for c in kernel.outputs]

    def timetable(kernel: Instance, bounds: Sequence[tuple[Array, Array]], late: bool) -> None:
        clock = Clock(kernel.engine.period // rounds.count, period, bounds, late)
        read.update((c, clock.times(steps)) for c, steps in reads(kernel))
        written.update((c, clock.times(steps) + latency(kernel)) for c, steps in writes(kernel))

    def levels() -> dict[Channel, _Level]:
        return {c: level(written[c] - reserved[c], read[c], period) for c in written}

    # First as late as evenly paced outputs allow, so that no fast kernel runs far ahead.
    for kernel in reversed(kernels):
        bounds = [(steps, read[channel] - latency(kernel)) for channel, steps in writes(kernel)]
        if not bounds:
            steps = np.arange(kernel.engine.period // rounds.count)
            bounds = [(steps, steps * period // len(steps))]
        timetable(kernel, bounds, late=True)
    lazy = levels()
    # Then as early as those inputs allow, so that nothing piles up before a fast kernel.
    for kernel in kernels:
        if bounds := [(steps, written[channel]) for channel, steps in reads(kernel)]:
            timetable(kernel, bounds, late=False)
    return min(lazy, levels(), key=lambda found: sum(found[c].most * c.word.bits for c in found))


class Clock:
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


def level(written: Array, read: Array, period: int) -> _Level:
    """How full a FIFO is as each word arrives, counting all frames. A word holds its place until
    it is read."""
    frames, within = np.divmod(written - read[0], period)
    gone = frames * len(read) + np.searchsorted(read - read[0], within, "left")
    held = np.arange(1, len(written) + 1) - gone
    return _Level(int(held.min()) - 1, int(held.max()))
