"""A kernel's control: counters and the conditions made from them. None of it sees data, so each
value follows from the number of the step."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from onnx_fpga.ir.types import INT32
from onnx_fpga.kernel.nodes import Node
from onnx_fpga.kernel.scalars import FALSE, TRUE, ZERO, Constant, Control
from onnx_fpga.kernel.types import BIT, Type


class Scope(Node):
    """The steps in which some statements run."""

    @property
    def part(self) -> Part:
        raise NotImplementedError


class Part(Scope):
    """Work that takes the kernel's period for each frame, and starts `start` steps after the
    kernel does. A buffer's loader is one part, and the engine that trails it another."""

    name: str
    start: int

    @property
    def part(self) -> Part:
        return self


class When(Scope):
    parent: Scope
    condition: Control

    @property
    def part(self) -> Part:
        return self.parent.part


class Nest(Node):
    """Wrapping counters, the outermost first. They move on by one visit at the end of each step
    in which their scope runs and `enable` holds."""

    name: str
    scope: Scope
    counts: tuple[int, ...]
    enable: Control

    @property
    def levels(self) -> list[int]:
        """The levels that need a counter: those with more than one position."""
        return [level for level, count in enumerate(self.counts) if count > 1]

    def position(self, level: int) -> Control:
        count = self.counts[level]
        return Position(Type(INT32, 0, count - 1), self, level) if count > 1 else ZERO

    def first(self, levels: Iterable[int]) -> Control:
        return all_of(at(self.position(level), 0) for level in levels)

    def last(self, levels: Iterable[int]) -> Control:
        return all_of(at(self.position(level), self.counts[level] - 1) for level in levels)

    def track(
        self, name: str, strides: Sequence[int], offset: int = 0, drift: int = 0, modulus: int = 0
    ) -> Control:
        """`offset` plus each position times its stride. With a `modulus` it wraps there, and may
        gain `drift` each time that the whole nest wraps."""
        reach = [stride * (count - 1) for stride, count in zip(strides, self.counts)]
        if modulus == 1 or not (drift or any(reach)):
            return Constant.of(offset % modulus if modulus else offset, INT32)
        if modulus:
            kind, offset = Type.holding(0, modulus - 1), offset % modulus
        else:
            below, above = sum(n for n in reach if n < 0), sum(n for n in reach if n > 0)
            kind = Type.holding(offset + below, offset + above)
        return Stepper(kind, name, self, tuple(strides), offset, drift, modulus)


class Position(Control):
    nest: Nest
    level: int


class Stepper(Control):
    """A sum of a nest's positions times `strides`, as `Nest.track` describes it. It moves by
    additions, so that no address needs a multiplier."""

    name: str
    nest: Nest
    strides: tuple[int, ...]
    offset: int
    drift: int
    modulus: int

    def change(self, level: int | None) -> int:
        """What it adds when this level counts up and those inside it wrap. With None, all wrap."""
        inside = range(0 if level is None else level + 1, len(self.strides))
        gain = self.drift if level is None else self.strides[level]
        gain -= sum(self.strides[n] * (self.nest.counts[n] - 1) for n in inside)
        return gain % self.modulus if self.modulus else gain


class Within(Control):
    """`start <= value < stop`."""

    value: Control
    start: int
    stop: int

    @property
    def tests(self) -> list[tuple[str, int]]:
        """The comparisons with a number that it needs, given the range of the value."""
        if self.stop - self.start == 1:
            return [("==", self.start)]
        _, low, high = self.value.type
        return [(">=", self.start)] * (self.start > low) + [("<", self.stop)] * (self.stop <= high)


class All(Control):
    conditions: tuple[Control, ...]


class Not(Control):
    condition: Control


class Since(Control):
    """True once a part has run this many steps."""

    part: Part
    steps: int


class SinceReset(Since):
    """As `Since`, but the steps of earlier launches count too."""


class Until(Control):
    """True until this many steps before the end of a run. Always true if the run has no end."""

    part: Part
    steps: int


def within(value: Control, start: int, stop: int) -> Control:
    low, high = value.type.low, value.type.high
    if start <= low and high < stop:
        return TRUE
    start, stop = max(start, low), min(stop, high + 1)
    return Within(BIT, value, start, stop) if start < stop else FALSE


def at(value: Control, number: int) -> Control:
    return within(value, number, number + 1)


def all_of(conditions: Iterable[Control]) -> Control:
    varying = tuple(condition for condition in conditions if condition is not TRUE)
    if FALSE in varying:
        return FALSE
    return All(BIT, varying) if len(varying) > 1 else varying[0] if varying else TRUE


def negated(condition: Control) -> Control:
    if isinstance(condition, Not):
        return condition.condition
    return FALSE if condition is TRUE else TRUE if condition is FALSE else Not(BIT, condition)


def any_of(conditions: Iterable[Control]) -> Control:
    return negated(all_of(map(negated, conditions)))
