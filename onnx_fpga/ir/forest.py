"""Forest: the primitive for decision trees, on integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from onnx_fpga.ir.op import Op
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import INT32, INT64, Array, DType, holds

Aggregate: TypeAlias = Literal["add", "min", "max"]
AGGREGATES: dict[Aggregate, np.ufunc] = {"add": np.add, "min": np.minimum, "max": np.maximum}


@dataclass(frozen=True, eq=False, repr=False)
class Trees:
    """How branches are joined. Trees may share any part.

    `children` is [branches, 2]. Branches are numbered level by level, and each level ends at one
    of `level_ends`. The leaves have the numbers after them. A child lies in any later level.
    """

    roots: Array
    children: Array
    level_ends: tuple[int, ...]

    @property
    def branches(self) -> int:
        return len(self.children)

    def over_leaves(self, combine: np.ufunc, leaves: Array, step: int = 0) -> Array:
        """For each tree, the minimum or the maximum of a figure that every leaf has. Each branch
        on the way adds `step` to it."""
        figures = np.concatenate([np.zeros(self.branches, leaves.dtype), leaves])
        for start, end in reversed(list(zip((0, *self.level_ends), self.level_ends))):
            figures[start:end] = combine(*figures[self.children[start:end].T]) + step
        return np.asarray(figures[self.roots])

    def reached(self, roots: Array) -> list[Array]:
        """The branches of some trees for each level, rising, and then their leaves."""
        pending, levels = np.unique(roots), []
        for end in self.level_ends:
            here, later = np.split(pending, [np.searchsorted(pending, end)])
            if len(here):
                levels.append(here)
                pending = np.union1d(later, self.children[here])
        return [*levels, pending]


@dataclass(frozen=True, eq=False, repr=False)
class Tests:
    """What each branch asks. It goes to its first child if its feature is at most its threshold
    or, where it `is_equality`, equal to that. Where it `takes_missing`, it also does so if the
    feature is `missing`, which is above every threshold."""

    features: Array
    thresholds: Array
    is_equality: Array
    takes_missing: Array
    missing: int


@dataclass(frozen=True, eq=False, repr=False)
class Leaves:
    """`values` has a row for each leaf, with a column for each target. If there are `targets`, it
    has one column, which goes to the leaf's own target. What a leaf does not give is `neutral`,
    and the last leaf gives nothing at all."""

    values: Array
    targets: Array | None
    neutral: int


@dataclass(frozen=True, eq=False, repr=False)
class Forest(Op):
    """Takes each row of [rows, features] integers down every tree, and combines the leaves that
    it reaches into [rows, targets]."""

    rows: int
    features: int
    targets: int
    aggregate: Aggregate
    trees: Trees
    tests: Tests
    leaves: Leaves

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        return (Shape((self.rows, self.features)),)

    @property
    def shape(self) -> Shape:
        return Shape((self.rows, self.targets))

    @cached_property
    def depths(self) -> Array:
        """For each tree, the branches on its longest path."""
        return self.trees.over_leaves(np.maximum, np.zeros(len(self.leaves.values), INT64), 1)

    @property
    def comparisons(self) -> int:
        return self.rows * int(self.depths.sum())

    @cached_property
    def tree_targets(self) -> Array:
        """For each tree, the one target that its leaves give to, or else -1."""
        if (targets := self.leaves.targets) is None:
            return np.full(len(self.trees.roots), -1)
        gives = self.leaves.values[:, 0] != self.leaves.neutral
        lowest = self.trees.over_leaves(np.minimum, np.where(gives, targets, self.targets))
        highest = self.trees.over_leaves(np.maximum, np.where(gives, targets, -1))
        return np.where(lowest == highest, lowest, -1)

    @cached_property
    def span(self) -> tuple[int, int]:
        """Bounds on a target's result over any of the trees."""
        values = self.leaves.values
        if self.aggregate != "add":
            return int(values.min()), int(values.max())

        def furthest(figures: Array) -> int:
            # The first total is that of the trees which may give to any target.
            totals = np.zeros(1 + self.targets, INT64)
            each = self.trees.over_leaves(np.maximum, figures.max(axis=1).clip(0))
            np.add.at(totals, 1 + self.tree_targets, each)
            return int(totals[0] + totals[1:].max())

        return -furthest(-values), furthest(values)

    def result_type(self, inputs: Sequence[DType]) -> DType:
        if inputs[0] not in (INT32, INT64):
            raise TypeError(f"its features are {inputs[0]}, not int32 or int64")
        return INT32 if holds(INT32, self.span) else INT64

    def evaluate(self, *inputs: Array) -> Array:
        (x,), trees, tests = inputs, self.trees, self.tests
        places = np.tile(trees.roots, (self.rows, 1))
        while len((waiting := np.nonzero(places < trees.branches))[0]):
            at = places[waiting]
            value, threshold = x[waiting[0], tests.features[at]], tests.thresholds[at]
            passes = np.where(tests.is_equality[at], value == threshold, value <= threshold)
            passes |= tests.takes_missing[at] & (value == tests.missing)
            places[waiting] = trees.children[at, 1 - passes]
        leaves, given = places - trees.branches, self.leaves.targets
        columns = np.arange(self.targets) if given is None else given[leaves][..., None]
        totals = np.full(self.shape, self.leaves.neutral, self.result_type([x.dtype]))
        rows, values = np.arange(self.rows)[:, None, None], self.leaves.values[leaves]
        AGGREGATES[self.aggregate].at(
            totals, (rows, np.broadcast_to(columns, values.shape)), values
        )
        return totals
