"""Scatter: updates rows of a table at run-time indices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine
from onnx_fpga.expansions.table_engine import Phase, TableEngine, nearest_row
from onnx_fpga.hardware.blocks.feeds import element_type
from onnx_fpga.hardware.blocks.space import tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.stream import Walk
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import all_of, any_of, at, within
from onnx_fpga.kernel.functions.half import stored_as
from onnx_fpga.kernel.scalars import TRUE, apply, linear, select
from onnx_fpga.kernel.state import SAFE_DISTANCE, Ram, hold
from onnx_fpga.kernel.types import WordType
from onnx_fpga.kernel.words import Word, filled, lanes


@dataclass(frozen=True, eq=False)
class Scatter(TableEngine):
    """Loads the table, updates it, then sends it on. Two updates may name the same row, so they
    are kept apart. The three phases share one load and one store."""

    op: ops.Scatter

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if isinstance(op := node.op, ops.Scatter):
            yield from (cls(target, node, op, lanes) for (lanes,) in tiles(op.table[2:]))

    @cached_property
    def _distance(self) -> int:
        """The steps from an update of a row to the next use of it."""
        probe = KernelBuilder(1, [self._word] * 2, [self._word], None, self.target.library)
        probe.send(0, self._updated(probe.receive(0), probe.receive(1)))
        return max(self.target.settling_time(self.target.latency(probe.finish())), SAFE_DISTANCE)

    @property
    def _word(self) -> WordType:
        return WordType(element_type(self.node.output), self.lanes)

    def _updated(self, old: Word, update: Word) -> Word:
        if not (combiner := self.op.combiner):
            return update
        return lanes(
            "updated",
            {"lane": self.lanes},
            lambda n: stored_as(self.node.output.dtype, apply(combiner, old[n], update[n])),
        )

    @cached_property
    def _phases(self) -> tuple[Phase, Phase, Phase]:
        batch, entries, width = self.op.table
        loading = Phase((batch, entries, width), self.lanes, 0)
        start = loading.end + self._distance
        updating = Phase((batch, self.op.count, width), self.lanes, start, self._distance)
        return loading, updating, Phase(loading.shape, self.lanes, updating.end + self._distance)

    @property
    def _period(self) -> int:
        return self._phases[2].end + self._distance

    @cached_property
    def walks(self) -> Sequence[Walk]:
        (loading, updating, _), period = self._phases, self._period
        return [loading.walk(period), updating.walk(period, False), updating.walk(period)]

    @cached_property
    def result_walk(self) -> Walk:
        return self._phases[2].walk(self._period)

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        (loading, updating, _), kind = self._phases, self._word.element
        entries, folds = self.op.table[1], loading.folds
        table, tick = (
            Ram("table", self._word, loading.end, self._distance),
            kernel.cycle("tick", self._period),
        )
        loads, in_updates, sends = (within(tick, phase.start, phase.end) for phase in self._phases)
        updates = all_of(
            [in_updates, within(kernel.cycle("row_tick", updating.row_ticks, in_updates), 0, folds)]
        )
        fold = kernel.cycle("fold", folds, any_of([loads, updates, sends]))
        row = kernel.cycle("row", entries, all_of([any_of([loads, sends]), at(fold, folds - 1)]))
        with kernel.when(loads):
            first = kernel.put(ports.read(0).to(kind))
        with kernel.when(updates):
            named = hold("named", kernel.put(filled(nearest_row(ports.read(1), entries), 1)))
        address = linear((folds, select(updates, named[0], row)), (1, fold))
        with kernel.when(any_of([updates, sends])):
            old = kernel.load(table, address, used=TRUE if self.op.combiner else sends)
            with kernel.when(updates):
                later = kernel.put(self._updated(old, ports.read(2).to(kind)).to(kind))
            with kernel.when(sends):
                ports.write(old)
        with kernel.when(any_of([loads, updates])):
            kernel.store(table, address, hold("fresh", first, later))
