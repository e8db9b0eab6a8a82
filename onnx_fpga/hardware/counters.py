"""Loop nests flattened into counters, so that a kernel needs no multiply, divide or inner loop."""

from collections.abc import Iterable, Sequence

from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.syntax import all_of
from onnx_fpga.ir.stream import Walk


class Nest:
    """Wrapping counters, the outermost first. `advance` moves them on by one visit."""

    def __init__(self, kernel: KernelBuilder, hint: str, counts: Sequence[int]) -> None:
        self._kernel = kernel
        self._counts = list(counts)
        self._tracked: list[tuple[str, Sequence[int], int, int]] = []
        self.positions = [kernel.counter(hint) if count > 1 else "0" for count in counts]

    def first(self, levels: Iterable[int]) -> str:
        return all_of(f"{self.positions[n]} == 0" for n in levels if self._counts[n] > 1)

    def last(self, levels: Iterable[int]) -> str:
        return all_of(
            f"{self.positions[n]} == {self._counts[n] - 1}" for n in levels if self._counts[n] > 1
        )

    def track(
        self, hint: str, strides: Sequence[int], offset: int = 0, drift: int = 0, modulus: int = 0
    ) -> str:
        """A variable that equals `offset` plus each position times its stride. It gains `drift`
        on every pass, and wraps around at `modulus`."""
        if not drift and not any(s for s, count in zip(strides, self._counts) if count > 1):
            return str(offset)
        kind = "uint" if modulus == 2**32 else "int"
        name = self._kernel.counter(hint, offset % modulus if modulus else offset, kind)
        self._tracked.append((name, strides, drift, modulus % 2**32))
        return name

    def advance(self) -> None:
        self._carry([level for level, count in enumerate(self._counts) if count > 1], [])

    def _carry(self, outer: list[int], wrapped: list[int]) -> None:
        if not outer:
            self._move(None, wrapped)
            return
        kernel, level = self._kernel, outer[-1]
        position = self.positions[level]
        with kernel.when(f"{position} != {self._counts[level] - 1}"):
            kernel.line(f"++{position};")
            self._move(level, wrapped)
        with kernel.otherwise():
            kernel.line(f"{position} = 0;")
            self._carry(outer[:-1], [*wrapped, level])

    def _move(self, level: int | None, wrapped: list[int]) -> None:
        for name, strides, drift, modulus in self._tracked:
            change = drift if level is None else strides[level]
            change -= sum(strides[n] * (self._counts[n] - 1) for n in wrapped)
            if modulus and (change := change % modulus):
                self._kernel.line(
                    f"{name} += {name} < {modulus - change} ? {change} : {change - modulus};"
                )
            elif change:
                self._kernel.line(f"{name} {'+' if change > 0 else '-'}= {abs(change)};")


def cycle(kernel: KernelBuilder, hint: str, count: int) -> str:
    """A value that counts the times this line runs, modulo `count`."""
    if count == 1:
        return "0"
    counter = kernel.counter(f"next_{hint}")
    value = kernel.let("int", hint, counter)
    kernel.line(f"{counter} = {value} == {count - 1} ? 0 : {value} + 1;")
    return value


def pace(kernel: KernelBuilder, hint: str, events: int, period: int) -> str:
    """A condition that holds `events` times in `period` runs of this line: for the nth time in
    run `n * period // events`."""
    if events == period:
        return "true"
    credit = kernel.counter(f"{hint}_credit")
    due = kernel.let("bool", hint, f"{credit} < {events}")
    kernel.line(f"{credit} += {due} ? {period - events} : {-events};")
    return due


def after(kernel: KernelBuilder, hint: str, delay: int) -> str:
    """A condition that holds once this line has run `delay` times."""
    waited = kernel.counter(f"{hint}_wait")
    ready = kernel.let("bool", hint, f"{waited} == {delay}")
    kernel.line(f"if (!{ready}) ++{waited};")
    return ready


def during(kernel: KernelBuilder, walk: Walk, tick: str) -> str:
    """A condition that holds at the iterations of a walk, where `tick` counts within the frame."""
    nest = Nest(kernel, "visit", [loop.count for loop in walk.loops])
    next_tick = nest.track("next_visit", [loop.ticks for loop in walk.loops], walk.start)
    due = kernel.let("bool", "due", f"{tick} == {next_tick}")
    with kernel.when(due):
        nest.advance()
    return due
