"""An engine's iteration space, and the ways to unroll it."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property

from onnx_fpga.ir.shape import Shape, ceil_div, divisors
from onnx_fpga.ir.stream import Loop, Walk
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import Nest, within

# Wider words than these would not route.
MAX_LANES = 256
MAX_PRODUCT_LANES = 2048


@cache
def lane_counts(size: int, padded: bool) -> Sequence[int]:
    """The lane counts worth building for an axis, rising. Each needs fewer words than the one
    before. Unless the axis may be `padded`, they divide it."""
    if not padded:
        return [*divisors(size)]
    few = range(1, math.isqrt(size) + 2)
    return sorted(
        {ceil_div(size, ceil_div(size, n)) for n in few} | {ceil_div(size, n) for n in few}
    )


def tiles(
    sizes: Sequence[int], padded: bool = False, limit: int = MAX_LANES
) -> Iterator[tuple[int, ...]]:
    """The lanes per axis that keep row-major order: inner axes whole, then part of one."""
    yield (1,) * len(sizes)
    for axis in reversed(range(len(sizes))):
        for lanes in lane_counts(sizes[axis], padded)[1:]:
            tile = (1,) * axis + (lanes, *sizes[axis + 1 :])
            if math.prod(tile) > limit:
                return
            yield tile


@dataclass(frozen=True)
class Space:
    """Nested loops over `sizes`, with `tile` positions of each axis unrolled. After each visit to
    `idle_axis`, the engine rests for `idle` iterations so that a result can settle."""

    sizes: tuple[int, ...]
    tile: tuple[int, ...]
    idle_axis: int = 0
    idle: int = 0

    @cached_property
    def counts(self) -> tuple[int, ...]:
        return tuple(map(ceil_div, self.sizes, self.tile))

    @cached_property
    def ticks(self) -> tuple[int, ...]:
        """The iterations that one visit to each axis takes."""
        ticks, inner = [], 1
        for axis in reversed(range(len(self.sizes))):
            ticks.append(inner + (self.idle if axis == self.idle_axis else 0))
            inner = ticks[-1] * self.counts[axis]
        return tuple(reversed(ticks))

    @property
    def iterations(self) -> int:
        return self.ticks[0] * self.counts[0] if self.sizes else 1

    @cached_property
    def loops(self) -> Sequence[Loop]:
        """In the order of time, the outermost first."""
        return [*map(Loop, self.counts, range(len(self.sizes)), self.tile, self.ticks)]

    def count(self, axes: Collection[int]) -> int:
        return math.prod(self.counts[axis] for axis in axes)

    def lanes(self, axes: Collection[int] | None = None) -> int:
        return math.prod(self.tile if axes is None else (self.tile[axis] for axis in axes))

    def walk(
        self,
        axes: Sequence[int] | None = None,
        at_last: Collection[int] = (),
        lane_order: Sequence[int] | None = None,
    ) -> Walk:
        """The walk over a tensor that has `axes` of this space. Along the axes `at_last`, it is
        touched only at the last position, as a finished sum is. Along any other axis that it
        lacks, the same elements are visited again."""
        axes = range(len(self.sizes)) if axes is None else axes
        place: dict[int | None, int] = {axis: position for position, axis in enumerate(axes)}
        loops = (
            Loop(loop.count, place.get(loop.axis), loop.step, loop.ticks)
            for loop in self.loops
            if loop.axis not in at_last and loop.count > 1
        )
        lanes = (Loop(self.tile[a], place[a]) for a in lane_order or axes if self.tile[a] > 1)
        start = sum((loop.count - 1) * loop.ticks for loop in self.loops if loop.axis in at_last)
        return Walk(Shape(self.sizes[axis] for axis in axes), tuple(loops), tuple(lanes), start)

    @contextmanager
    def visit(self, kernel: KernelBuilder, groups: Sequence[Sequence[int]]) -> Iterator[Nest]:
        """Encloses the work of one visit. The nest has a counter for each group of axes; the
        groups are the innermost axes, in order."""
        ticks = self.ticks[self.idle_axis] if self.idle else 1
        with kernel.when(within(kernel.cycle("tick", ticks), 0, ticks - self.idle)):
            yield kernel.nest("fold", [self.count(group) for group in groups])


@dataclass(frozen=True)
class InterleavedSpace(Space):
    """The innermost `turns` visits to the axes before `rounds` take turns within each round. So
    their sums wait for each other, not for the adder."""

    rounds: range = range(0)
    turns: int = 1

    @cached_property
    def loops(self) -> Sequence[Loop]:
        outer, inner, left = list[tuple[int, int, int]](), list[tuple[int, int, int]](), self.turns
        for axis in reversed(range(self.rounds.start)):
            moved = min(left, self.counts[axis])
            outer.insert(0, (self.counts[axis] // moved, axis, self.tile[axis] * moved))
            inner.insert(0, (moved, axis, self.tile[axis]))
            left //= moved
        own = [*zip(self.counts, range(len(self.sizes)), self.tile)]
        order = [
            *outer,
            *own[self.rounds.start : self.rounds.stop],
            *inner,
            *own[self.rounds.stop :],
        ]
        ticks = Shape(count for count, _, _ in order).strides
        return [Loop(*loop, apart) for loop, apart in zip(order, ticks)]


def turns_for(counts: Sequence[int], least: int) -> int:
    """The fewest innermost visits to loops of these counts that are at least `least` and make a
    loop nest of their own, or else all of them."""
    whole = 1
    for count in reversed(counts):
        if whole * count >= least:
            return whole * next(n for n in divisors(count) if whole * n >= least)
        whole *= count
    return whole
