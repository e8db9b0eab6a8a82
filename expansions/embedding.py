"""Embedding: reads rows of a table in DRAM at run-time indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine, TiledEngine
from onnx_fpga.expansions.table_engine import nearest_row
from onnx_fpga.hardware.blocks.dram import DramAccess, Packing, Region, beat_for
from onnx_fpga.hardware.blocks.feeds import element_type
from onnx_fpga.hardware.blocks.space import Space
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.stream import Walk
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.scalars import linear
from onnx_fpga.kernel.types import WordType


@dataclass(frozen=True, eq=False)
class Embedding(TiledEngine):
    """Each row starts a beat, and is read in one burst."""

    op: ops.Lookup

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if isinstance(op := node.op, ops.Lookup) and node.in_dram is not None:
            beat = beat_for(node.output.dtype, 1, target.board.dram_port_bits)
            for lanes in (1 << n for n in range(beat.lanes.bit_length())):
                if op.table[2] % lanes == 0:
                    yield cls(target, node, Space(op.shape, (1, 1, lanes)), op)

    @cached_property
    def _packing(self) -> Packing:
        word = WordType(element_type(self.node.inputs[0]), self.width)
        return Packing(word, self.target.board.dram_port_bits)

    @cached_property
    def dram(self) -> DramAccess:
        (batch, entries, width), table = self.op.table, self.node.inputs[0].value
        assert table is not None
        packing = self._packing
        row_beats = ceil_div(width, packing.payload)
        region = Region(
            batch * entries * row_beats,
            lambda: packing.beats(table.reshape(-1, width)),
        )
        beats = batch * self.op.count * row_beats
        return DramAccess(packing.beat, packing.payload, beats, region, row_beats)

    @cached_property
    def walks(self) -> Sequence[Walk | None]:
        return [None, self.space.walk([0, 1])]

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        _, entries, width = self.op.table
        row_beats, parts = ceil_div(width, self.dram.payload), self.dram.payload // self.width
        nest, row = kernel.nest("fold", self.space.counts), nearest_row(ports.read(1), entries)
        base = nest.track("base", [entries * row_beats, 0, 0])
        beat = nest.position(2) >> parts.bit_length() - 1
        address = linear((1, base), (row_beats, row), (1, beat))
        part = nest.track("part", [0, 0, 1], modulus=parts)
        ports.write(self._packing.load(kernel, part, lambda: address))
