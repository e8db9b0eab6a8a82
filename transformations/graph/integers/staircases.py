"""Finds out exactly which integer a formula gives for every value of its integer inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from onnx_fpga.ir.formula import Formula, Step
from onnx_fpga.ir.intervals import interval, step_intervals
from onnx_fpga.ir.types import FLOAT64, INT64, Array, DType, holds, narrowest_integer

# Bound the time and memory of the search.
_MAX_SAMPLES = 1 << 23
_MAX_GRID = 1 << 20
# Past this many levels, as with 16 bits, there are too many steps to find in every channel.
_MAX_LEVELS = 1 << 10
_MAX_UNEVEN_STEPS = 1 << 17
# Of such a staircase's steps, this many neighbours are found, and as many more over its range.
_PROBED_STEPS = 128

_SCALINGS = frozenset({"mul", "div"})
_ROUNDINGS = frozenset({"rint", "floor", "ceil"})
_SHIFTS_AND_CLAMPS = frozenset({"add", "sub", "neg", "min", "max", "cast"})


@dataclass(frozen=True)
class Samples:
    """In `channel[n]`, the inputs `inputs[:, n]` give `result[n]`. With one input, the result is
    constant between the samples at the two ends of each run of a channel."""

    channel: Array
    inputs: Array
    result: Array

    @cached_property
    def levels(self) -> Array:
        low = self.result.min()
        if self.result.max() - low > len(self.result):
            return np.unique(self.result)
        return np.asarray(np.flatnonzero(np.bincount(self.result - low)) + low)

    def of(self, wanted: Array) -> Samples:
        """Those of the channels that are `wanted`."""
        return self if wanted.all() else self.where(np.flatnonzero(wanted[self.channel]))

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
        """Enough points to define the function, or None if that takes too many. A rounded line
        with very many steps is defined by some of them, to within its rounding errors."""
        if len(self.spans) > 1:
            return self.grid()
        (low, high), channel = self.spans[0], np.arange(self.channels)
        least, most = self._bounds(channel, *np.full((2, self.channels), [[low], [high]]))
        levels = most.max() - least.min()
        if levels <= _MAX_LEVELS:
            return self._runs(np.arange(least.min(), most.max()))
        if high - low <= _MAX_LEVELS:
            return self.grid()
        if self._is_rounded_line():
            return self._some_steps()
        is_affordable = levels * self.channels <= _MAX_UNEVEN_STEPS
        return self._runs(np.arange(least.min(), most.max())) if is_affordable else None

    def _is_rounded_line(self) -> bool:
        """Whether the input is only scaled, shifted and clamped, and rounded once."""
        constants = [interval(c.min(), c.max()) for c in self.constants]
        bounds = step_intervals(self.formula, [interval(*self.spans[0]), *constants])
        steps, varying, is_rounded = self.formula.steps, set[int](), False
        for place, step in enumerate(steps):
            args = [arg for arg in step.args if arg in varying]
            if args or (step.operator, step.value) == ("operand", 0):
                varying.add(place)
            if not args:
                continue
            low, high = bounds[args[0]]
            if step.dtype.kind != "f":
                fits = holds(step.dtype, (float(low), float(high)))
                keeps_line = step.operator == "cast" and is_rounded and fits
            elif step.operator in _SCALINGS | _ROUNDINGS:
                is_divisor = step.operator == "div" and args[0] != step.args[0]
                keeps_line = not (is_rounded or is_divisor)
                is_rounded = step.operator in _ROUNDINGS
            else:
                keeps_line = step.operator in _SHIFTS_AND_CLAMPS
            if len(args) > 1 or not keeps_line:
                return False
        return True

    def _some_steps(self) -> Samples:
        """Both ends of a monotone function, and both sides of some of its steps, by bisection."""
        (low, high), channels = self.spans[0], np.arange(self.channels)
        first, last = (self.evaluate(channels, np.array([x])).astype(INT64) for x in (low, high))
        count, sign = abs(last - first)[:, None], np.sign(last - first)
        # Neighbours show how ties fall. The golden ratio keeps the others from all being alike.
        spread = np.arange(_PROBED_STEPS) * (5**0.5 - 1) / 2 % 1
        neighbours = np.arange(_PROBED_STEPS) + np.maximum(count - _PROBED_STEPS, 0) // 2
        climbs = np.hstack([np.ceil(spread * count).astype(INT64), neighbours, count])
        channel, climbs = channels.repeat(climbs.shape[1]), climbs.clip(1, None).ravel()
        before, after = np.full((2, len(channel)), [[low], [high]])
        for _ in range((high - low).bit_length()):
            middle = (before + after) // 2
            climbed = (self.evaluate(channel, middle[None]) - first[channel]) * sign[channel]
            before, after = np.where(climbed < climbs, [middle, after], [before, middle])
        inputs = np.hstack([before, after, np.repeat([low, high], self.channels)])[None]
        channel = np.hstack([channel, channel, channels, channels])
        return Samples(channel, inputs, self.evaluate(channel, inputs).astype(INT64))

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

    def _guessed_runs(self, levels: Array) -> tuple[Array, Array, Array]:
        """Each channel's span, cut wherever `line` passes halfway between two integers."""
        low, high = self.spans[0]
        ends = np.full((2, self.channels), [[low], [high]])
        slopes, offset = self.line
        with np.errstate(all="ignore"):
            cuts = np.ceil((levels[:, None] + 0.5 - offset) / slopes[0])
        cuts = np.nan_to_num(cuts).clip(low, high).astype(INT64)
        edges = np.sort(np.vstack([ends[0], cuts, ends[1] + 1]).T)
        first, last = edges[:, :-1], edges[:, 1:] - 1
        return np.nonzero(first <= last)[0], first[first <= last], last[first <= last]

    def _runs(self, levels: Array) -> Samples | None:
        """Halves each run until the result is sure to be constant on it. The ends of a run show
        that for a line, and interval arithmetic for any other formula."""
        if len(levels) * self.channels > _MAX_SAMPLES:
            return None
        channel, first, last = self._guessed_runs(levels)
        found, count, is_line = [], 0, self._is_rounded_line()
        while len(channel):
            if count + len(channel) > _MAX_SAMPLES:
                return None
            ends = [self.evaluate(channel, x[None]) for x in (first, last)]
            low, high = ends if is_line else self._bounds(channel, first, last)
            settled = (low == high) | (first == last)
            found.append([column[settled] for column in (channel, first, last, *ends)])
            count += len(found[-1][0])
            channel, first, last = channel[~settled], first[~settled], last[~settled]
            middle = (first + last) // 2
            channel, first, last = np.hstack(
                [(channel, first, middle), (channel, middle + 1, last)]
            )
        channel, first, last, *ends = map(np.concatenate, zip(*found))
        result = np.concatenate(ends, dtype=INT64)
        return Samples(np.tile(channel, 2), np.hstack([first, last])[None], result)


@dataclass
class Rewrite:
    """Collects the constants of a replacement for `wanted`."""

    wanted: Staircase
    constants: list[Array] = field(default_factory=list)

    def input(self, position: int = 0) -> Formula:
        return Formula.operand(position, self.wanted.types[position])

    def constant(self, values: Array | int, dtype: DType) -> Formula:
        """One integer, or one for each channel."""
        low, high = int(np.min(values)), int(np.max(values))
        if low == high:
            return Formula.literal(low, dtype)
        self.constants.append(np.asarray(values).astype(narrowest_integer((low, high))))
        position = len(self.wanted.types) + len(self.constants) - 1
        return Formula.operand(position, self.constants[-1].dtype).cast(dtype)

    def giving(self, result: Formula) -> Staircase:
        formula = result.cast(self.wanted.formula.dtype)
        return replace(self.wanted, formula=formula, constants=self.constants)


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
