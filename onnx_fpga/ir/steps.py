"""The steps at which a kernel moves a frame's words through one channel, without listing them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from onnx_fpga.ir.types import Array


class Steps(NamedTuple):
    """`of` gives the steps of some words, by their numbers. Each is between `earliest` and `latest`
    steps after the one in which an even pace through the kernel's period would move it."""

    of: Callable[[Array], Array]
    earliest: float
    latest: float

    def at(self, turns: Steps, apart: float) -> Steps:
        """For an engine whose own steps come at `turns`, which are `apart` on average."""
        earliest = turns.earliest + self.earliest * apart
        latest = turns.latest + self.latest * apart
        return Steps(lambda words: turns.of(self.of(words)), earliest, latest)

    @staticmethod
    def each(count: int, start: int = 0) -> Steps:
        """A word in every step of the period, from step `start`."""
        return Steps.nested([(count, 1)], start, count, count)

    @staticmethod
    def listed(steps: Array, period: float) -> Steps:
        delays = steps - np.arange(len(steps)) * (period / len(steps))
        return Steps(steps.take, delays.min(), delays.max())

    @staticmethod
    def nested(
        loops: Sequence[tuple[int, int]], start: int, iterations: int, period: int, lag: int = 0
    ) -> Steps:
        """`loops` are (count, iterations apart), the outermost first, from iteration `start`. The
        iterations are spread over the period, from step `lag`."""

        def of(words: Array) -> Array:
            ticks = np.full(len(words), start, np.int64)
            for count, apart in reversed(loops):
                words, visits = np.divmod(words, count)
                ticks += visits * apart
            return lag + ticks * period // iterations

        low = high = float(start)
        even = float(iterations)
        for count, apart in loops:
            even /= count
            gain = (count - 1) * (apart - even)
            low, high = low + min(gain, 0), high + max(gain, 0)
        stretch = period / iterations
        return Steps(of, lag + low * stretch - (period != iterations), lag + high * stretch)

    def in_rounds(self, words: int, rounds: int, apart: int, spare: float = 0) -> Steps:
        """These steps of a round's `words`, again every `apart` steps. An even pace may fall behind
        by `spare` steps over the frame."""

        def of(numbers: Array) -> Array:
            passed, within = np.divmod(numbers, words)
            steps: Array = passed * apart + self.of(within)
            return steps

        return Steps(of, self.earliest - spare, self.latest) if rounds > 1 or spare else self
