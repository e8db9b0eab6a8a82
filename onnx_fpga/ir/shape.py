"""Shapes, and the arithmetic of regrouping their dimensions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise


class Shape(tuple[int, ...]):
    """The dimensions of a tensor. Prints as `[1, 3, 224, 224]`."""

    __slots__ = ()

    def __new__(cls, dims: Iterable[int] = ()) -> Shape:
        return super().__new__(cls, map(int, dims))

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self)

    @property
    def strides(self) -> tuple[int, ...]:
        """The row-major distance, in elements, between neighbours along each axis."""
        return tuple(math.prod(self[axis + 1 :]) for axis in range(len(self)))

    def __repr__(self) -> str:
        return str(list(self))


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


@lru_cache(4096)
def divisors(number: int) -> tuple[int, ...]:
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return tuple(sorted({*small, *(number // d for d in small)}))


def common_refinement(*shapes: Sequence[int]) -> Shape | None:
    """The coarsest shape that regroups into each of `shapes`, which hold equally many elements.

    [6, 4] and [2, 12] give [2, 3, 4]. [2, 3] and [3, 2] have none.
    """
    cuts = sorted({1} | {math.prod(shape[: n + 1]) for shape in shapes for n in range(len(shape))})
    if any(fine % coarse for coarse, fine in pairwise(cuts)):
        return None
    return Shape(fine // coarse for coarse, fine in pairwise(cuts))


def group_axes(fine: Sequence[int], coarse: Sequence[int]) -> list[range] | None:
    """For each dimension of `coarse`, the run of axes of `fine` that multiplies to it."""
    groups, axis = [], 0
    for wanted in coarse:
        first, size = axis, 1
        while size < wanted and axis < len(fine):
            size *= fine[axis]
            axis += 1
        if size != wanted:
            return None
        groups.append(range(first, axis))
    return groups


def axis_runs(fine: Sequence[int], coarse: Sequence[int]) -> list[range]:
    """`group_axes` for a `fine` shape that is known to regroup into `coarse`."""
    groups = group_axes(fine, coarse)
    assert groups is not None, f"{fine} does not regroup into {coarse}"
    return groups
