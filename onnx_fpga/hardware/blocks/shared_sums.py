"""Finds the additions that the columns of a constant matrix can share.

Each weight is written in signed binary digits, so a column is a sum of shifted inputs. The pair of
terms that occurs most often, at any shift and in any column, becomes one adder, whose result is a
new term. That repeats until no pair occurs twice. It is Hartley's common subexpression
elimination, limited so that no column gets deeper than a balanced tree of the longest.
"""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from onnx_fpga.ir.types import Array
from onnx_fpga.kernel.digits import digit_counts, signed_digits

# Pairs grow with the square of a column's terms, so inputs are taken in blocks of about this many.
_BLOCK_TERMS = 128


class Term(NamedTuple):
    """`sign * (value << shift)`. Values are numbered: first the inputs, and then the adders."""

    shift: int
    value: int
    sign: int


class Adder(NamedTuple):
    """`values[low] + sign * (values[high] << shift)`."""

    low: int
    high: int
    shift: int
    sign: int


@dataclass(frozen=True)
class SharedSums:
    """Each column is the sum of its terms."""

    adders: list[Adder]
    columns: list[list[Term]]


def share_sums(weights: Array) -> SharedSums:
    """`weights` is [inputs, columns]."""
    inputs, columns = weights.shape
    result = SharedSums([], [[] for _ in range(columns)])
    terms = digit_counts(weights).sum()
    blocks = min(max(round(terms / columns / _BLOCK_TERMS), 1), inputs)
    for rows in np.array_split(np.arange(inputs), blocks):
        block = _Block(weights, rows.tolist(), result.adders)
        block.share()
        for column, own in zip(result.columns, block.columns):
            column += sorted(own)
    return result


def _adder(a: Term, b: Term) -> Adder:
    low, high = (a, b) if a < b else (b, a)
    return Adder(low.value, high.value, high.shift - low.shift, low.sign * high.sign)


class _Block:
    """A column of terms at depths d fits a tree of D levels if the sum of 2**d is at most 2**D.
    `_room` is what each column has left of that, and `_leaves` is each value's 2**d. `_growth` is
    how many times larger than an input a value can be."""

    def __init__(self, weights: Array, rows: list[int], adders: list[Adder]) -> None:
        self._inputs, self._adders = len(weights), adders
        self.columns = [
            {
                Term(shift, row, sign)
                for row in rows
                for sign, shift in signed_digits(int(weights[row, column]))
            }
            for column in range(weights.shape[1])
        ]
        # For each value, its sign at each column and shift.
        self._uses: dict[int, dict[tuple[int, int], int]] = {row: {} for row in rows}
        for column, terms in enumerate(self.columns):
            for term in terms:
                self._uses[term.value][column, term.shift] = term.sign
        self._leaves = dict.fromkeys(rows, 1)
        self._growth = dict.fromkeys(rows, 1)
        most = 1 << (max(map(len, self.columns)) - 1).bit_length()
        self._room = [most - len(terms) for terms in self.columns]
        self._queue: list[tuple[tuple[int, int], Adder]] = []

    def share(self) -> None:
        pairs = (pair for terms in self.columns for pair in combinations(terms, 2))
        self._offer(Counter(_adder(*pair) for pair in pairs))
        # A pair only ever gets rarer, so it is counted again only when it comes to the front.
        while self._queue:
            rank, adder = heapq.heappop(self._queue)
            if len(found := self._find(adder)) < 2:
                continue
            if (now := self._rank(adder, len(found))) > rank:
                heapq.heappush(self._queue, (now, adder))
            else:
                self._offer(Counter(self._replace(adder, found)))

    def _offer(self, counts: Counter[Adder]) -> None:
        for adder, count in counts.items():
            if count > 1:
                heapq.heappush(self._queue, (self._rank(adder, count), adder))

    def _rank(self, adder: Adder, count: int) -> tuple[int, int]:
        """The most frequent comes first, and of those the one with the narrowest result."""
        return -count, self._growth[adder.low] + (self._growth[adder.high] << adder.shift)

    def _deepening(self, adder: Adder) -> int:
        return abs(self._leaves[adder.low] - self._leaves[adder.high])

    def _find(self, adder: Adder) -> list[tuple[int, Term, Term]]:
        """The column and the two terms of each place that can use an adder."""
        found, highs, deepening = [], self._uses[adder.high], self._deepening(adder)
        taken: set[tuple[int, Term]] = set()
        spent: Counter[int] = Counter()
        for (column, shift), sign in self._uses[adder.low].items():
            if highs.get((column, shift + adder.shift)) != sign * adder.sign:
                continue
            low = Term(shift, adder.low, sign)
            high = Term(shift + adder.shift, adder.high, sign * adder.sign)
            # Where a value is paired with itself, one term may be in two pairs.
            both = (column, low), (column, high)
            if spent[column] + deepening <= self._room[column] and taken.isdisjoint(both):
                spent[column] += deepening
                taken.update(both)
                found.append((column, low, high))
        return found

    def _replace(self, adder: Adder, found: list[tuple[int, Term, Term]]) -> Iterator[Adder]:
        """Gives the pairs that the new terms are in."""
        value, deepening = self._inputs + len(self._adders), self._deepening(adder)
        self._adders.append(adder)
        self._leaves[value] = 2 * max(self._leaves[adder.low], self._leaves[adder.high])
        self._growth[value] = self._growth[adder.low] + (self._growth[adder.high] << adder.shift)
        uses = self._uses[value] = {}
        for column, low, high in found:
            self.columns[column] -= {low, high}
            self._room[column] -= deepening
            del self._uses[low.value][column, low.shift], self._uses[high.value][column, high.shift]
        for column, low, _ in found:
            term = Term(low.shift, value, low.sign)
            yield from (_adder(term, other) for other in self.columns[column])
            self.columns[column].add(term)
            uses[column, low.shift] = low.sign
