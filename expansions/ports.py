"""Reader and Writer: a model's inputs and outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from onnx_fpga.expansions.engine import Knobs, Relay
from onnx_fpga.hardware.banks import NARROWEST_BEAT_BITS
from onnx_fpga.hardware.blocks.buffer import DramAccess, beat_for
from onnx_fpga.hardware.blocks.feeds import stream_of
from onnx_fpga.hardware.blocks.space import tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.graph import Tensor
from onnx_fpga.ir.stream import Stream
from onnx_fpga.ir.types import FLOAT16
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.functions.half import UINT16, half_from_bits, half_to_bits
from onnx_fpga.kernel.types import WordType


@dataclass(frozen=True, eq=False)
class _Port(Relay):
    """In DRAM, a beat is at least a port wide, and holds as many whole words as fit. Frames follow
    each other with no gap."""

    @classmethod
    def candidates(cls, target: Target, tensor: Tensor) -> Iterator[Self]:
        widest = (
            target.board.dram_banks * max(target.board.dram_port_bits, NARROWEST_BEAT_BITS) // 8
        )
        for (lanes,) in tiles([tensor.shape.size], limit=widest // tensor.dtype.itemsize):
            yield cls(target, stream_of(tensor, lanes))

    @cached_property
    def dram(self) -> DramAccess:
        dtype, lanes = self.stream.dtype, self.stream.lanes
        # A port carries float16 as its 16 bits.
        beat = beat_for(
            UINT16 if dtype == FLOAT16 else dtype, lanes, self.target.board.dram_port_bits
        )
        payload = beat.lanes // lanes * lanes
        return DramAccess(beat, payload, self.stream.size / payload)

    @property
    def dram_bytes(self) -> float:
        return 0 if self.target.has_stream_ports else self.dram.bytes_per_frame

    @property
    def knobs(self) -> Knobs:
        return {"lanes": self.stream.lanes}


class Reader(_Port):
    @property
    def inputs(self) -> Sequence[Stream]:
        return []

    def expand(self, kernel: KernelBuilder) -> None:
        word = kernel.input(WordType(self.dram.beat.element, self.stream.lanes))
        kernel.send(0, word.map("y", half_from_bits) if self.stream.dtype == FLOAT16 else word)


class Writer(_Port):
    @property
    def outputs(self) -> Sequence[Stream]:
        return []

    def expand(self, kernel: KernelBuilder) -> None:
        word = kernel.receive(0)
        kernel.output(word.map("y", half_to_bits) if self.stream.dtype == FLOAT16 else word)
