"""Cache: a table that lasts from frame to frame, of which a frame replaces a few rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from onnx_fpga.expansions.engine import SHALLOW, Engine, Knobs
from onnx_fpga.expansions.fork import Fork
from onnx_fpga.expansions.node_engine import placed
from onnx_fpga.expansions.pair import Halves, Pair
from onnx_fpga.expansions.transfers import Load, Rows, Store, Turns
from onnx_fpga.hardware.blocks.buffer import Buffer
from onnx_fpga.hardware.blocks.feeds import nearest_row, or_zeros, stream_of, word_type
from onnx_fpga.hardware.blocks.space import tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import feedback
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.steps import Steps
from onnx_fpga.ir.stream import Stream
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import all_of, at, within
from onnx_fpga.kernel.scalars import FALSE, ZERO, Control, Scalar, linear, select
from onnx_fpga.kernel.state import SAFE_DISTANCE, Ram, hold
from onnx_fpga.kernel.words import Word, filled, lanes


@dataclass(frozen=True, eq=False)
class Cache(Pair):
    """In a loop there are several `tables`, one for each round. In DRAM, a Store writes the new
    rows and a Load then sends the whole table. On the chip, the tables go round through a FIFO,
    since that outlasts a launch and a kernel's own RAM does not."""

    node: Node
    op: feedback.Cache
    lanes: int
    tables: int = 1

    @staticmethod
    def candidates(target: Target, node: Node) -> Iterator[Cache]:
        if isinstance(op := node.op, feedback.Cache):
            yield from (Cache(target, node, op, lanes) for (lanes,) in tiles(op.table[2:]))

    def in_loop(self, rounds: int) -> Self:
        return replace(self, tables=rounds)

    @property
    def rounds(self) -> int:
        return self.tables

    @property
    def row_words(self) -> int:
        return self.op.table[2] // self.lanes

    @property
    def new_words(self) -> int:
        return self.op.new_rows.size * self.row_words

    @property
    def inputs(self) -> Sequence[Stream]:
        return [
            stream_of(tensor, lanes, size=self.tables * tensor.shape.size)
            for tensor, lanes in zip(self.node.inputs, (1, self.lanes))
        ]

    @property
    def outputs(self) -> Sequence[Stream]:
        return [stream_of(self.node.output, self.lanes, size=self.tables * self.op.table.size)]

    @property
    def knobs(self) -> Knobs:
        return {"lanes": self.lanes, **placed(self.node)}

    @cached_property
    def halves(self) -> Halves:
        target, op, tables, (result,) = self.target, self.op, self.tables, self.outputs
        if not self.node.in_dram:
            update, fork = Overwrite(target, self), Fork(target, result, 2)
            in_flight = (update.latency + fork.latency) * target.reserves_room + SHALLOW
            return Halves(update, fork, in_flight, result.words + in_flight)
        (batch, entries, _), (indices, rows) = op.table, self.inputs
        stored = entries + op.spare
        runs, bits = batch * stored, target.board.dram_port_bits
        buffer = Buffer(word_type(result), self.row_words, tables * runs, bits)
        turns = Turns(tables, tables, rotates=entries * op.rotates)
        new = Rows(indices, stored, [*zip(op.new_rows, (0, stored) if op.share else (stored, 0))])
        passes = (tables, runs), (runs + op.new_rows.size, 0)
        store = Store(target, rows, buffer, passes, turns, new)
        order = (tables, runs), (batch, stored), (entries, int(not op.rotates))
        return Halves(store, Load(target, result, buffer, order, turns), tables + 1, tables + 1)

    @property
    def _round_period(self) -> int:
        # In DRAM, a table is not written again until it has been read, which holds up a lone one.
        wait = self.latency if self.node.in_dram and self.tables == 1 else 0
        return self.halves.first.period // self.tables + wait

    @property
    def period(self) -> int:
        return self.tables * self._round_period

    def _each_round(self, loops: Sequence[tuple[int, int]], start: int = 0) -> Steps:
        loops = [(self.tables, self._round_period), *loops]
        return Steps.nested(loops, start, self.period, self.period)

    def read_pattern(self, port: int) -> Steps:
        words = self.inputs[port].words // self.tables
        return self._each_round([(words, self.new_words // words)])

    def write_pattern(self, port: int) -> Steps:
        (batch, entries, _), words = self.op.table, self.row_words
        if self.node.in_dram:
            return self._each_round([(batch * entries * words, 1)], self.new_words - 1)
        dropped = self.op.rotates * words
        loops = (batch, entries * words + dropped), (entries * words, 1)
        return self._each_round(loops, self.new_words + SAFE_DISTANCE + dropped)


@dataclass(frozen=True, eq=False)
class Overwrite(Engine):
    """The first half of a cache on the chip. It takes in a table's new rows, and then passes the
    old table on with those in their places. A table that rotates loses its first row instead."""

    cache: Cache

    @property
    def inputs(self) -> Sequence[Stream]:
        return [*self.cache.inputs, *self.outputs]

    @property
    def outputs(self) -> Sequence[Stream]:
        return self.cache.outputs

    @property
    def _passing(self) -> Shape:
        batch, entries, _ = self.cache.op.table
        return Shape((batch, entries + self.cache.op.rotates, self.cache.row_words))

    @property
    def period(self) -> int:
        return self.cache.tables * (self.cache.new_words + self._passing.size + 2 * SAFE_DISTANCE)

    def expand(self, kernel: KernelBuilder) -> None:
        cache, op, start = self.cache, self.cache.op, self.cache.new_words + SAFE_DISTANCE
        (batch, entries, _), words = op.table, cache.row_words
        tick = kernel.cycle("tick", self.period // cache.tables)
        ram = Ram("rows", word_type(self.outputs[0]), cache.new_words)
        count = op.input_shapes[0].size
        with kernel.when(within(tick, 0, cache.new_words)):
            nest = kernel.nest("new", [count, cache.new_words // count])
            with kernel.when(nest.first([1])):
                index = filled(nearest_row(kernel.receive(0), entries + op.spare), 1)
                # A table that rotates needs no index, since its new row comes last.
                puts = [] if op.rotates else [kernel.put(index, nest.position(0))]
            kernel.store(ram, tick.narrowed(0, ram.depth - 1), kernel.receive(1))
        with kernel.when(within(tick, start, start + self._passing.size)):
            nest = kernel.nest("at", self._passing)
            row = nest.position(1)
            is_kept = all_of([within(row, 0, entries), kernel.since_reset(self.period)])
            old = or_zeros(kernel, is_kept, lambda: kernel.receive(2))
            named = (
                hold("named", *puts, slots=count).pick(nest.position(0), op.count) if puts else None
            )
            is_new, number = _replacement(named, row) if named else (at(row, entries), ZERO)
            per_row, per_batch = (batch * words, words) if op.share else (words, op.count * words)
            new = kernel.load(
                ram, linear((1, nest.track("own", [per_batch, 0, 1])), (per_row, number))
            )
            with kernel.when(within(row, int(op.rotates), entries + 1)):
                kernel.send(
                    0, lanes("y", {"lane": old.lanes}, lambda n: select(is_new, new[n], old[n]))
                )


def _replacement(named: Word, row: Control) -> tuple[Scalar, Scalar]:
    """Whether a row is named and, if so, by which index. The last one wins."""
    is_new: Scalar = FALSE
    number: Scalar = ZERO
    for n in range(named.lanes):
        is_named = named[n].equals(row)
        is_new, number = is_new | is_named, select(is_named, n, number)
    return is_new, number
