"""Data movement whose addresses are known at compile time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from onnx_fpga.ir.op import Unary
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import Array, Scalar

# What an axis adds to an index: a stride to multiply its position by, or an entry per position.
Term: TypeAlias = int | tuple[int, ...]


@dataclass(frozen=True)
class Index:
    """An integer that depends on the position in a view's result: an offset plus one term per
    axis, given as sorted (axis, term) pairs."""

    offset: int = 0
    terms: tuple[tuple[int, Term], ...] = ()

    @staticmethod
    def of(terms: Mapping[int, Term], offset: int = 0) -> Index:
        """Drops empty terms, and turns a table with even steps into a stride."""
        kept = []
        for axis, term in sorted(terms.items()):
            if isinstance(term, tuple) and len(steps := set(np.diff(term).tolist())) <= 1:
                offset, term = offset + term[0], steps.pop() if steps else 0
            if term:
                kept.append((axis, term))
        return Index(offset, tuple(kept))

    @staticmethod
    def combine(parts: Sequence[tuple[int, Index]], shape: Shape, offset: int = 0) -> Index:
        """The sum of `factor * index` over `parts`, for a result of `shape`."""
        terms: dict[int, Term] = {}
        for factor, index in parts:
            offset += factor * index.offset
            for axis, term in index.terms:
                before = terms.get(axis, 0)
                if isinstance(term, int) and isinstance(before, int):
                    terms[axis] = before + factor * term
                else:
                    table = tabulate(before, shape[axis]) + factor * tabulate(term, shape[axis])
                    terms[axis] = tuple(table.tolist())
        return Index.of(terms, offset)

    @property
    def is_affine(self) -> bool:
        return all(isinstance(term, int) for _, term in self.terms)

    def bounds(self, shape: Sequence[int]) -> tuple[int, int]:
        """The lowest and the highest value."""
        reach = [
            (0, term * (shape[axis] - 1)) if isinstance(term, int) else term
            for axis, term in self.terms
        ]
        return self.offset + sum(map(min, reach)), self.offset + sum(map(max, reach))

    def evaluate(self, shape: Sequence[int]) -> Array:
        """Every value, in an array that broadcasts to `shape`."""
        values: Array = np.full([1] * len(shape), self.offset, np.int64)
        for axis, term in self.terms:
            along = [-1 if other == axis else 1 for other in range(len(shape))]
            values = values + tabulate(term, shape[axis]).reshape(along)
        return values


def tabulate(term: Term, size: int) -> Array:
    return np.arange(size) * term if isinstance(term, int) else np.array(term, np.int64)


@dataclass(frozen=True)
class Guard:
    """Holds where `0 <= index < limit`."""

    index: Index
    limit: int

    def can_fail(self, shape: Sequence[int]) -> bool:
        low, high = self.index.bounds(shape)
        return low < 0 or high >= self.limit


@dataclass(frozen=True)
class View(Unary):
    """`result[position] = input[coordinates(position)]`, or `fill` where a guard fails.

    Slices, padding, broadcasts, sliding windows and gathers at constant indices are all views.
    """

    source: Shape
    result: Shape
    coordinates: tuple[Index, ...]
    guards: tuple[Guard, ...] = ()
    fill: Scalar = 0

    @staticmethod
    def of(
        source: Sequence[int], result: Sequence[int], coordinates: Sequence[Index], fill: Scalar = 0
    ) -> View:
        """The view that gives `fill` wherever a coordinate leaves the source."""
        guards = (Guard(index, limit) for index, limit in zip(coordinates, source))
        needed = tuple(guard for guard in guards if guard.can_fail(result))
        return View(Shape(source), Shape(result), tuple(coordinates), needed, fill)

    @staticmethod
    def permutation(source: Sequence[int], order: Sequence[int]) -> View:
        coordinates = [Index.of({order.index(axis): 1}) for axis in range(len(source))]
        return View.of(source, [source[axis] for axis in order], coordinates)

    @property
    def shape(self) -> Shape:
        return self.result

    @property
    def address(self) -> Index:
        """The row-major position in the source."""
        return Index.combine(list(zip(self.source.strides, self.coordinates)), self.result)

    @property
    def is_window(self) -> bool:
        """Whether two axes of the result slide along one axis of the source."""
        return any(
            sum(self.result[axis] > 1 for axis, _ in index.terms) > 1 for index in self.coordinates
        )

    @property
    def keeps_order(self) -> bool:
        """Whether each axis of the result runs forwards along the same axis of the source."""
        terms = [term for index in self.coordinates for term in index.terms]
        forwards = all(isinstance(step, int) and step > 0 for _, step in terms)
        return forwards and [axis for axis, _ in terms] == list(range(len(self.result)))

    @property
    def permuted_axes(self) -> list[int] | None:
        """The source's axes in the result's order, if the view is a transpose."""
        drivers = [index.terms[0][0] for index in self.coordinates if index.terms]
        if sorted(drivers) != list(range(len(self.source))):
            return None
        order = [drivers.index(axis) for axis in range(len(drivers))]
        return order if self == View.permutation(self.source, order) else None

    def reordered(self, source_axes: Sequence[int], result_axes: Sequence[int]) -> View:
        """The same view between transposed tensors. An axis that is left out must have size 1."""

        def moved(index: Index) -> Index:
            terms = dict(index.terms)
            dropped = [
                t[0] for a, t in index.terms if a not in result_axes and isinstance(t, tuple)
            ]
            kept = {place: terms.get(axis, 0) for place, axis in enumerate(result_axes)}
            return Index.of(kept, index.offset + sum(dropped))

        return View(
            Shape(self.source[axis] for axis in source_axes),
            Shape(self.result[axis] for axis in result_axes),
            tuple(moved(self.coordinates[axis]) for axis in source_axes),
            tuple(Guard(moved(guard.index), guard.limit) for guard in self.guards),
            self.fill if self.guards else 0,
        )

    def evaluate(self, *inputs: Array) -> Array:
        addresses = np.broadcast_to(self.address.evaluate(self.result), self.result)
        values = np.asarray(inputs[0].reshape(-1).take(addresses, mode="clip"))
        for guard in self.guards:
            index = guard.index.evaluate(self.result)
            inside = (index >= 0) & (index < guard.limit)
            values = np.where(inside, values, np.asarray(self.fill, values.dtype))
        return values
