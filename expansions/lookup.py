"""Lookup: reads rows of a table at run-time indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.costs import SAFE_DISTANCE
from onnx_fpga.hardware.counters import Nest, cycle
from onnx_fpga.hardware.engine import Engine, Ports
from onnx_fpga.hardware.space import tiles
from onnx_fpga.hardware.syntax import linear
from onnx_fpga.hardware.table import Phase, TableEngine, row_address
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.stream import Walk


@dataclass(frozen=True, eq=False)
class Lookup(TableEngine):
    """A constant table is a ROM. A run-time table is loaded into RAM first, batch by batch."""

    op: ops.Lookup

    @classmethod
    def candidates(cls, node: Node) -> Iterator[Engine]:
        if isinstance(op := node.op, ops.Lookup) and node.in_dram is None:
            yield from (cls(node, op, lanes) for (lanes,) in tiles(op.table[2:]))

    @property
    def _loading(self) -> Phase | None:
        batch, entries, width = self.op.table
        is_constant = self.node.inputs[0].value is not None
        return None if is_constant else Phase((batch, entries, width), self.lanes, 0)

    @property
    def _reading(self) -> Phase:
        batch, _, width = self.op.table
        start = self._loading.end + SAFE_DISTANCE if self._loading else 0
        return Phase((batch, self.op.count, width), self.lanes, start)

    @property
    def _period(self) -> int:
        return self._reading.end + (SAFE_DISTANCE if self._loading else 0)

    @property
    def inputs(self) -> Sequence[Walk | None]:
        table = self._loading.walk(self._period) if self._loading else None
        return [table, self._reading.walk(self._period, with_width=False)]

    @property
    def output(self) -> Walk:
        return self._reading.walk(self._period)

    def expand(self, kernel: KernelBuilder, ports: Ports) -> None:
        (batch, entries, _), folds = self.op.table, self._reading.folds
        word, values = kernel.word(self.node.output.dtype, self.lanes), self.node.inputs[0].value
        depth, tick = entries * folds, cycle(kernel, "tick", self._period)
        if values is not None:
            table = kernel.rom("table", word, batch * depth, lambda: values.reshape(-1, self.lanes))
        else:
            table = kernel.memory("table", word, depth)
            with kernel.when(f"{tick} < {depth}"):
                kernel.line(f"{table}[{tick}] = {ports.reads[0]()};")
        with self._reading.running(kernel, tick):
            nest = Nest(kernel, "fold", [batch, self.op.count, folds])
            base = "0" if values is None else nest.track("base", [depth, 0, 0])
            address = row_address(kernel, ports.reads[1](), entries, folds, nest.positions[2])
            ports.write(kernel.let(word, "y", f"{table}[{linear((1, base), (1, address))}]"))
            nest.advance()
