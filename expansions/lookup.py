"""Lookup: reads rows of a table at run-time indices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine
from onnx_fpga.expansions.table_engine import Phase, TableEngine
from onnx_fpga.hardware.blocks.buffer import Buffer, DramAccess
from onnx_fpga.hardware.blocks.feeds import element_type, nearest_row
from onnx_fpga.hardware.blocks.space import tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.stream import Walk
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.scalars import linear
from onnx_fpga.kernel.state import SAFE_DISTANCE, Ram, Rom
from onnx_fpga.kernel.types import WordType


@dataclass(frozen=True, eq=False)
class Lookup(TableEngine):
    """A constant table is a ROM, or a buffer in DRAM. A run-time table is loaded into RAM first,
    batch by batch."""

    op: ops.Lookup

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if isinstance(op := node.op, ops.Lookup):
            yield from (cls(target, node, op, lanes) for (lanes,) in tiles(op.table[2:]))

    @cached_property
    def dram(self) -> DramAccess | None:
        """Each row is a run, and so one burst."""
        (batch, entries, _), (table, _) = self.op.table, self.node.inputs
        if not self.node.in_dram:
            return None
        word, bits = WordType(element_type(table), self.lanes), self.target.board.dram_port_bits
        buffer = Buffer(word, self._reading.folds, batch * entries, bits, lambda: table.version(0))
        return buffer.access(self.iterations, ())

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

    @cached_property
    def walks(self) -> Sequence[Walk | None]:
        table = self._loading.walk(self._period) if self._loading else None
        return [table, self._reading.walk(self._period, with_width=False)]

    @cached_property
    def result_walk(self) -> Walk:
        return self._reading.walk(self._period)

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        (batch, entries, _), folds = self.op.table, self._reading.folds
        source, depth = self.node.inputs[0], entries * folds
        word, tick = WordType(element_type(source), self.lanes), kernel.cycle("tick", self._period)
        if self._loading:
            ram = Ram("table", word, depth)
            with self._loading.running(kernel, tick):
                kernel.store(ram, tick.narrowed(0, depth - 1), ports.read(0))
        with self._reading.running(kernel, tick):
            row = nearest_row(ports.read(1), entries)
            if self.dram and (buffer := self.dram.buffer):
                return ports.write(buffer.load(kernel, [(batch, entries), (self.op.count, 0)], row))
            nest = kernel.nest("fold", [batch, self.op.count, folds])
            terms = (folds, row), (1, nest.position(2))
            if (values := source.value) is None:
                ports.write(kernel.load(ram, linear(*terms)))
            else:
                rom = Rom("table", word, batch * depth, lambda: values)
                ports.write(rom[linear((1, nest.track("base", [depth, 0, 0])), *terms)])
