"""Reader and Writer: a model's inputs and outputs, in sequential bursts of wide words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from onnx_fpga.hardware import costs
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.counters import cycle
from onnx_fpga.hardware.engine import Knobs
from onnx_fpga.hardware.space import tiles
from onnx_fpga.hardware.stage import DramAccess, Stage
from onnx_fpga.hardware.syntax import Word, linear
from onnx_fpga.ir.graph import Tensor
from onnx_fpga.ir.stream import Stream
from onnx_fpga.ir.types import FLOAT16, Array

# Cycles from a request to DRAM until its data.
_DRAM_LATENCY = 200


@dataclass(frozen=True)
class _Port(Stage):
    """A beat of DRAM is at least a port wide, and holds as many whole words as fit. Frames follow
    each other with no gap."""

    stream: Stream
    port_bits: int

    @classmethod
    def candidates(cls, tensor: Tensor, board: Board) -> Iterator[Self]:
        size, widest = tensor.shape.size, board.dram_banks * board.dram_port_bits // 8
        for (lanes,) in tiles([size], limit=widest // tensor.dtype.itemsize):
            yield cls(Stream.dense(tensor.dtype, size, lanes), board.dram_port_bits)

    @property
    def dram(self) -> DramAccess:
        dtype, lanes = self.stream.dtype, self.stream.lanes
        # DRAM holds float16 as its 16 bits, and bool as a byte.
        stored = np.dtype(f"u{dtype.itemsize}") if dtype == FLOAT16 or dtype.kind == "b" else dtype
        width = max(self.port_bits // (8 * dtype.itemsize), 1 << (lanes - 1).bit_length())
        payload = width // lanes * lanes
        return DramAccess(Word(stored, width), payload, self.stream.size / payload)

    @property
    def _words_per_beat(self) -> int:
        return self.dram.payload // self.stream.lanes

    @property
    def knobs(self) -> Knobs:
        return {"lanes": self.stream.lanes}

    @property
    def period(self) -> int:
        return self.stream.words

    def read_steps(self, port: int) -> Array:
        return np.arange(self.period)

    def write_steps(self, port: int) -> Array:
        return np.arange(self.period)

    def _declare(self, kernel: KernelBuilder, cost: costs.Resources) -> tuple[str, str, str]:
        """The register that holds a beat, the beat's address, and the word's place in it."""
        beat = kernel.word(self.dram.beat.dtype, self.dram.beat.lanes)
        kernel.charge(cost * (beat.bits // self.port_bits))
        held, address = kernel.registers("beat", beat, 1), kernel.counter("address")
        return f"{held}[0]", address, cycle(kernel, "part", self._words_per_beat)


class Reader(_Port):
    @property
    def inputs(self) -> Sequence[Stream]:
        return []

    @property
    def outputs(self) -> Sequence[Stream]:
        return [self.stream]

    @property
    def latency(self) -> int:
        return _DRAM_LATENCY

    def expand(self, kernel: KernelBuilder) -> None:
        dtype, lanes = self.stream.dtype, self.stream.lanes
        beat, address, part = self._declare(kernel, costs.DRAM_LOAD)
        with kernel.when(f"{part} == 0"):
            kernel.line(f"{beat} = dram[{address}];")
            kernel.line(f"++{address};")
        word = kernel.variable(kernel.word(dtype, lanes), "x")
        with kernel.unrolled(lanes) as lane:
            value = f"{beat}.v[{linear((lanes, part), (1, lane))}]"
            value = f"half_from_bits({value})" if dtype == FLOAT16 else value
            kernel.line(f"{word}.v[{lane}] = {value};")
        kernel.send(0, word)


class Writer(_Port):
    @property
    def inputs(self) -> Sequence[Stream]:
        return [self.stream]

    @property
    def outputs(self) -> Sequence[Stream]:
        return []

    def expand(self, kernel: KernelBuilder) -> None:
        dtype, lanes = self.stream.dtype, self.stream.lanes
        beat, address, part = self._declare(kernel, costs.DRAM_STORE)
        word = kernel.let(kernel.word(dtype, lanes), "x", kernel.receive(0))
        with kernel.unrolled(lanes) as lane:
            value = f"half_to_bits({word}.v[{lane}])" if dtype == FLOAT16 else f"{word}.v[{lane}]"
            kernel.line(f"{beat}.v[{linear((lanes, part), (1, lane))}] = {value};")
        with kernel.when(f"{part} == {self._words_per_beat - 1} || step == steps - 1"):
            kernel.line(f"dram[{address}] = {beat};")
            kernel.line(f"++{address};")
