"""Scatter: updates rows of a table at run-time indices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from onnx_fpga.expansions.engine import Knobs
from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine
from onnx_fpga.expansions.table_engine import Phase, TableEngine
from onnx_fpga.hardware.blocks.feeds import element_type, nearest_row
from onnx_fpga.hardware.blocks.space import tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.stream import Walk
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import all_of, any_of, at, within
from onnx_fpga.kernel.functions.half import stored_as
from onnx_fpga.kernel.scalars import Constant, Control, apply, linear, select
from onnx_fpga.kernel.state import SAFE_DISTANCE, Ram, hold
from onnx_fpga.kernel.types import WordType
from onnx_fpga.kernel.words import Word, join, lanes

# Adding -0.0 changes nothing, not even the sign of a zero.
_NEUTRALS: dict[str | None, float] = {"add": -0.0, "mul": 1}


@dataclass(frozen=True, eq=False)
class Scatter(TableEngine):
    """Loads the table, updates it, then sends it on. Two updates may name the same row, so
    those that combine with it are kept apart. To come faster, they take turns at several `banks`
    of partial results, which are merged on the way out. The three phases share one load and one
    store of each bank."""

    op: ops.Scatter
    banks: int = 1

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if isinstance(op := node.op, ops.Scatter):
            for (count,) in tiles(op.table[2:]):
                yield (engine := cls(target, node, op, count))
                while engine.banks < (useful := min(engine._banks_for_full_rate, op.count)):
                    yield (engine := replace(engine, banks=min(2 * engine.banks, useful)))

    @property
    def parallelism(self) -> Knobs:
        return {"lanes": self.lanes, "banks": self.banks}

    @property
    def width(self) -> int:
        return self.lanes * self.banks

    @property
    def _banks_for_full_rate(self) -> int:
        return ceil_div(self._distance, self._phases[0].folds) if self.op.combiner else 1

    @cached_property
    def _distance(self) -> int:
        """The steps from an update of a row to the next use of it."""
        loaded = WordType(self._word.element, self.width)
        probe = KernelBuilder(1, [loaded, self._word], [self._word], None, self.target.library)
        old = probe.receive(0).pick(probe.cycle("bank", self.banks), self.lanes)
        probe.send(0, self._updated(old, probe.receive(1)))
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

    def _merged(self, partials: Sequence[Word]) -> Word:
        if not (half := len(partials) // 2):
            return partials[0]
        merged = self._updated(self._merged(partials[:half]), self._merged(partials[half:]))
        return merged.to(self._word.element)

    def _for_spare_bank(self, word: Word, loads: Control) -> Word:
        """The table must count once, so in the other banks a sum or a product starts afresh."""
        if (neutral := _NEUTRALS.get(self.op.combiner)) is None:
            return word
        start = Constant.of(neutral, word.type.dtype)
        return word.map("partial", lambda value: select(loads, start, value))

    @cached_property
    def _phases(self) -> tuple[Phase, Phase, Phase]:
        batch, entries, width = self.op.table
        loading = Phase((batch, entries, width), self.lanes, 0)
        start = loading.end + self._distance
        spacing = ceil_div(self._distance, self.banks) if self.op.combiner else 0
        updating = Phase((batch, self.op.count, width), self.lanes, start, spacing)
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
        tables = [Ram("table", self._word, loading.end, self._distance) for _ in range(self.banks)]
        tick = kernel.cycle("tick", self._period)
        loads, in_updates, sends = (within(tick, phase.start, phase.end) for phase in self._phases)
        updates = all_of(
            [in_updates, within(kernel.cycle("row_tick", updating.row_ticks, in_updates), 0, folds)]
        )
        fold = kernel.cycle("fold", folds, any_of([loads, updates, sends]))
        row = kernel.cycle("row", entries, all_of([any_of([loads, sends]), at(fold, folds - 1)]))
        bank = kernel.cycle("bank", self.banks, all_of([updates, at(fold, folds - 1)]))
        turns = [all_of([updates, at(bank, number)]) for number in range(self.banks)]
        with kernel.when(loads):
            first = kernel.put(ports.read(0).to(kind))
        with kernel.when(updates):
            named = hold("named", kernel.put(ports.read(1)))
        address = linear((folds, select(updates, nearest_row(named, entries), row)), (1, fold))
        enable = None if named.type.high < entries else loads | (named[0] < entries)
        with kernel.when(any_of([updates, sends])):
            partials = [
                kernel.load(
                    table, address, used=any_of([turn, sends]) if self.op.combiner else sends
                )
                for table, turn in zip(tables, turns)
            ]
            with kernel.when(updates):
                old = join("partials", partials).pick(bank, self.lanes)
                later = kernel.put(self._updated(old, ports.read(2).to(kind)).to(kind))
            with kernel.when(sends):
                ports.write(self._merged(partials))
        fresh = hold("fresh", first, later)
        words = [fresh, *[self._for_spare_bank(fresh, loads)] * (self.banks - 1)]
        for table, turn, word in zip(tables, turns, words):
            with kernel.when(any_of([loads, turn])):
                kernel.store(table, address, word, enable)
