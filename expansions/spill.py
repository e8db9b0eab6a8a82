"""Spill: a FIFO or a transpose that is too large for the chip, held in DRAM."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnx_fpga.hardware import costs
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.counters import Nest, cycle
from onnx_fpga.hardware.dram import (
    DRAM_LATENCY,
    DramAccess,
    Region,
    beat_for,
    receive_word,
    take_word,
)
from onnx_fpga.hardware.engine import Knobs
from onnx_fpga.hardware.space import tiles
from onnx_fpga.hardware.stage import Stage
from onnx_fpga.ir.shape import ceil_div, divisors
from onnx_fpga.ir.stream import Stream
from onnx_fpga.ir.types import Array, DType
from onnx_fpga.ir.view import View

_FENCE = "mem_fence(CLK_GLOBAL_MEM_FENCE | CLK_CHANNEL_MEM_FENCE);"
_SIGNAL_TYPE: DType = np.dtype(np.uint8)


@dataclass(frozen=True, eq=False)
class Spill(Stage):
    """A ring of blocks in DRAM that holds at least `capacity` words.

    A block is written in order. It is read in runs of `run` words, whose starts follow `order`:
    (count, stride in runs) from the outermost loop. The design holds the two `halves`; the search
    and the timetable see them as one stage.
    """

    stream: Stream
    port_bits: int
    capacity: int
    run: int
    order: tuple[tuple[int, int], ...] = ()

    @staticmethod
    def transposes(view: View, dtype: DType, board: Board) -> Iterator[Spill]:
        """The options for a permutation that keeps its innermost axis."""
        run, strides = view.source[-1], dict(view.address.terms)
        order = tuple(
            (count, stride // run)
            for axis, count in enumerate(view.result[:-1])
            if isinstance(stride := strides[axis], int)
        )
        for (lanes,) in tiles(
            [run], limit=board.dram_banks * beat_for(dtype, 1, board.dram_port_bits).lanes
        ):
            stream = Stream.dense(dtype, view.source.size, lanes)
            yield Spill(stream, board.dram_port_bits, stream.words, run // lanes, order)

    @property
    def block(self) -> int:
        return self.run * int(np.prod([count for count, _ in self.order]))

    @property
    def blocks(self) -> int:
        """Beyond the capacity: the block being written, the one being read, and those in flight."""
        return ceil_div(self.capacity + 3 * DRAM_LATENCY, self.block) + 2

    @property
    def signals(self) -> Stream:
        return Stream.dense(_SIGNAL_TYPE, self.stream.words // self.block, 1)

    @cached_property
    def half_access(self) -> DramAccess:
        beat, lanes = (
            beat_for(self.stream.dtype, self.stream.lanes, self.port_bits),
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
        return SpillWriter(self), SpillReader(self)

    @property
    def dram(self) -> DramAccess:
        half = self.half_access
        return DramAccess(half.beat, half.payload, 2 * half.beats_per_frame, half.region)

    @property
    def inputs(self) -> Sequence[Stream]:
        return [self.stream]

    @property
    def outputs(self) -> Sequence[Stream]:
        return [self.stream]

    @property
    def knobs(self) -> Knobs:
        return {"lanes": self.stream.lanes}

    @property
    def period(self) -> int:
        return self.stream.words

    @property
    def latency(self) -> int:
        return 2 * DRAM_LATENCY

    def write_steps(self, port: int) -> Array:
        return np.arange(self.period) + self.block

    def expand(self, kernel: KernelBuilder) -> None:
        for half in self.halves:
            half.expand(kernel)


@dataclass(frozen=True, eq=False)
class _Half(Stage):
    """The writer tells the reader of each full block, and the reader returns each free one. The
    signals have their own channels, since a channel may be built deeper than was asked. A spill is
    timed as a whole, before it is split."""

    spill: Spill

    @property
    def period(self) -> int:
        return self.spill.period

    @property
    def dram(self) -> DramAccess:
        return self.spill.half_access

    @property
    def latency(self) -> int:
        return DRAM_LATENCY

    @property
    def scheduled_kind(self) -> str:
        return self.spill.kind

    @property
    def knobs(self) -> Knobs:
        return self.spill.knobs

    def _signal(self, kernel: KernelBuilder, port: int) -> None:
        kernel.line(_FENCE)
        kernel.send(port, kernel.let(kernel.word(_SIGNAL_TYPE, 1), "signal", "{{1}}"))

    def _await(self, kernel: KernelBuilder, port: int) -> None:
        kernel.line(f"(void){kernel.receive(port)};")
        kernel.line(_FENCE)


class SpillWriter(_Half):
    @property
    def writes_dram(self) -> bool:
        return True

    @property
    def inputs(self) -> Sequence[Stream]:
        return [self.spill.stream, self.spill.signals]

    @property
    def outputs(self) -> Sequence[Stream]:
        return [self.spill.signals]

    def expand(self, kernel: KernelBuilder) -> None:
        spill, stream = self.spill, self.spill.stream
        beat = self.dram.declare(kernel, costs.DRAM_STORE)
        place, part = cycle(kernel, "place", spill.block), cycle(kernel, "part", spill.parts)
        with kernel.when(f"{place} == 0 && step >= {spill.blocks * spill.block}"):
            self._await(kernel, 1)
        receive_word(kernel, beat, kernel.word(stream.dtype, stream.lanes), part)
        with kernel.when(f"{part} == {spill.parts - 1}"):
            address = cycle(kernel, "address", spill.blocks * spill.block // spill.parts)
            kernel.line(f"dram[{address}] = {beat};")
        with kernel.when(f"{place} == {spill.block - 1}"):
            self._signal(kernel, 0)


class SpillReader(_Half):
    @property
    def inputs(self) -> Sequence[Stream]:
        return [self.spill.signals]

    @property
    def outputs(self) -> Sequence[Stream]:
        return [self.spill.stream, self.spill.signals]

    def expand(self, kernel: KernelBuilder) -> None:
        spill, stream, run_beats = self.spill, self.spill.stream, self.spill.run // self.spill.parts
        beat = self.dram.declare(kernel, costs.DRAM_LOAD)
        place, part = cycle(kernel, "place", spill.block), cycle(kernel, "part", spill.parts)
        with kernel.when(f"{place} == 0"):
            self._await(kernel, 0)
        with kernel.when(f"{part} == 0"):
            nest = Nest(kernel, "at", [spill.blocks, *(n for n, _ in spill.order), run_beats])
            strides = [spill.block // spill.parts, *(s * run_beats for _, s in spill.order), 1]
            kernel.line(f"{beat} = dram[{nest.track('address', strides)}];")
            nest.advance()
        kernel.send(0, take_word(kernel, beat, kernel.word(stream.dtype, stream.lanes), part))
        # The last blocks are never asked for again, and a signal must not outlive the run.
        with kernel.when(
            f"{place} == {spill.block - 1} && step < steps - {spill.blocks * spill.block}"
        ):
            self._signal(kernel, 1)
