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
from onnx_fpga.hardware.dram import DRAM_LATENCY, DramAccess, beat_for, receive_word, take_word
from onnx_fpga.hardware.engine import Knobs
from onnx_fpga.hardware.space import tiles
from onnx_fpga.hardware.stage import Stage
from onnx_fpga.ir.graph import Tensor
from onnx_fpga.ir.stream import Stream
from onnx_fpga.ir.types import FLOAT16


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
        beat = beat_for(stored, lanes, self.port_bits)
        payload = beat.lanes // lanes * lanes
        return DramAccess(beat, payload, self.stream.size / payload)

    @property
    def _words_per_beat(self) -> int:
        return self.dram.payload // self.stream.lanes

    @property
    def knobs(self) -> Knobs:
        return {"lanes": self.stream.lanes}

    @property
    def period(self) -> int:
        return self.stream.words

    def _declare(self, kernel: KernelBuilder, cost: costs.Resources) -> tuple[str, str, str]:
        """The register that holds a beat, the beat's address, and the word's place in it."""
        beat, address = self.dram.declare(kernel, cost), kernel.counter("address")
        return beat, address, cycle(kernel, "part", self._words_per_beat)


class Reader(_Port):
    @property
    def inputs(self) -> Sequence[Stream]:
        return []

    @property
    def outputs(self) -> Sequence[Stream]:
        return [self.stream]

    @property
    def latency(self) -> int:
        return DRAM_LATENCY

    def expand(self, kernel: KernelBuilder) -> None:
        dtype, lanes = self.stream.dtype, self.stream.lanes
        beat, address, part = self._declare(kernel, costs.DRAM_LOAD)
        with kernel.when(f"{part} == 0"):
            kernel.line(f"{beat} = dram[{address}];")
            kernel.line(f"++{address};")
        convert = "half_from_bits({})" if dtype == FLOAT16 else "{}"
        kernel.send(0, take_word(kernel, beat, kernel.word(dtype, lanes), part, convert))


class Writer(_Port):
    @property
    def writes_dram(self) -> bool:
        return True

    @property
    def inputs(self) -> Sequence[Stream]:
        return [self.stream]

    @property
    def outputs(self) -> Sequence[Stream]:
        return []

    def expand(self, kernel: KernelBuilder) -> None:
        dtype, lanes = self.stream.dtype, self.stream.lanes
        beat, address, part = self._declare(kernel, costs.DRAM_STORE)
        convert = "half_to_bits({})" if dtype == FLOAT16 else "{}"
        receive_word(kernel, beat, kernel.word(dtype, lanes), part, convert)
        with kernel.when(f"{part} == {self._words_per_beat - 1} || step == steps - 1"):
            kernel.line(f"dram[{address}] = {beat};")
            kernel.line(f"++{address};")
