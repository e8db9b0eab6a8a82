"""Comparators and TreeWalker: decision trees, all at once or folded.

Both split the trees into lanes. In each step a lane finds the leaf of one tree, a ROM gives that
leaf's values, and the lanes' values are combined.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeAlias

import numpy as np

from onnx_fpga.expansions.engine import Knobs
from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine
from onnx_fpga.hardware.blocks.accumulator import Accumulator
from onnx_fpga.hardware.blocks.space import Space, lane_counts
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.forest import Forest
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.stream import Walk
from onnx_fpga.ir.types import INT32, INT64, Array, narrowest_integer, span_bits
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.scalars import ZERO, Constant, Control, Scalar, exact, select
from onnx_fpga.kernel.state import Rom
from onnx_fpga.kernel.types import Type, WordType
from onnx_fpga.kernel.words import Word, join

# Takes the roots of a lane, and what `Trees.reached` gives for them. Gives the place, among the
# lane's leaves, of the one that this step's tree comes to.
_Finder: TypeAlias = Callable[[Array, list[Array]], Scalar]

# A level of a walker takes as much logic as 10 to 60 comparators with constants. Where trees have
# more branches than this for each level, comparators are not worth pricing.
_MOST_BRANCHES_A_LEVEL = 64
_MOST_COMPARATORS = 1 << 16


@dataclass(frozen=True, eq=False)
class _ForestEngine(NodeEngine):
    lanes: int

    @abstractmethod
    def _finder(self, x: Word, fold: Control) -> _Finder: ...

    @property
    def op(self) -> Forest:
        assert isinstance(self.node.op, Forest)
        return self.node.op

    @property
    def parallelism(self) -> Knobs:
        return {"lanes": self.lanes}

    @property
    def _folds(self) -> int:
        return -(-len(self.op.trees.roots) // self.lanes)

    @property
    def iterations(self) -> int:
        return self.op.rows * self._folds

    def _rows(self, width: int) -> Space:
        return Space((self.op.rows, self._folds, width), (1, 1, width))

    @cached_property
    def walks(self) -> Sequence[Walk | None]:
        return [self._rows(self.op.features).walk([0, 2])]

    @cached_property
    def result_walk(self) -> Walk:
        return self._rows(self.op.targets).walk([0, 2], at_last=[1])

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        op, fold = self.op, kernel.cycle("tree", self._folds)
        find, total = self._finder(ports.read(0), fold), Type(self.node.output.dtype, *op.span)
        terms: list[list[Scalar]] = [[] for _ in range(op.targets)]
        for roots in self._lane_roots():
            reached = op.trees.reached(roots)
            for target, value in self._values(reached[-1], find(roots, reached)):
                terms[target].append(value)
        nothing = _number(op.leaves.neutral)
        parts = [_combined(op.aggregate, own or [nothing]) for own in terms]
        word = join("votes", [_within(part, total) for part in parts])
        totals = Accumulator(op.aggregate, total, self._folds, 1, 1)
        with totals.finished(kernel, word, fold, ZERO) as results:
            ports.write(results)

    def _lane_roots(self) -> Array:
        """Trees of one target and one depth share a lane, which then has fewer sums and levels.
        The last lane is filled up with the leaf that gives nothing."""
        op = self.op
        roots = op.trees.roots[np.lexsort((op.depths, op.tree_targets))]
        nothing = op.trees.branches + len(op.leaves.values) - 1
        spare = self.lanes * self._folds - len(roots)
        return np.pad(roots, (0, spare), constant_values=nothing).reshape(self.lanes, -1)

    def _values(self, leaves: Array, place: Scalar) -> list[tuple[int, Scalar]]:
        """What a lane's leaf gives, for each target that any of its leaves gives to."""
        table, leaves = self.op.leaves, leaves - self.op.trees.branches
        values = table.values[leaves]
        gives = values != table.neutral
        if table.targets is None:
            targets = np.flatnonzero(gives.any(axis=0)).tolist()
            return list(zip(targets, _row("leaf", values[:, targets], place)))
        (value,), owners = _row("leaf", values, place), table.targets[leaves]
        targets = np.unique(owners[gives[:, 0]]).tolist()
        if len(targets) < 2:
            return [(target, value) for target in targets]
        (owner,) = _row("target", owners[:, None], place)
        return [(n, select(owner.equals(n), value, _number(table.neutral))) for n in targets]


class Comparators(_ForestEngine):
    """Every tree at once. Each different test is one comparison with a constant."""

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if isinstance(op := node.op, Forest):
            most = min(_MOST_BRANCHES_A_LEVEL * int(op.depths.sum()), _MOST_COMPARATORS)
            if op.trees.branches <= most:
                yield cls(target, node, len(op.trees.roots))

    @property
    def width(self) -> int:
        return self.op.trees.branches

    def _finder(self, x: Word, fold: Control) -> _Finder:
        tests, children = self.op.tests, self.op.trees.children
        columns = tests.features, tests.thresholds, tests.is_equality, tests.takes_missing
        feature, equals = cache(x.__getitem__), cache(lambda n, to: feature(n).equals(to))

        @cache
        def passes(n: int, threshold: int, is_equality: bool, takes_missing: bool) -> Scalar:
            if takes_missing:
                return passes(n, threshold, is_equality, False) | equals(n, tests.missing)
            return equals(n, threshold) if is_equality else feature(n) <= threshold

        def find(roots: Array, reached: list[Array]) -> Scalar:
            places: dict[int, Scalar] = {n: _number(at) for at, n in enumerate(reached[-1])}
            for level in reversed(reached[:-1]):
                rows = zip(*(column[level].tolist() for column in columns))
                for branch, test, pair in zip(level.tolist(), rows, children[level].tolist()):
                    first, second = (places[child] for child in pair)
                    same = first is second
                    places[branch] = first if same else select(passes(*test), first, second)
            return places[roots.item()]

        return find


