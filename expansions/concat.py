"""Concat: takes words from each input in turn."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.counters import cycle
from onnx_fpga.hardware.engine import Engine, Ports
from onnx_fpga.hardware.space import MAX_LANES, Space
from onnx_fpga.hardware.tiled import TiledEngine
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import divisors
from onnx_fpga.ir.stream import Walk


@dataclass(frozen=True, eq=False)
class Concat(TiledEngine):
    """`runs` holds the words that each input adds to a row of the result."""

    runs: tuple[int, ...]

    @classmethod
    def candidates(cls, node: Node) -> Iterator[Engine]:
        if isinstance(op := node.op, ops.Concat):
            sizes = [width * op.inner for width in op.widths]
            for lanes in divisors(math.gcd(*sizes)):
                if lanes <= MAX_LANES:
                    space = Space((op.outer, sum(sizes)), (1, lanes))
                    yield cls(node, space, tuple(size // lanes for size in sizes))

    @property
    def _starts(self) -> list[int]:
        return list(accumulate(self.runs[:-1], initial=0))

    @property
    def inputs(self) -> Sequence[Walk]:
        rows, row_words = self.space.counts
        return [
            Space((rows, run * self.width), self.space.tile, idle=row_words - run).walk().at(start)
            for run, start in zip(self.runs, self._starts)
        ]

    @property
    def output(self) -> Walk:
        return self.space.walk()

    def expand(self, kernel: KernelBuilder, ports: Ports) -> None:
        column = cycle(kernel, "column", sum(self.runs))
        result = kernel.variable(kernel.word(self.node.output.dtype, self.width), "y", "{{0}}")
        for read, run, start in zip(ports.reads, self.runs, self._starts):
            with kernel.when(f"{column} >= {start} && {column} < {start + run}"):
                kernel.line(f"{result} = {read()};")
        ports.write(result)
