"""Decision trees as ONNX gives them, made ready for the Forest primitive: their branches in
levels, and their tests on integers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from enum import IntEnum
from itertools import pairwise

import numpy as np

from onnx_fpga.errors import ModelError
from onnx_fpga.frontend.algebra.integers import per_tensor
from onnx_fpga.frontend.values import limits
from onnx_fpga.frontend.values.value import Value, apply, where
from onnx_fpga.ir.forest import Tests, Trees
from onnx_fpga.ir.types import (
    BOOL,
    EXACT_BITS,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    Array,
    extremes,
    working_type,
)

# Up to here, a float32 holds every integer.
_FURTHEST = 2**EXACT_BITS


class Mode(IntEnum):
    """The tests of a branch, with the numbers that `TreeEnsemble` gives them."""

    LEQ = 0
    LT = 1
    GTE = 2
    GT = 3
    EQ = 4
    NEQ = 5
    MEMBER = 6


@dataclass(frozen=True)
class Branches:
    """`children` is [branches, 2]: where a true and a false test lead. It and `roots` name a
    branch by its position, and leaf n by `~n`."""

    roots: Array
    children: Array
    features: Array
    modes: Array
    thresholds: Array
    missing_is_true: Array

    @staticmethod
    def joined(parts: Sequence[Branches], leaves: Sequence[int]) -> Branches:
        """Those of several forests, which have these numbers of leaves."""
        moved, branch, leaf = [], 0, 0
        for part, count in zip(parts, leaves):
            roots, children = (
                x + np.where(x < 0, -leaf, branch) for x in (part.roots, part.children)
            )
            moved.append(astuple(replace(part, roots=roots, children=children)))
            branch, leaf = branch + len(part.modes), leaf + count
        return Branches(*map(np.concatenate, zip(*moved)))

    def with_sets_searched(self, sets: Mapping[int, Array]) -> Branches:
        """Each test for membership, by its branch, becomes a binary search among the members."""
        columns = self.children, self.features, self.modes, self.thresholds, self.missing_is_true
        children, features, modes, thresholds, missing = (column.tolist() for column in columns)

        def search(branch: int, members: Array, ends: list[int]) -> None:
            if len(members) < 2:
                modes[branch], children[branch] = Mode.EQ, ends
                thresholds[branch] = members[0] if len(members) else np.nan
                return
            halves, added = np.array_split(members, 2), [len(modes), len(modes) + 1]
            modes[branch], thresholds[branch], children[branch] = Mode.LEQ, halves[0][-1], added
            for column in children, features, modes, thresholds, missing:
                column += [column[branch]] * 2
            for child, half in zip(added, halves):
                search(child, half, ends)

        for branch, members in sets.items():
            search(branch, np.unique(members), children[branch])
        return Branches(
            self.roots, *map(np.array, (children, features, modes, thresholds, missing))
        )


@dataclass(frozen=True)
class Keys:
    """Integers that are in the order of the features, since they are far cheaper to compare.

    `at_most` gives, for float64 numbers, the highest key whose feature is no greater. If there is
    none, it gives `never`, which is below every key. NaN has the key `missing`, above all others.
    """

    values: Value
    at_most: Callable[[Array], Array]
    never: int
    missing: int | None = None

    @staticmethod
    def of(x: Value, thresholds: Array) -> Keys:
        if scaled := per_tensor(x):
            low, high = map(int, scaled.codes.tensor.span)
            if scaled.codes.dtype.itemsize <= 2:
                every = scaled.with_codes(Value.of(np.arange(low, high + 1), scaled.codes.dtype))
                levels = every.require_constant("scale").astype(FLOAT64)
                return Keys(
                    scaled.codes.cast(INT32),
                    lambda numbers: low - 1 + np.searchsorted(levels, numbers, "right"),
                    low - 1,
                )
        if x.dtype.kind == "f":
            return _float_keys(x.cast(working_type(x.dtype)))
        # onnxruntime rounds an integer to float32 first, which matters only where both are large.
        sizes = np.abs(thresholds[np.isfinite(thresholds)]), np.abs(np.array(x.tensor.span, float))
        is_exact = any(np.all(own < _FURTHEST - 1) for own in sizes)
        return _whole_keys(x) if is_exact else _float_keys(x.cast(FLOAT32))


def _whole_keys(x: Value) -> Keys:
    """Features that lie beyond every threshold saturate."""
    low, high = map(int, x.tensor.span)
    if low < -_FURTHEST:
        x, low = apply("max", x, -_FURTHEST), -_FURTHEST
    if high >= _FURTHEST:
        x, high = apply("min", x, _FURTHEST - 1), _FURTHEST - 1
    return Keys(x.cast(INT32), lambda at: np.floor(at).clip(low - 1, high).astype(INT64), low - 1)


def _float_keys(x: Value) -> Keys:
    dtype = INT32 if x.dtype == FLOAT32 else INT64
    top, infinity = int(extremes(dtype)[1]), np.array(np.inf, x.dtype).view(dtype).item()

    def keys(floats: Value) -> Value:
        """A float's bits are a sign and a size, so both zeros have the key 0."""
        bits = apply("bitcast", floats, dtype=dtype)
        size = bits & top
        return where(size > infinity, top, where(bits < 0, -size, size))

    def at_most(numbers: Array) -> Array:
        nearest = Value.of(numbers, x.dtype)
        is_above = nearest.require_constant("thresholds") > numbers
        return np.asarray(keys(nearest).require_constant("thresholds") - is_above, INT64)

    return Keys(keys(x), at_most, -infinity - 1, top)