class TreeWalker(_ForestEngine):
    """Each lane takes in a tree every step, and has a stage for each level: a ROM of its branches
    there, a choice among the features, and one comparator."""

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if isinstance(op := node.op, Forest):
            yield from (cls(target, node, n) for n in lane_counts(len(op.trees.roots), padded=True))

    @property
    def width(self) -> int:
        return self.lanes * len(self.op.trees.level_ends)

    @property
    def family(self) -> int:
        return 1

    def _finder(self, x: Word, fold: Control) -> _Finder:
        used = np.unique(self.op.tests.features)
        if 0 < len(used) < x.lanes:
            x = join("features", [x[n] for n in used.tolist()])

        def find(roots: Array, reached: list[Array]) -> Scalar:
            # A place counts the lane's branches and leaves from the start of the level in hand.
            ahead = np.concatenate(reached)
            starts = np.searchsorted(ahead, roots)
            is_count = np.array_equal(starts, np.arange(len(roots)))
            place = fold if is_count else _row("root", starts[:, None], fold)[0]
            for level in reached[:-1]:
                ahead = ahead[len(level) :]
                children = np.searchsorted(ahead, self.op.trees.children[level])
                place = self._level(x, used, level, children, place)
            return place

        return find

    def _level(self, x: Word, used: Array, level: Array, children: Array, place: Scalar) -> Scalar:
        """The next place. One that lies beyond this level only passes through."""
        tests, count = self.op.tests, len(level)
        is_here = place < count
        address = select(is_here, place, 0).narrowed(0, count - 1)
        features = np.searchsorted(used, tests.features[level])
        columns = features, tests.is_equality[level], tests.takes_missing[level], *children.T
        feature, is_equality, takes_missing, first, second = _fields("branch", columns, address)
        (threshold,) = _row("threshold", tests.thresholds[level, None], address)
        value = x.pick(feature, 1)[0]
        passes = select(is_equality, value.equals(threshold), value <= threshold)
        if tests.takes_missing[level].any():
            passes |= takes_missing.equals(1) & value.equals(tests.missing)
        child = select(passes, first, second)
        if isinstance(is_here, Constant):
            return child
        return select(is_here, child, (place - count).narrowed(0))


def _number(value: int) -> Constant:
    return Constant.of(value, Type.holding(value, value).dtype)


def _row(name: str, table: Array, address: Scalar) -> list[Scalar]:
    """A row of a table of integers, from one ROM. A column that holds one number needs none."""
    if isinstance(address, Constant):
        table = table[int(address.value), None]
    lows, highs = table.min(axis=0).tolist(), table.max(axis=0).tolist()
    row: list[Scalar] = list(map(_number, lows))
    if varying := [n for n in range(len(row)) if lows[n] < highs[n]]:
        span = min(lows[n] for n in varying), max(highs[n] for n in varying)
        word = WordType(Type(narrowest_integer(span), *span), len(varying))
        loaded = Rom(name, word, len(table), lambda: table[:, varying])[address]
        for lane, n in enumerate(varying):
            row[n] = loaded[lane].narrowed(lows[n], highs[n])
    return row


def _fields(name: str, columns: Sequence[Array], address: Scalar) -> list[Scalar]:
    """As `_row`, for columns that are not negative. They are packed, each at its own width."""
    spans = [(int(column.min()), int(column.max())) for column in columns]
    widths = [span_bits(span) * (span[0] < span[1]) for span in spans]
    shifts = np.cumsum([0, *widths]).tolist()
    packed = np.zeros(len(columns[0]), INT64)
    for column, shift, width in zip(columns, shifts, widths):
        packed |= (column.astype(INT64) << shift) * bool(width)
    (word,) = _row(name, packed[:, None], address)
    return [
        word.field(shift, width).narrowed(*span) if width else Constant.of(span[0], INT32)
        for span, shift, width in zip(spans, shifts, widths)
    ]


def _combined(aggregate: str, terms: list[Scalar]) -> Scalar:
    """A balanced tree that pairs terms of like width, so each adder is as narrow as it can be."""
    while len(terms) > 1:
        terms = sorted(terms, key=lambda term: term.type.bits)
        pairs = [exact(aggregate, *pair) for pair in zip(terms[::2], terms[1::2])]
        terms = pairs + terms[2 * len(pairs) :]
    return terms[0]


def _within(value: Scalar, total: Type) -> Scalar:
    own = value.type
    return value.to(Type(total.dtype, max(own.low, total.low), min(own.high, total.high)))
