"""Concat: takes words from each input in turn."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine, TiledEngine
from onnx_fpga.hardware.blocks.feeds import element_type
from onnx_fpga.hardware.blocks.space import MAX_LANES, Space
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import ceil_div, divisors
from onnx_fpga.ir.stream import Walk
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import within
from onnx_fpga.kernel.scalars import Constant
from onnx_fpga.kernel.state import Put, hold
from onnx_fpga.kernel.words import Word, filled, join


@dataclass(frozen=True, eq=False)
class Concat(TiledEngine):
    """`sizes` holds the elements that each input adds to a row of the result.

    Where the lanes do not divide them, an input's rows are padded, and a word of the result is
    spliced from the latest words of the inputs that meet in it.
    """

    sizes: tuple[int, ...]

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if isinstance(op := node.op, ops.Concat):
            sizes = tuple(width * op.inner for width in op.widths)
            for lanes in sorted({*divisors(sum(sizes)), *divisors(max(sizes))}):
                if lanes <= MAX_LANES:
                    yield cls(target, node, Space((op.outer, sum(sizes)), (1, lanes)), sizes)

    @cached_property
    def family(self) -> int | None:
        """Splicing costs gearboxes, so such engines must not crowd out those that need none."""
        if math.gcd(*self.sizes) % self.width == 0:
            return None
        return 1 if sum(self.sizes) % self.width else 2

    @cached_property
    def _pieces(self) -> list[_Piece]:
        starts = accumulate(self.sizes, initial=0)
        return [_Piece(start, size, self.width) for start, size in zip(starts, self.sizes)]

    @cached_property
    def walks(self) -> Sequence[Walk]:
        rows, row_words = self.space.counts
        return [
            Space((rows, p.size), (1, min(p.size, p.lanes)), idle=row_words - p.words)
            .walk()
            .at(p.first)
            for p in self._pieces
        ]

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        column, kind = kernel.cycle("column", self.space.counts[1]), element_type(self.node.output)
        puts: list[Put] = []
        spliced: dict[tuple[int, int], list[Word]] = defaultdict(list)
        for position, piece in enumerate(self._pieces):
            with kernel.when(within(column, piece.first, piece.first + piece.words)):
                word = ports.read(position).to(kind)
                if piece.start % self.width == 0 == piece.size % self.width:
                    puts.append(kernel.put(word))
                    continue
                if piece.start % self.width and piece.words > 1:
                    latest = hold("latest", kernel.shift_in(word), slots=2)
                else:
                    latest = hold("latest", kernel.put(word))
            for columns in piece.stretches:
                spliced[columns].append(piece.share(columns[0], latest))
        for columns, shares in spliced.items():
            if spare := self.width - sum(share.lanes for share in shares):
                shares.append(filled(Constant.of(0, kind.dtype), spare))
            with kernel.when(within(column, *columns)):
                puts.append(kernel.put(join("spliced", shares).to(kind)))
        ports.write(hold("joined", *puts))


class _Piece(NamedTuple):
    """One input's place in a row of the result, whose words have `lanes`."""

    start: int
    size: int
    lanes: int

    @property
    def first(self) -> int:
        """The column of the result in which it starts, and from which on its words are read."""
        return self.start // self.lanes

    @property
    def words(self) -> int:
        return ceil_div(self.size, self.lanes)

    @property
    def stretches(self) -> list[tuple[int, int]]:
        """Ranges of columns that are spliced alike. Only the first and the last may be shared."""
        last = (self.start + self.size - 1) // self.lanes
        return list(pairwise(sorted({self.first, self.first + 1, last, last + 1})))

    def share(self, column: int, latest: Word) -> Word:
        """Its elements of a column, out of the latest words that have been read by then."""
        begin = column * self.lanes - self.start
        low, high = max(begin, 0), min(begin + self.lanes, self.size)
        read = min(column - self.first + 1, self.words) * min(self.size, self.lanes)
        return latest.run(low - (read - latest.lanes), high - low)
