"""The leaves of decision trees in fixed point, and the scores that they add up to.

Integer sums are exact in any order, and take a small part of the logic of float ones.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend.classical.tree_structure import Branches, Keys, arranged, without_copies
from onnx_fpga.frontend.values import limits
from onnx_fpga.frontend.values.builder import current, require
from onnx_fpga.frontend.values.value import Value, apply, emit, equal, where
from onnx_fpga.ir.forest import AGGREGATES, Aggregate, Forest, Leaves, Trees
from onnx_fpga.ir.graph import Tensor
from onnx_fpga.ir.types import FLOAT32, INT32, INT64, Array, DType, holds

# Sums, with their base values, keep clear of the ends of int64.
_SUM_BITS = 60
_FLOAT32_FRACTION_BITS = 23


@dataclass(frozen=True)
class Weights:
    """What `count` leaves give, as entries: a leaf, a target and a float64 value."""

    count: int
    leaves: Array
    targets: Array
    values: Array


@dataclass(frozen=True)
class Scores:
    """The numbers `codes * 2 ** exponent`, as [rows, targets]."""

    codes: Value
    exponent: int

    def floats(self, dtype: DType) -> Value:
        rounded = self.codes.cast(dtype)
        if dtype != FLOAT32:
            return rounded * 2.0**self.exponent
        # Adding to the exponent's field needs no multiplier.
        bits = apply("bitcast", rounded, dtype=INT32) + (self.exponent << _FLOAT32_FRACTION_BITS)
        return apply("bitcast", where(equal(self.codes, 0), 0, bits), dtype=FLOAT32)

    def above(self, bound: float) -> Value:
        highest = math.floor(Fraction(bound) / Fraction(2) ** self.exponent)
        low, high = self.codes.tensor.span
        if not holds(self.codes.dtype, (highest, highest)):
            highest = min(max(highest, int(low)), int(high))
        return self.codes > highest


@dataclass(frozen=True, eq=False)
class LoneTree:
    """A forest of one tree, on one sample. `results` has the primitive's result for each leaf."""

    features: Tensor
    branches: Branches
    results: Array


