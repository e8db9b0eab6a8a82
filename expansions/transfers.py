"""Load and Store: the kernels that move a stream out of a buffer in DRAM, and into one.

A constant needs only a Load. A Store and a Load that share a buffer take turns at its blocks: the
Store signals each block that it has filled, and the Load signals each that is free again. A full
channel could not hold the Store back instead, since a channel may be built deeper than was asked.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onnx_fpga.expansions.engine import Relay
from onnx_fpga.hardware.blocks.buffer import Buffer, DramAccess, Order
from onnx_fpga.hardware.blocks.feeds import nearest_row, or_zeros, stream_of, word_type
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.graph import Tensor
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.stream import Stream, Walk
from onnx_fpga.ir.types import INT32
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import all_of, any_of, at, negated, within
from onnx_fpga.kernel.scalars import TRUE, ZERO, Constant, Control, Scalar, linear, select
from onnx_fpga.kernel.state import hold
from onnx_fpga.kernel.words import Word, filled

_BURST_BEATS = 16


@dataclass(frozen=True)
class Turns:
    """A Store hands its Load `blocks` blocks in a frame, and their buffer has room for `slots`.

    With a `delay`, that many frames stay in the buffer from one launch to the next. A kernel's
    counters start anew with each launch, but its channels do not, so the number of a frame's place
    goes round with each signal. In a block that `rotates`, the Load starts after the newest row,
    whose number comes with the signal.
    """

    blocks: int
    slots: int
    delay: int = 0
    rotates: int = 0

    @property
    def places(self) -> int:
        """The frames that the buffer has room for."""
        return self.slots // self.blocks

    @property
    def filled(self) -> Sequence[Stream]:
        """The channels from the Store to the Load."""
        signals = Stream(np.dtype(np.uint8), self.blocks, 1, 1, (0, 1))
        numbers = Stream(INT32, self.blocks, 1, 1, (0, (self.rotates or self.places) - 1))
        return [signals, numbers] if self.delay or self.rotates else [signals]

    @property
    def freed(self) -> Sequence[Stream]:
        """The channels back."""
        return self.filled if self.delay else self.filled[:1]


@dataclass(frozen=True, eq=False)
class _Transfer(Relay):
    buffer: Buffer
    order: Order

    @cached_property
    def dram(self) -> DramAccess:
        return self.buffer.access(self.stream.words, self.order)


@dataclass(frozen=True, eq=False)
class Load(_Transfer):
    turns: Turns | None = None

    @staticmethod
    def of_constant(target: Target, constant: Tensor, walk: Walk) -> Load:
        """The constant is laid out in the order of the walk. The words between two replays are one
        run, and so one long burst."""
        values, walk = constant.value, (once := walk).versioned(constant.versions)
        assert values is not None
        replays = [n for n, loop in enumerate(walk.loops) if loop.axis is None]
        outer = walk.loops[: max(replays, default=(constant.versions > 1) - 1) + 1]
        runs = Shape(1 if loop.axis is None else loop.count for loop in outer)
        order = [(x.count, step * (x.axis is not None)) for x, step in zip(outer, runs.strides)]
        stream = stream_of(constant, walk.width, size=once.visits * walk.width)
        run = walk.visits // Shape(loop.count for loop in outer).size
        bits = target.board.dram_port_bits
        buffer = Buffer(word_type(stream), run, runs.size, bits, lambda: walk.words_of(values))
        return Load(target, stream, buffer, order)

    @property
    def inputs(self) -> Sequence[Stream]:
        return self.turns.filled if self.turns else []

    @property
    def outputs(self) -> Sequence[Stream]:
        return [self.stream, *(self.turns.freed if self.turns else [])]

    @property
    def own_depth(self) -> int | None:
        """A constant's next burst arrives while the layer uses the one before."""
        in_flight = self.latency * self.target.reserves_room
        return None if self.turns else 2 * _BURST_BEATS * self.buffer.words_per_beat + in_flight

    def is_paced_by(self, stream: Stream) -> bool:
        return not self.turns

    def expand(self, kernel: KernelBuilder) -> None:
        if not (turns := self.turns):
            return kernel.send(0, self.buffer.load(kernel, self.order))
        is_due = kernel.since_reset(turns.delay * self.period) if turns.delay else TRUE
        kernel.send(0, or_zeros(kernel, is_due, lambda: self._load_block(kernel, turns)))

    def _load_block(self, kernel: KernelBuilder, turns: Turns) -> Word:
        steps = self.period // turns.blocks
        offset: Scalar = ZERO
        tick = kernel.cycle("tick", steps)
        with kernel.when(at(tick, 0)):
            kernel.await_signal(0)
            if turns.delay:
                kernel.send(2, place := hold("place", kernel.put(kernel.receive(1))))
                offset = linear((self.buffer.runs // turns.places, place[0]))
            elif turns.rotates:
                newest = hold("newest", kernel.put(kernel.receive(1)))
        if rows := turns.rotates:
            row = newest[0] + kernel.nest("row", [rows, self.buffer.run]).position(0) + 1
            offset = select(row < rows, row, row - rows).narrowed(0, rows - 1)
        word = self.buffer.load(kernel, self.order, offset)
        # Without a delay, a launch starts with every block free. Signals for the last blocks of the
        # launch before would be left in the channel, so none are sent.
        is_awaited = TRUE if turns.delay else kernel.until(turns.slots * steps)
        with kernel.when(all_of([at(tick, steps - 1), is_awaited])):
            kernel.signal(1)
        return word


@dataclass(frozen=True)
class Rows:
    """Each block is a table of `entries` runs for each of some batches. A Store replaces the runs
    that the `indices` name, and `order` gives the batch of each."""

    indices: Stream
    entries: int
    order: Order


@dataclass(frozen=True, eq=False)
class Store(_Transfer):
    """With `rows`, it passes over each whole block before that block's new rows come, while other
    kernels work. In the first frame after a reset, this pass stores zeros. It takes turns at the
    port with its Load, so each of that one's `rival_bursts` in a frame can end one of its own."""

    turns: Turns
    rows: Rows | None = None
    rival_bursts: float = 0

    @cached_property
    def dram(self) -> DramAccess:
        own = super().dram
        between = own.beats_per_frame / self.rival_bursts if self.rival_bursts else math.inf
        return replace(own, burst_beats=min(own.burst_beats, max(between, 1)))

    @property
    def inputs(self) -> Sequence[Stream]:
        return [*([self.rows.indices] if self.rows else []), self.stream, *self.turns.freed]

    @property
    def outputs(self) -> Sequence[Stream]:
        return self.turns.filled

    @property
    def period(self) -> int:
        return self.stream.words + (self.buffer.runs * self.buffer.run if self.rows else 0)

    def expand(self, kernel: KernelBuilder) -> None:
        turns, steps = self.turns, self.period // self.turns.blocks
        tick, first = kernel.cycle("tick", steps), steps - self.stream.words // turns.blocks
        is_reused = (kernel.since_reset if turns.delay else kernel.since)(turns.slots * steps)
        with kernel.when(all_of([at(tick, first), is_reused])):
            kernel.await_signal(2 if self.rows else 1)
        if self.rows:
            number = self._store_rows(kernel, self.rows, within(tick, first, steps))
        else:
            number = self._place(kernel, at(tick, 0), is_reused) if turns.delay else ZERO
            offset = linear((self.buffer.runs // turns.places if turns.delay else 0, number))
            self.buffer.store(kernel, kernel.receive(0), self.order, offset)
        with kernel.when(at(tick, steps - 1)):
            kernel.signal(0)
            if turns.delay or turns.rotates:
                kernel.send(1, filled(number, 1))

    def _place(self, kernel: KernelBuilder, starts_block: Control, is_reused: Control) -> Scalar:
        """The Load returns each place. Until every one has been used, frames take them in order."""
        unused: Scalar = Constant.of(0, INT32)
        for later in range(1, self.turns.places):
            unused = select(kernel.since_reset(later * self.period), later, unused)
        with kernel.when(all_of([starts_block, is_reused])):
            returned = kernel.put(kernel.receive(2))
        with kernel.when(negated(is_reused)):
            fresh = kernel.put(filled(unused, 1).to(returned.value.type))
        return hold("place", returned, fresh)[0]

    def _store_rows(self, kernel: KernelBuilder, rows: Rows, is_new: Control) -> Scalar:
        """Gives the row that was last named."""
        buffer, words_per_index = self.buffer, self.stream.words // rows.indices.words
        new = kernel.nest("new", [*(count for count, _ in rows.order), buffer.run], is_new)
        with kernel.when(all_of([is_new, at(kernel.cycle("named", words_per_index, is_new), 0)])):
            index = nearest_row(kernel.receive(0), rows.entries)
            row = hold("row", kernel.put(filled(index, 1)))[0]
        named = linear((1, new.track("batch", [*(step for _, step in rows.order), 0])), (1, row))
        passed = kernel.nest(
            "passed", [buffer.runs // self.turns.slots, buffer.run], negated(is_new)
        )
        word = or_zeros(kernel, is_new, lambda: kernel.receive(1))
        stores = any_of([is_new, negated(kernel.since_reset(self.period))])
        buffer.store(kernel, word, self.order, select(is_new, named, passed.position(0)), stores)
        return row
