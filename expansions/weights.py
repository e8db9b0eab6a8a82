"""WeightReader: streams a layer's weights from DRAM, in the order in which it uses them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx_fpga.hardware import costs
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.counters import Nest, cycle
from onnx_fpga.hardware.dram import DRAM_LATENCY, DramAccess, Region, as_beats, beat_for, take_word
from onnx_fpga.hardware.stage import Stage
from onnx_fpga.ir.shape import Shape, ceil_div
from onnx_fpga.ir.stream import Loop, Stream, Walk
from onnx_fpga.ir.types import Array

_BURST_BEATS = 16


@dataclass(frozen=True, eq=False)
class WeightReader(Stage):
    """The weights are laid out in the walk's order. A pass, the words between two replays, starts
    a beat and is read in one long burst."""

    values: Array
    walk: Walk
    port_bits: int

    @cached_property
    def _outer(self) -> tuple[Loop, ...]:
        """The loops around a pass."""
        replays = [n for n, loop in enumerate(self.walk.loops) if loop.axis is None]
        return self.walk.loops[: max(replays, default=-1) + 1]

    @property
    def _passes(self) -> int:
        return math.prod(loop.count for loop in self._outer)

    @cached_property
    def dram(self) -> DramAccess:
        lanes, distinct = self.walk.width, self._passes // self.walk.replays
        beat = beat_for(self.values.dtype, lanes, self.port_bits)
        payload = beat.lanes // lanes * lanes
        pass_beats = ceil_div(self.walk.visits // self._passes * lanes, payload)
        region = Region(
            distinct * pass_beats,
            lambda: as_beats(self.walk.words_of(self.values).reshape(distinct, -1), beat, payload),
        )
        return DramAccess(beat, payload, self._passes * pass_beats, region)

    @property
    def _words_per_beat(self) -> int:
        return self.dram.payload // self.walk.width

    @property
    def inputs(self) -> Sequence[Stream]:
        return []

    @property
    def outputs(self) -> Sequence[Stream]:
        return [self.walk.as_given(self.values.dtype)]

    @property
    def period(self) -> int:
        return self.walk.visits

    @property
    def latency(self) -> int:
        return DRAM_LATENCY

    @property
    def own_depth(self) -> int:
        """Double buffering: one burst arrives while the layer uses the one before."""
        return 2 * _BURST_BEATS * self._words_per_beat

    def expand(self, kernel: KernelBuilder) -> None:
        beat = self.dram.declare(kernel, costs.DRAM_LOAD)
        words, pass_beats = (
            self.period // self._passes,
            int(self.dram.beats_per_frame) // self._passes,
        )
        counts = [1 if loop.axis is None else loop.count for loop in self._outer]
        strides = [
            stride * pass_beats * (n > 1) for n, stride in zip(counts, Shape(counts).strides)
        ]
        nest = Nest(kernel, "at", [*(loop.count for loop in self._outer), pass_beats])
        address, part = nest.track("address", [*strides, 1]), kernel.counter("part")
        with kernel.when(f"{part} == 0"):
            kernel.line(f"{beat} = dram[{address}];")
            nest.advance()
        word = kernel.word(self.values.dtype, self.walk.width)
        kernel.send(0, take_word(kernel, beat, word, part))
        ends_pass = f"{cycle(kernel, 'sent', words)} == {words - 1}"
        kernel.line(
            f"{part} = {ends_pass} || {part} == {self._words_per_beat - 1} ? 0 : {part} + 1;"
        )
