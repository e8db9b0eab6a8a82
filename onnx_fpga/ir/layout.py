"""The order in which a stream carries the elements of a tensor."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from onnx_fpga.ir.shape import Shape


class Part(NamedTuple):
    """`size` positions along an axis, `step` apart."""

    axis: int
    size: int
    step: int


@dataclass(frozen=True)
class Layout:
    """Nested loops over a tensor's row-major positions, as (size, stride) from the outermost.

    Strides do not depend on the tensor's shape, so a reshape keeps the layout. That is how a
    channels-last image can be flattened without moving.
    """

    loops: tuple[tuple[int, int], ...]

    @staticmethod
    def of(parts: Iterable[Part], shape: Shape) -> Layout:
        loops: list[tuple[int, int]] = []
        for axis, size, step in parts:
            if size > 1:
                stride = step * shape.strides[axis]
                continues = loops and loops[-1][1] == size * stride
                loops.append((size * (loops.pop()[0] if continues else 1), stride))
        return Layout(tuple(loops))

    @staticmethod
    def row_major(size: int) -> Layout:
        return Layout(((size, 1),) if size > 1 else ())

    @property
    def is_row_major(self) -> bool:
        return len(self.loops) <= 1

    def split(self, strides: Iterable[int]) -> list[tuple[int, int]] | None:
        """The loops, cut at each of `strides`, or None if a cut would not divide them."""
        own = [cut for size, stride in self.loops for cut in (stride, size * stride)]
        cuts = sorted({1, *own, *strides}, reverse=True)
        if any(outer % inner for outer, inner in pairwise(cuts)):
            return None
        return [
            (outer // inner, inner)
            for size, stride in self.loops
            for outer, inner in pairwise(cuts)
            if stride <= inner < size * stride
        ]

    def parts(self, shape: Shape) -> list[Part] | None:
        """The loops as parts of the axes of `shape`, or None if a loop straddles two axes."""
        strides = shape.strides
        if (loops := self.split(strides)) is None:
            return None
        axes = [next(a for a, s in enumerate(strides) if s <= stride) for _, stride in loops]
        return [Part(a, size, stride // strides[a]) for a, (size, stride) in zip(axes, loops)]


def whole_axes(shape: Shape, order: Sequence[int] | None = None) -> list[Part]:
    axes = range(len(shape)) if order is None else order
    return [Part(axis, shape[axis], 1) for axis in axes if shape[axis] > 1]
