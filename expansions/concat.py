"""Concat: takes words from each input in turn."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine, TiledEngine
from onnx_fpga.hardware.blocks.feeds import element_type
from onnx_fpga.hardware.blocks.space import MAX_LANES, Space
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import divisors
from onnx_fpga.ir.stream import Walk
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import within
from onnx_fpga.kernel.state import hold


@dataclass(frozen=True, eq=False)
class Concat(TiledEngine):
    """`runs` holds the words that each input adds to a row of the result."""

    runs: tuple[int, ...]

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if isinstance(op := node.op, ops.Concat):
            sizes = [width * op.inner for width in op.widths]
            for lanes in divisors(math.gcd(*sizes)):
                if lanes <= MAX_LANES:
                    space = Space((op.outer, sum(sizes)), (1, lanes))
                    yield cls(target, node, space, tuple(size // lanes for size in sizes))

    @property
    def _starts(self) -> list[int]:
        return list(accumulate(self.runs[:-1], initial=0))

    @cached_property
    def walks(self) -> Sequence[Walk]:
        rows, row_words = self.space.counts
        return [
            Space((rows, run * self.width), self.space.tile, idle=row_words - run).walk().at(start)
            for run, start in zip(self.runs, self._starts)
        ]

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        column, puts = kernel.cycle("column", sum(self.runs)), []
        kind = element_type(self.node.output)
        for position, (run, start) in enumerate(zip(self.runs, self._starts)):
            with kernel.when(within(column, start, start + run)):
                puts.append(kernel.put(ports.read(position).to(kind)))
        ports.write(hold("joined", *puts))