def arranged(branches: Branches, keys: Keys, leaf_numbers: Array) -> tuple[Trees, Tests]:
    """`leaf_numbers` gives each leaf's row in the forest's table of leaves."""
    levels = _levels(branches)
    order = np.concatenate([np.zeros(0, INT64), *levels])
    # Counted from its end, this array numbers the leaves, just as `~n` names them.
    numbers = np.concatenate(
        [np.zeros(len(branches.modes), INT64), leaf_numbers[::-1] + len(order)]
    )
    numbers[order] = np.arange(len(order))
    modes, children = branches.modes[order], numbers[branches.children[order]]
    is_nan = np.isnan(branches.thresholds[order])
    thresholds = np.where(is_nan, 0, branches.thresholds[order])
    at_most = keys.at_most(thresholds)
    below = keys.at_most(np.nextafter(thresholds, -np.inf))
    below = np.where(thresholds == -np.inf, keys.never, below)
    is_equality = np.isin(modes, [Mode.EQ, Mode.NEQ])
    # GT, GTE and NEQ are the opposites of LEQ, LT and EQ, apart from what NaN does.
    is_opposite = np.where(is_nan, modes == Mode.NEQ, np.isin(modes, [Mode.GT, Mode.GTE, Mode.NEQ]))
    bounds = np.where(np.isin(modes, [Mode.LT, Mode.GTE]), below, at_most)
    bounds = np.where(is_nan | (is_equality & (below == at_most)), keys.never, bounds)
    missing_is_true = branches.missing_is_true[order].astype(BOOL) | (modes == Mode.NEQ)
    takes_missing = (missing_is_true ^ is_opposite) & (keys.missing is not None)
    children = np.where(is_opposite[:, None], children[:, ::-1], children)
    ends = tuple(np.cumsum(list(map(len, levels))).tolist())
    tests = Tests(branches.features[order], bounds, is_equality, takes_missing, keys.missing or 0)
    return Trees(numbers[branches.roots], children, ends), tests


def without_copies(trees: Trees, tests: Tests) -> tuple[Trees, Tests]:
    """Subtrees that are alike become one. XGBoost tests a set of categories by a chain of
    equalities, and writes the subtree for its members out again after each."""
    count = trees.branches
    columns = tests.features, tests.thresholds, tests.is_equality, tests.takes_missing
    stands_for = np.arange(max(count, trees.children.max(initial=0) + 1, trees.roots.max() + 1))
    deepest: dict[tuple[int, ...], int] = {}
    for end, start in pairwise([*trees.level_ends[::-1], 0]):
        rows = np.column_stack(
            [*(x[start:end] for x in columns), stands_for[trees.children[start:end]]]
        )
        keys = enumerate(map(tuple, rows.tolist()), start)
        stands_for[start:end] = [deepest.setdefault(key, branch) for branch, key in keys]
    is_kept = stands_for == np.arange(len(stands_for))
    numbers, kept = (np.cumsum(is_kept) - 1)[stands_for], np.flatnonzero(is_kept[:count])
    ends = tuple(sorted({*np.searchsorted(kept, trees.level_ends).tolist()} - {0}))
    fewer = Trees(numbers[trees.roots], numbers[trees.children[kept]], ends)
    features, thresholds, is_equality, takes_missing = (column[kept] for column in columns)
    return fewer, Tests(features, thresholds, is_equality, takes_missing, tests.missing)


def _levels(branches: Branches) -> list[Array]:
    """The branches that the roots lead to, each in the level after that of its last parent."""
    count = len(branches.modes)
    limits.check(count, limits.TREE_BRANCHES, "the number of branches in its trees")

    def below(level: Array) -> Array:
        children = branches.children[level].ravel()
        return np.asarray(children[children >= 0])

    is_reached, found = np.zeros(count, BOOL), branches.roots[branches.roots >= 0]
    while len(found := np.unique(found[~is_reached[found]])):
        is_reached[found] = True
        found = below(found)
    parents = np.bincount(below(np.flatnonzero(is_reached)), minlength=count)
    levels, level = [], np.flatnonzero(is_reached & (parents == 0))
    while len(level):
        levels.append(level)
        limits.check(len(levels), limits.TREE_DEPTH, "the depth of a tree")
        children, uses = np.unique(below(level), return_counts=True)
        parents[children] -= uses
        level = children[parents[children] == 0]
    if parents.any():
        raise ModelError("a branch of a tree leads back to itself; export the model again")
    return levels
