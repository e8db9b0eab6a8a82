"""Spill: a FIFO or a transpose that is too large for the chip, held in DRAM."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from onnx_fpga.expansions.engine import Engine, Knobs
from onnx_fpga.hardware.blocks.dram import DramAccess, Region, beat_for, load_word
from onnx_fpga.hardware.blocks.feeds import stream_of, word_type
from onnx_fpga.hardware.blocks.space import tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.graph import Tensor
from onnx_fpga.ir.shape import ceil_div, divisors
from onnx_fpga.ir.steps import Steps
from onnx_fpga.ir.stream import Stream
from onnx_fpga.ir.types import DType
from onnx_fpga.ir.view import View
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import all_of, at
from onnx_fpga.kernel.cost import Resources
from onnx_fpga.kernel.scalars import Constant, Scalar
from onnx_fpga.kernel.state import hold
from onnx_fpga.kernel.words import Word, filled, join

_SIGNAL_TYPE: DType = np.dtype(np.uint8)
_Spill = TypeVar("_Spill", bound="Spill")
_LONGEST_BLOCK, _SHORTEST_BLOCK = 1024, 8
# A reader waits for a whole block. Where that holds others up, it is at most this share of a round.
BLOCK_SHARE = 1 / 16


def signal_stream(count: int) -> Stream:
    return Stream(_SIGNAL_TYPE, count, 1, 1, (0, 1))


def store_words(kernel: KernelBuilder, address: Scalar, words: Word, dram: DramAccess) -> None:
    """Stores a beat, with zeros after the words."""
    spare, zero = dram.beat.lanes - words.lanes, Constant.of(0, words.type.dtype)
    kernel.store_dram(address, join("beat", [words, filled(zero, spare)]) if spare else words)


def leanest(
    make: Callable[[int], _Spill], words: int, longest: float, shortest: int = _SHORTEST_BLOCK
) -> _Spill | None:
    """The spill with the least traffic, of those whose blocks divide `words`."""
    blocks = (n for n in divisors(words) if shortest <= n <= min(longest, _LONGEST_BLOCK))
    return min(map(make, blocks), key=lambda x: (x.dram_bytes, -x.block), default=None)


@dataclass(frozen=True, eq=False)
class Spill(Engine):
    """A ring of blocks in DRAM that holds at least `capacity` words.

    A block is written in order. It is read in runs of `run` words, whose starts follow `order`:
    (count, stride in runs) from the outermost loop. It is read `replays` times over. The design
    holds the two `halves`; the search and the timetable see them as one engine.
    """

    stream: Stream
    capacity: int
    run: int
    order: tuple[tuple[int, int], ...] = ()
    replays: int = 1

    @staticmethod
    def of_view(target: Target, view: View, tensor: Tensor) -> Iterator[Spill]:
        """The options for a permutation that keeps its innermost axis, or for repeats of that."""
        run, strides = view.source[-1], dict(view.address.terms)
        replays = view.result.size // view.source.size
        order = tuple(
            (count, stride // run)
            for axis, count in enumerate(view.result[:-1])
            if replays == 1 and isinstance(stride := strides[axis], int)
        )
        board = target.board
        widest = board.dram_banks * beat_for(tensor.dtype, 1, board.dram_port_bits).lanes
        for (lanes,) in tiles([run], limit=widest):
            stream, words = stream_of(tensor, lanes, size=view.source.size), run // lanes
            yield Spill(target, stream, stream.words if order else words, words, order, replays)

    @property
    def block(self) -> int:
        return self.run * int(np.prod([count for count, _ in self.order]))

    @property
    def blocks(self) -> int:
        """The blocks in the ring: enough for the capacity and for the words in flight to and from
        DRAM, plus the one being written and the one being read."""
        return ceil_div(self.capacity + 3 * self.target.dram_latency, self.block) + 2

    @property
    def signals(self) -> Stream:
        return signal_stream(self.stream.words // self.block)

    @property
    def between(self) -> Sequence[tuple[Stream, int]]:
        """The channels that each half has to the other, with their depths."""
        return [(self.signals, self.blocks + 1)]

    @cached_property
    def half_access(self) -> DramAccess:
        beat, lanes = (
            beat_for(self.stream.dtype, self.stream.lanes, self.target.board.dram_port_bits),
            self.stream.lanes,
        )
        parts = max(n for n in divisors(self.run) if n * lanes <= beat.lanes)
        region = Region(self.blocks * self.block // parts)
        return DramAccess(beat, parts * lanes, self.stream.words / parts, region)

    @property
    def parts(self) -> int:
        """The words in a beat."""
        return self.half_access.payload // self.stream.lanes

    @property
    def halves(self) -> tuple[SpillWriter, SpillReader]:
        return SpillWriter(self.target, self), SpillReader(self.target, self)

    @property
    def dram(self) -> DramAccess:
        half = self.half_access
        # Only the reader's address jumps.
        run = self.run // self.parts * (1 + self.replays) / self.replays
        return replace(
            half, beats_per_frame=(1 + self.replays) * half.beats_per_frame, run_beats=run
        )

    @property
    def inputs(self) -> Sequence[Stream]:
        return [self.stream]

    @property
    def outputs(self) -> Sequence[Stream]:
        return [replace(self.stream, size=self.stream.size * self.replays)]

    @property
    def knobs(self) -> Knobs:
        return {"lanes": self.stream.lanes}

    @property
    def period(self) -> int:
        return self.stream.words * self.replays

    @cached_property
    def latency(self) -> int:
        return sum(half.latency for half in self.halves)

    @cached_property
    def cost(self) -> Resources:
        return sum((half.cost for half in self.halves), Resources())

    def read_pattern(self, port: int) -> Steps:
        return Steps.nested([(self.stream.words, self.replays)], 0, self.period, self.period)

    def write_pattern(self, port: int) -> Steps:
        return Steps.each(self.period, self.block * self.replays)

    def expand(self, kernel: KernelBuilder) -> None:
        raise TypeError("a spill is two kernels; build its halves")


@dataclass(frozen=True, eq=False)
class _Half(Engine):
    """The writer tells the reader of each full block, and the reader returns each free one. A full
    channel could not hold the writer back instead, since a channel may be built deeper than was
    asked. A spill is timed as a whole, before it is split."""

    spill: Spill

    @property
    def dram(self) -> DramAccess:
        return replace(self.spill.half_access, beats_per_frame=self.period / self.spill.parts)

    @property
    def _between(self) -> list[Stream]:
        return [stream for stream, _ in self.spill.between]

    @property
    def scheduled_kind(self) -> str:
        return self.spill.kind

    @property
    def knobs(self) -> Knobs:
        return self.spill.knobs


class SpillWriter(_Half):
    @property
    def period(self) -> int:
        return self.spill.stream.words

    @property
    def inputs(self) -> Sequence[Stream]:
        return [self.spill.stream, *self._between]

    @property
    def outputs(self) -> Sequence[Stream]:
        return self._between

    def expand(self, kernel: KernelBuilder) -> None:
        spill, room = self.spill, self.spill.blocks * self.spill.block
        place, part = kernel.cycle("place", spill.block), kernel.cycle("part", spill.parts)
        with kernel.when(all_of([at(place, 0), kernel.since(room)])):
            kernel.await_signal(1)
        words = hold("words", kernel.put(kernel.receive(0), part), slots=spill.parts)
        with kernel.when(at(part, spill.parts - 1)):
            store_words(kernel, kernel.cycle("address", room // spill.parts), words, self.dram)
        with kernel.when(at(place, spill.block - 1)):
            kernel.signal(0)


class SpillReader(_Half):
    @property
    def dram(self) -> DramAccess:
        return replace(super().dram, run_beats=self.spill.run // self.spill.parts)

    @property
    def period(self) -> int:
        return self.spill.period

    @property
    def inputs(self) -> Sequence[Stream]:
        return self._between

    @property
    def outputs(self) -> Sequence[Stream]:
        return [*self.spill.outputs, *self._between]

    def expand(self, kernel: KernelBuilder) -> None:
        spill, run_beats = self.spill, self.spill.run // self.spill.parts

        def address() -> Scalar:
            order = (spill.replays, 0), *spill.order
            nest = kernel.nest("at", [spill.blocks, *(n for n, _ in order), run_beats])
            strides = [spill.block // spill.parts, *(s * run_beats for _, s in order), 1]
            return nest.track("address", strides)

        steps = spill.block * spill.replays
        place, part = kernel.cycle("place", steps), kernel.cycle("part", spill.parts)
        with kernel.when(at(place, 0)):
            kernel.await_signal(0)
        kernel.send(0, load_word(kernel, word_type(spill.stream), part, address))
        # The writer never waits for a run's last blocks to be freed. Signals for those would be
        # left in the channel, so none are sent.
        is_needed = kernel.until(spill.blocks * steps)
        with kernel.when(all_of([at(place, steps - 1), is_needed])):
            kernel.signal(1)
