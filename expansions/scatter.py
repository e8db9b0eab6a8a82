"""Scatter: updates rows of a table at run-time indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx_fpga.hardware.arithmetic import operate, round_to
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.costs import SAFE_DISTANCE
from onnx_fpga.hardware.counters import cycle
from onnx_fpga.hardware.engine import Engine, Ports
from onnx_fpga.hardware.space import tiles
from onnx_fpga.hardware.table import Phase, TableEngine, row_address
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.stream import Walk


@dataclass(frozen=True, eq=False)
class Scatter(TableEngine):
    """Loads the table, updates it, then sends it on. Two updates may name the same row, so they
    are kept apart. The three phases share one load and one store."""

    op: ops.Scatter

    @classmethod
    def candidates(cls, node: Node) -> Iterator[Engine]:
        if isinstance(op := node.op, ops.Scatter):
            yield from (cls(node, op, lanes) for (lanes,) in tiles(op.table[2:]))

    @cached_property
    def _phases(self) -> tuple[Phase, Phase, Phase]:
        batch, entries, width = self.op.table
        loading = Phase((batch, entries, width), self.lanes, 0)
        start = loading.end + SAFE_DISTANCE
        updating = Phase((batch, self.op.count, width), self.lanes, start, SAFE_DISTANCE)
        return loading, updating, Phase(loading.shape, self.lanes, updating.end + SAFE_DISTANCE)

    @property
    def _period(self) -> int:
        return self._phases[2].end + SAFE_DISTANCE

    @property
    def inputs(self) -> Sequence[Walk]:
        (loading, updating, _), period = self._phases, self._period
        return [loading.walk(period), updating.walk(period, False), updating.walk(period)]

    @property
    def output(self) -> Walk:
        return self._phases[2].walk(self._period)

    def expand(self, kernel: KernelBuilder, ports: Ports) -> None:
        loading, updating, sending = self._phases
        dtype, word = self.node.output.dtype, kernel.word(self.node.output.dtype, self.lanes)
        table, tick = kernel.memory("table", word, loading.end), cycle(kernel, "tick", self._period)
        address, new = kernel.variable("int", "at", "0"), kernel.variable(word, "fresh", "{{0}}")
        loads, updates, sends = (
            kernel.variable("bool", hint, "false") for hint in ("loads", "updates", "sends")
        )
        with loading.running(kernel, tick):
            kernel.line(f"{new} = {ports.reads[0]()};")
            kernel.line(f"{address} = {tick}; {loads} = true;")
        with updating.running(kernel, tick):
            fold = cycle(kernel, "fold", updating.row_ticks)
            with kernel.when(f"{fold} < {updating.folds}"):
                row = row_address(kernel, ports.reads[1](), self.op.table[1], updating.folds, fold)
                kernel.line(f"{new} = {ports.reads[2]()};")
                kernel.line(f"{address} = {row}; {updates} = true;")
        with sending.running(kernel, tick):
            kernel.line(f"{address} = {tick} - {sending.start}; {sends} = true;")
        with kernel.when(f"{updates} || {sends}" if self.op.combiner else sends):
            old = kernel.let(word, "old", f"{table}[{address}]")
            with kernel.when(sends):
                ports.write(old)
            if self.op.combiner:
                with kernel.unrolled(self.lanes) as lane:
                    pair = f"{old}.v[{lane}]", f"{new}.v[{lane}]"
                    value = round_to(dtype, operate(kernel, self.op.combiner, dtype, *pair))
                    kernel.line(f"{new}.v[{lane}] = {value};")
        with kernel.when(f"{loads} || {updates}"):
            kernel.line(f"{table}[{address}] = {new};")
