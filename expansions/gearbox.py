"""Gearbox: changes a stream's width, and adds or drops its padding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.costs import Resources
from onnx_fpga.hardware.counters import cycle
from onnx_fpga.hardware.stage import Stage
from onnx_fpga.hardware.syntax import all_of, linear
from onnx_fpga.ir.stream import Stream
from onnx_fpga.ir.types import Array


@dataclass(frozen=True)
class Gearbox(Stage):
    """It collects a chunk, the fewest elements that end a row of both streams, and hands it over
    whole. The chunk is sent while the next one is collected."""

    source: Stream
    target: Stream

    @cached_property
    def _chunk(self) -> int:
        return math.lcm(self.source.row, self.target.row)

    def _words(self, stream: Stream) -> int:
        return self._chunk // stream.row * stream.words_per_row

    @property
    def _ticks(self) -> int:
        return max(self._words(self.source), self._words(self.target))

    @property
    def inputs(self) -> Sequence[Stream]:
        return [self.source]

    @property
    def outputs(self) -> Sequence[Stream]:
        return [self.target]

    @property
    def period(self) -> int:
        return self.source.size // self._chunk * self._ticks

    @property
    def tail(self) -> int:
        return max(self._words(self.source) + self._words(self.target) - 1 - self._ticks, 0)

    def _steps(self, stream: Stream) -> Array:
        chunks = np.arange(0, self.period, self._ticks)
        steps: Array = chunks[:, None] + np.arange(self._words(stream))
        return steps.reshape(-1)

    def read_steps(self, port: int) -> Array:
        return self._steps(self.source)

    def write_steps(self, port: int) -> Array:
        return self._steps(self.target) + self._words(self.source) - 1

    def expand(self, kernel: KernelBuilder) -> None:
        dtype, reads, writes = self.source.dtype, self._words(self.source), self._words(self.target)
        collected = kernel.registers("collected", kernel.word(dtype, self.source.lanes), reads)
        outgoing = kernel.registers("outgoing", kernel.word(dtype, self.target.lanes), writes)
        kernel.charge(Resources(aluts=kernel.word(dtype, self._chunk).bits / 3))
        tick, sent = cycle(kernel, "tick", self._ticks), kernel.counter("sent", writes)
        filling = f"step < steps - {self.tail}" if self.tail else "true"
        with kernel.when(all_of([filling, f"{tick} < {reads}"])):
            kernel.line(f"{collected}[{tick}] = {kernel.receive(0)};")
            with kernel.when(f"{tick} == {reads - 1}"):
                chunk = kernel.variable(kernel.word(dtype, self._chunk), "chunk")
                self._wire(kernel, self.source, collected, chunk, "{flat} = {packed};")
                self._wire(kernel, self.target, outgoing, chunk, "{packed} = {flat};")
                kernel.line(f"{sent} = 0;")
        with kernel.when(f"{sent} < {writes}"):
            kernel.send(0, f"{outgoing}[{sent}]")
            kernel.line(f"++{sent};")

    def _wire(
        self, kernel: KernelBuilder, stream: Stream, words: str, chunk: str, move: str
    ) -> None:
        """Connects each element of the chunk with its place in a stream's words."""
        whole, rest = divmod(stream.row, stream.lanes)
        with kernel.unrolled(self._chunk // stream.row, "row") as row:
            for first, count, lanes in ((0, whole, stream.lanes), (whole, 1, rest)):
                if count and lanes:
                    with kernel.unrolled(count, "i") as i, kernel.unrolled(lanes) as lane:
                        word = linear((stream.words_per_row, row), (1, i), offset=first)
                        place = (stream.row, row), (stream.lanes, i), (1, lane)
                        flat = f"{chunk}.v[{linear(*place, offset=first * stream.lanes)}]"
                        kernel.line(move.format(flat=flat, packed=f"{words}[{word}].v[{lane}]"))
