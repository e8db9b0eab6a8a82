"""Embedding: reads rows of a table in DRAM at run-time indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx_fpga.hardware import costs
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.counters import Nest
from onnx_fpga.hardware.dram import DRAM_LATENCY, DramAccess, Region, as_beats, beat_for, take_word
from onnx_fpga.hardware.engine import Engine, Ports
from onnx_fpga.hardware.space import Space
from onnx_fpga.hardware.syntax import linear
from onnx_fpga.hardware.table import row_address
from onnx_fpga.hardware.tiled import TiledEngine
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.stream import Walk

_BEAT_BITS = 512


@dataclass(frozen=True, eq=False)
class Embedding(TiledEngine):
    """Each row starts a beat, and is read in one burst."""

    op: ops.Lookup

    @classmethod
    def candidates(cls, node: Node) -> Iterator[Engine]:
        if isinstance(op := node.op, ops.Lookup) and node.in_dram is not None:
            beat = beat_for(node.output.dtype, 1, _BEAT_BITS)
            for lanes in (1 << n for n in range(beat.lanes.bit_length())):
                if op.table[2] % lanes == 0:
                    yield cls(node, Space(op.shape, (1, 1, lanes)), op)

    @cached_property
    def dram(self) -> DramAccess:
        (batch, entries, width), table = self.op.table, self.node.inputs[0].value
        assert table is not None
        beat = beat_for(table.dtype, 1, _BEAT_BITS)
        row_beats = ceil_div(width, beat.lanes)
        region = Region(
            batch * entries * row_beats,
            lambda: as_beats(table.reshape(-1, width), beat, beat.lanes),
        )
        return DramAccess(beat, beat.lanes, batch * self.op.count * row_beats, region)

    @property
    def inputs(self) -> Sequence[Walk | None]:
        return [None, self.space.walk([0, 1])]

    @property
    def output(self) -> Walk:
        return self.space.walk()

    @property
    def latency(self) -> int:
        return DRAM_LATENCY

    def expand(self, kernel: KernelBuilder, ports: Ports) -> None:
        (_, entries, width), beat = self.op.table, self.dram.declare(kernel, costs.DRAM_LOAD)
        row_beats, parts = ceil_div(width, self.dram.payload), self.dram.payload // self.width
        nest = Nest(kernel, "fold", self.space.counts)
        base, fold = nest.track("base", [entries * row_beats, 0, 0]), nest.positions[2]
        within = f"({fold} >> {parts.bit_length() - 1})"
        address = row_address(kernel, ports.reads[1](), entries, row_beats, within)
        part = kernel.let("int", "part", f"{fold} & {parts - 1}")
        with kernel.when(f"{part} == 0"):
            kernel.line(f"{beat} = dram[{linear((1, base), (1, address))}];")
        ports.write(take_word(kernel, beat, kernel.word(self.node.output.dtype, self.width), part))
        nest.advance()