def forest_scores(
    x: Value,
    branches: Branches,
    weights: Weights,
    bases: Array,
    aggregate: Aggregate,
    precision: DType,
) -> Scores:
    """`bases` has a value for each target, which is added last. `precision` is the float type
    whose accuracy the sums must keep."""
    require(x.rank in (1, 2), f"it takes [samples, features], not {x.shape}")
    keys = Keys.of(x.reshape(-1, x.shape[-1]), branches.thresholds)
    (rows, features), targets = keys.values.shape, len(bases)
    limits.check(features, limits.TREE_FEATURES, "the number of its features")
    require(len(branches.roots), "it has no trees")
    _require_within(branches.features, features, "feature")
    _require_within(weights.targets, targets, "target or class")
    weights = _merged(weights, targets, aggregate)
    trees, tests = arranged(branches, keys, np.arange(weights.count))
    exponent = _exponent(trees, weights, bases, precision)
    codes, offsets = (
        np.rint(np.ldexp(v, -exponent)).astype(INT64) for v in (weights.values, bases)
    )
    # A forest whose leaves are votes of one size then only counts them.
    unit = int(np.gcd.reduce(codes)) or 1
    leaves, numbers = _table(replace(weights, values=codes // unit), targets, aggregate)
    renumbered = np.concatenate([np.arange(trees.branches), trees.branches + numbers])
    trees = replace(trees, roots=renumbered[trees.roots], children=renumbered[trees.children])
    trees, tests = without_copies(trees, tests)
    totals = emit(Forest(rows, features, targets, aggregate, trees, tests, leaves), keys.values)
    if rows == len(branches.roots) == 1:
        results = np.full((weights.count, targets), leaves.neutral, totals.dtype)
        columns = np.arange(targets) if leaves.targets is None else leaves.targets[numbers, None]
        results[np.arange(weights.count)[:, None], columns] = leaves.values[numbers]
        current().lone_trees[totals.tensor] = LoneTree(x.tensor, branches, results)
    if leaves.neutral:
        totals = where(equal(totals, leaves.neutral), 0, totals)
    reach = max(*map(abs, map(int, totals.tensor.span)), 1) * unit + int(abs(offsets).max())
    totals = totals.cast(INT32 if holds(INT32, (-reach, reach)) else INT64)
    totals = totals * unit if unit > 1 else totals
    return Scores(totals + offsets if offsets.any() else totals, exponent)


def _require_within(numbers: Array, count: int, what: str) -> None:
    outside = numbers[(numbers < 0) | (numbers >= count)]
    require(not len(outside), f"it uses {what} {outside[:1].tolist()}, and there are {count}")


def _merged(weights: Weights, targets: int, aggregate: Aggregate) -> Weights:
    """With one entry at most for each leaf and target, and none that changes nothing."""
    places = weights.leaves * targets + weights.targets
    order = np.argsort(places, kind="stable")
    places, starts = np.unique(places[order], return_index=True)
    values = AGGREGATES[aggregate].reduceat(weights.values[order], starts)
    kept = (values != 0) | (aggregate != "add")
    return Weights(weights.count, places[kept] // targets, places[kept] % targets, values[kept])


def _exponent(trees: Trees, weights: Weights, bases: Array, precision: DType) -> int:
    """The power of two of the last bit.

    A result has a term from each tree, and each term is rounded by at most half of that bit. So
    with the last bit of the mean of the trees' smallest terms, all those errors together are no
    more than one float rounding of the sum of the terms' sizes.
    """
    sizes, kind = abs(weights.values), np.finfo(precision)
    least, most = np.full(weights.count, np.inf), np.zeros(weights.count)
    np.minimum.at(least, weights.leaves, np.where(sizes > 0, sizes, np.inf))
    with np.errstate(invalid="ignore"):
        np.maximum.at(most, weights.leaves, sizes)
        reach = trees.over_leaves(np.maximum, most).sum() + abs(bases).max()
    if not max(reach, most.max(initial=0)) <= kind.max:
        raise UnsupportedError(f"its leaves and base values must have a finite sum in {precision}")
    smallest = trees.over_leaves(np.minimum, least)
    smallest = smallest[np.isfinite(smallest)]
    # A target that no leaf gives to is its base value, so that keeps all its digits.
    alone = np.delete(bases, weights.targets)
    typical = min([smallest.mean() if len(smallest) else 1, *abs(alone[alone != 0])])
    wanted = math.frexp(typical)[1] - 1 - kind.nmant
    exponent = max(wanted, math.frexp(max(reach, most.max(initial=0)))[1] - _SUM_BITS, kind.minexp)
    # Whole numbers, and others with few digits, need fewer bits.
    codes = np.rint(np.ldexp(np.concatenate([weights.values, bases]), -exponent)).astype(INT64)
    ones = int(np.bitwise_or.reduce(codes)) or 1
    return int(exponent + (ones & -ones).bit_length() - 1)


def _table(weights: Weights, targets: int, aggregate: Aggregate) -> tuple[Leaves, Array]:
    """The leaves that differ, in the order in which they first come, and the row of every leaf."""
    codes = weights.values
    ends = {"add": 0, "min": codes.max(initial=0) + 1, "max": codes.min(initial=0) - 1}
    neutral = int(ends[aggregate])
    is_sparse = len(np.unique(weights.leaves)) == len(codes)
    limits.check_constant([weights.count, 2 if is_sparse else targets])
    rows = np.full((weights.count + 1, 2 if is_sparse else targets), neutral, INT64)
    if is_sparse:
        rows[:, 1] = 0
        rows[weights.leaves] = np.column_stack([codes, weights.targets])
    else:
        rows[weights.leaves, weights.targets] = codes
    texts = rows[:-1].view(f"V{rows[0].nbytes}").ravel()
    _, firsts, kinds = np.unique(texts, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    kept = rows[[*firsts[order], -1]]
    table = Leaves(kept[:, :1], kept[:, 1], neutral) if is_sparse else Leaves(kept, None, neutral)
    return table, np.argsort(order)[kinds]
