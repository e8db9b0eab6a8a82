"""How a tensor travels: the words of a stream, and the order in which an engine visits them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise

import numpy as np

from onnx_fpga.ir.shape import Shape, ceil_div
from onnx_fpga.ir.types import Array, DType, Span


@dataclass(frozen=True)
class Stream:
    """`size` elements a frame, in row-major order, `lanes` to a word.

    Every `row` elements start a new word, so a row that `lanes` does not divide ends in padding.
    A stream without padding has `row == lanes`. Integers lie within `span`, which sets their width.
    """

    dtype: DType
    size: int
    lanes: int
    row: int
    span: Span | None = None

    @property
    def words_per_row(self) -> int:
        return ceil_div(self.row, self.lanes)

    @property
    def words(self) -> int:
        return self.size // self.row * self.words_per_row


@dataclass(frozen=True)
class Loop:
    """`count` visits, `step` positions apart along `axis` and `ticks` iterations apart in time.
    A loop with no axis visits the same elements again."""

    count: int
    axis: int | None
    step: int = 1
    ticks: int = 0


@dataclass(frozen=True)
class Walk:
    """When an engine touches which elements of a tensor, during one frame.

    `loops` run in time from iteration `start`, and `lanes` are unrolled into one word. Both list
    the outermost first, and hold no loop of a single visit.
    """

    shape: Shape
    loops: tuple[Loop, ...]
    lanes: tuple[Loop, ...]
    start: int = 0

    @staticmethod
    def of(
        shape: Iterable[int], loops: Iterable[Loop], lanes: Iterable[Loop], start: int = 0
    ) -> Walk:
        """It leaves out loops of a single visit."""
        kept = (tuple(loop for loop in group if loop.count > 1) for group in (loops, lanes))
        return Walk(Shape(shape), next(kept), next(kept), start)

    @cached_property
    def width(self) -> int:
        return math.prod(loop.count for loop in self.lanes)

    @property
    def visits(self) -> int:
        return math.prod(loop.count for loop in self.loops)

    def reach(self, axis: int) -> int:
        """How many positions of an axis the walk covers, padding included."""
        return math.prod(loop.count for loop in self.loops + self.lanes if loop.axis == axis)

    def at(self, delay: int) -> Walk:
        return replace(self, start=self.start + delay)

    def spread(self, axis: int, ticks: int) -> Walk:
        """The same walk, with the visits to an axis `ticks` apart."""
        loops = (replace(loop, ticks=ticks) if loop.axis == axis else loop for loop in self.loops)
        return replace(self, loops=tuple(loops))

    def without_repeats(self) -> tuple[Walk, int]:
        """The walk less its innermost replays, and how often those use each word."""
        loops, repeats = list(self.loops), 1
        while loops and loops[-1].axis is None:
            repeats *= loops.pop().count
        return Walk(self.shape, tuple(loops), self.lanes, self.start), repeats

    @cached_property
    def row(self) -> int | None:
        """The row of the stream that delivers these words in this order, if there is one."""
        visits = self.loops + self.lanes
        axes = [loop.axis for loop in visits if loop.axis is not None]
        if len(axes) < len(visits) or any(outer > inner for outer, inner in pairwise(axes)):
            return None
        padded = [axis for axis in axes if self.reach(axis) > self.shape[axis]]
        return math.prod(self.shape[padded[0] :]) if padded else self.width

    def over(self, shape: Shape) -> Walk | None:
        """The same visits to a reshaped tensor, if each loop splits evenly along its axes."""
        if shape == self.shape:
            return self
        loops, lanes = ([self._split(v, shape) for v in run] for run in (self.loops, self.lanes))
        if not all(loops) or not all(lanes):
            return None
        return Walk(shape, tuple(chain(*loops)), tuple(chain(*lanes)), self.start)

    def _split(self, loop: Loop, shape: Shape) -> list[Loop]:
        if loop.axis is None:
            return [loop]
        size, stride, strides = self.shape[loop.axis], self.shape.strides[loop.axis], shape.strides
        if (size, stride) in (axes := list(zip(shape, strides))):
            return [replace(loop, axis=axes.index((size, stride)))]
        low, high = stride * loop.step, stride * loop.step * loop.count
        cuts = sorted({low, high, *strides, shape.size})
        if self.reach(loop.axis) > size or any(outer % inner for inner, outer in pairwise(cuts)):
            return []
        parts = []
        for inner, outer in pairwise(cut for cut in cuts if low <= cut <= high):
            axis = next(a for a, own in enumerate(strides) if own <= inner)
            parts.append(
                Loop(outer // inner, axis, inner // strides[axis], loop.ticks * inner // low)
            )
        return parts[::-1]

    def versioned(self, versions: int) -> Walk:
        """The walk over each of a constant's versions in turn. It leaves out when."""
        if versions == 1:
            return self
        loops, lanes = (
            tuple(loop if loop.axis is None else replace(loop, axis=loop.axis + 1) for loop in run)
            for run in (self.loops, self.lanes)
        )
        return Walk(Shape((versions, *self.shape)), (Loop(versions, 0), *loops), lanes)

    def words_of(self, values: Array) -> Array:
        """The distinct words of a constant, in the order of their first visit. Padding is 0."""
        axes = range(len(self.shape))
        padding = [(0, self.reach(axis) - self.shape[axis]) for axis in axes]
        values = values.reshape(self.shape)
        if any(after for _, after in padding):
            values = np.pad(values, padding)
        visits = [loop for loop in self.loops + self.lanes if loop.axis is not None]
        by_axis = sorted(range(len(visits)), key=lambda n: (visits[n].axis, n))
        split = values.reshape([visits[n].count for n in by_axis])
        return split.transpose(np.argsort(by_axis).tolist()).reshape(-1, self.width)
