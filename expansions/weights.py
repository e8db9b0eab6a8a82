"""WeightReader: streams a layer's weights from DRAM, in the order in which it uses them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx_fpga.hardware import costs
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.counters import cycle
from onnx_fpga.hardware.dram import DRAM_LATENCY, DramAccess, Region, as_beats, beat_for, take_word
from onnx_fpga.hardware.stage import Stage
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.stream import Stream, Walk
from onnx_fpga.ir.types import Array

_BURST_BEATS = 16


@dataclass(frozen=True, eq=False)
class WeightReader(Stage):
    """The weights are laid out in the walk's order, so each pass over them is one long burst. The
    walk may replay only at its outermost loops."""

    values: Array
    walk: Walk
    port_bits: int

    @cached_property
    def _pass_words(self) -> int:
        return self.walk.visits // self.walk.replays

    @cached_property
    def dram(self) -> DramAccess:
        lanes = self.walk.width
        beat = beat_for(self.values.dtype, lanes, self.port_bits)
        payload = beat.lanes // lanes * lanes
        region = Region(
            ceil_div(self._pass_words * lanes, payload),
            lambda: as_beats(self.walk.words_of(self.values).reshape(1, -1), beat, payload),
        )
        return DramAccess(beat, payload, region.beats * self.walk.replays, region)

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
        address, part = kernel.counter("address"), kernel.counter("part")
        with kernel.when(f"{part} == 0"):
            kernel.line(f"{beat} = dram[{address}];")
            kernel.line(f"++{address};")
        word = kernel.word(self.values.dtype, self.walk.width)
        kernel.send(0, take_word(kernel, beat, word, part))
        kernel.line(f"{part} = {part} == {self._words_per_beat - 1} ? 0 : {part} + 1;")
        with kernel.when(f"{cycle(kernel, 'sent', self._pass_words)} == {self._pass_words - 1}"):
            kernel.line(f"{address} = 0;")
            kernel.line(f"{part} = 0;")
