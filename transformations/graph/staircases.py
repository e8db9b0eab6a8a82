"""Finds out exactly which integer a formula gives for every value of its integer inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onnx_fpga.ir.formula import Formula, Step
from onnx_fpga.ir.intervals import interval, step_intervals
from onnx_fpga.ir.types import FLOAT64, INT64, Array, DType

# Bound the time and memory of the search.
_MAX_SAMPLES = 1 << 23
_MAX_GRID = 1 << 20


@dataclass(frozen=True)
class Samples:
    """In `channel[n]`, the inputs `inputs[:, n]` give `result[n]`. With one input, the result is
    constant between the samples at the two ends of each run of a channel."""

    channel: Array
    inputs: Array
    result: Array

    @cached_property
    def levels(self) -> Array:
        return np.unique(self.result)

    def where(self, kept: Array) -> Samples:
        return Samples(self.channel[kept], self.inputs[:, kept], self.result[kept])


@dataclass(frozen=True)
class Staircase:
    """A formula whose first operands are integers of `types` within `spans`. Each of the others
    has a constant for every channel."""

    formula: Formula
    types: Sequence[DType]
    spans: Sequence[tuple[int, int]]
    constants: Sequence[Array]

    @property
    def channels(self) -> int:
        return len(self.constants[0]) if self.constants else 1

    def evaluate(self, channel: Array, inputs: Array) -> Array:
        operands = [x.astype(dtype) for x, dtype in zip(inputs, self.types)]
        result = self.formula.evaluate([*operands, *(c[channel] for c in self.constants)])
        return np.broadcast_to(result, channel.shape)

    def in_float64(self) -> Staircase:
        """The same function, less the rounding errors of narrower floats."""
        steps = (
            replace(s, dtype=FLOAT64) if s.dtype.kind == "f" else s for s in self.formula.steps
        )
        constants = [c.astype(FLOAT64) if c.dtype.kind == "f" else c for c in self.constants]
        return replace(self, formula=Formula(tuple(steps)), constants=constants)

    @cached_property
    def line(self) -> tuple[Array, Array]:
        """The slope by input and channel, and the offset by channel, that the formula has without
        rounding and clamping. It is a guess, which `samples` confirm or refute."""
        smooth = replace(
            self,
            formula=_unrounded(self.formula, len(self.types)),
            types=[FLOAT64] * len(self.types),
            constants=[c.astype(FLOAT64) for c in self.constants],
        )
        # A long stride keeps the offset's rounding error out of the slope.
        stride, channel = 2.0**30, np.arange(self.channels)
        offset = smooth.evaluate(channel, np.zeros(len(self.types)))
        with np.errstate(all="ignore"):
            ends = [smooth.evaluate(channel, x) for x in np.eye(len(self.types)) * stride]
            slopes = (np.array(ends) - offset) / stride
        return np.nan_to_num(slopes, posinf=0, neginf=0), np.nan_to_num(offset)

    @cached_property
    def samples(self) -> Samples | None:
        """Enough points to define the function, or None if that takes too many."""
        return self._runs() if len(self.spans) == 1 else self.grid()

    def grid(self) -> Samples | None:
        """Every point."""
        sizes = [self.channels, *(high - low + 1 for low, high in self.spans)]
        if np.prod(sizes, dtype=float) > _MAX_GRID:
            return None
        points = np.indices(sizes).reshape(len(sizes), -1)
        inputs = points[1:] + np.array(self.spans)[:, :1]
        return Samples(points[0], inputs, self.evaluate(points[0], inputs).astype(INT64))

    def _bounds(self, channel: Array, first: Array, last: Array) -> tuple[Array, Array]:
        constants = [interval(c[channel], c[channel]) for c in self.constants]
        low, high = step_intervals(self.formula, [interval(first, last), *constants])[-1]
        return np.broadcast_to(low, channel.shape), np.broadcast_to(high, channel.shape)

    def _guessed_runs(self) -> tuple[Array, Array, Array] | None:
        """Each channel's span, cut wherever `line` passes halfway between two integers."""
        (low, high), channel = self.spans[0], np.arange(self.channels)
        ends = np.full((2, self.channels), [[low], [high]])
        least, most = self._bounds(channel, *ends)
        if (most.max() - least.min()) * self.channels > _MAX_SAMPLES:
            return None
        slopes, offset = self.line
        with np.errstate(all="ignore"):
            cuts = np.ceil((np.arange(least.min(), most.max())[:, None] + 0.5 - offset) / slopes[0])
        cuts = np.nan_to_num(cuts).clip(low, high).astype(INT64)
        edges = np.sort(np.vstack([ends[0], cuts, ends[1] + 1]).T)
        first, last = edges[:, :-1], edges[:, 1:] - 1
        return np.nonzero(first <= last)[0], first[first <= last], last[first <= last]

    def _runs(self) -> Samples | None:
        """Halves each run until interval arithmetic proves that the result is constant on it."""
        if (runs := self._guessed_runs()) is None:
            return None
        channel, first, last = runs
        found, count = [], 0
        while len(channel):
            if count + len(channel) > _MAX_SAMPLES:
                return None
            low, high = self._bounds(channel, first, last)
            settled = (low == high) | (first == last)
            found.append(np.stack([channel, first, last])[:, settled])
            count += int(settled.sum())
            channel, first, last = channel[~settled], first[~settled], last[~settled]
            middle = (first + last) // 2
            channel, first, last = np.hstack(
                [(channel, first, middle), (channel, middle + 1, last)]
            )
        channel, first, last = np.hstack(found)
        channel, inputs = np.tile(channel, 2), np.hstack([first, last])[None]
        return Samples(channel, inputs, self.evaluate(channel, inputs).astype(INT64))


def _unrounded(formula: Formula, inputs: int) -> Formula:
    """The formula in float64, with every rounding, cast and clamp passing its input on."""
    steps: list[Step] = []
    varies: list[bool] = []
    for step in formula.steps:
        varying = [arg for arg in step.args if varies[arg]]
        varies.append(bool(varying) or (step.operator == "operand" and step.value < inputs))
        if varying and step.operator not in ("add", "sub", "mul", "div", "neg"):
            step = Step("cast", FLOAT64, (varying[-1],))
        steps.append(replace(step, dtype=FLOAT64) if varies[-1] else step)
    return Formula(tuple(steps))
