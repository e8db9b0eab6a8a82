"""How a kernel's data lies in DRAM, and how words become beats and back."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onnx_fpga.hardware.banks import NARROWEST_BEAT_BITS
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.types import Array, DType, working_type
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import at
from onnx_fpga.kernel.scalars import Control, Scalar
from onnx_fpga.kernel.state import hold
from onnx_fpga.kernel.types import Type, WordType
from onnx_fpga.kernel.words import Word, join


@dataclass(frozen=True, eq=False)
class Region:
    """DRAM that lasts as long as the design. `values` gives the beats of weights. A spill has
    none, and its two kernels share one region."""

    beats: int
    values: Callable[[], Array] | None = None


@dataclass(frozen=True)
class DramAccess:
    """A kernel's DRAM: `beat`s that each hold `payload` elements, then padding. Without a
    `region`, it is an input or output of the model. Its address jumps after `run_beats` beats."""

    beat: WordType
    payload: int
    beats_per_frame: float
    region: Region | None = None
    run_beats: float = math.inf

    @property
    def bytes_per_frame(self) -> float:
        return self.beats_per_frame * self.beat.bytes


def beat_for(dtype: DType, lanes: int, port_bits: int) -> WordType:
    """The narrowest aligned access that fills a port and holds a word."""
    element = Type.of(dtype)
    filling = max(port_bits, NARROWEST_BEAT_BITS) // (8 * element.dtype.itemsize)
    return WordType(element, max(filling, 1 << (lanes - 1).bit_length()))


def load_word(
    kernel: KernelBuilder,
    word: WordType,
    part: Control,
    address: Callable[[], Scalar],
    unpacked: Callable[[Word], Word] = lambda beat: beat,
) -> Word:
    """The word at place `part` of a beat. The first place loads a new beat from `address`."""
    with kernel.when(at(part, 0)):
        payload = unpacked(kernel.load_dram(address())).run(0, (part.type.high + 1) * word.lanes)
        loaded = kernel.put(payload.to(word.element))
    return hold("beat", loaded).pick(part, word.lanes)


@dataclass(frozen=True)
class Packing:
    """How a constant lies in beats, to be read as `word`s.

    Integers of up to four bits share bytes. Each is stored less the lowest value of its type, and
    the lowest bits of every byte of a beat are filled before the next ones.
    """

    word: WordType
    port_bits: int

    @property
    def _per_byte(self) -> int:
        element = self.word.element
        fits = (n for n in (8, 4, 2) if element.dtype.kind in "iu" and element.bits * n <= 8)
        return next(fits, 1)

    @property
    def beat(self) -> WordType:
        dtype = self.word.element.dtype if self._per_byte == 1 else np.dtype(np.uint8)
        return beat_for(dtype, ceil_div(self.word.lanes, self._per_byte), self.port_bits)

    @property
    def capacity(self) -> int:
        return self.beat.lanes * self._per_byte

    @property
    def payload(self) -> int:
        """The elements of a beat that are in whole words."""
        return self.capacity // self.word.lanes * self.word.lanes

    def beats(self, rows: Array) -> Array:
        """Each row of a matrix in whole beats."""
        rows, payload = rows.astype(working_type(rows.dtype), copy=False), self.payload
        rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % payload)]).reshape(-1, payload)
        if payload < self.capacity:
            rows = np.pad(rows, [(0, 0), (0, self.capacity - payload)])
        if self._per_byte == 1:
            return rows
        fields = (rows - self.word.element.low).astype(np.uint8)
        shifts = np.arange(0, 8, 8 // self._per_byte, dtype=np.uint8)[:, None]
        packed: Array = np.bitwise_or.reduce(
            fields.reshape(len(rows), self._per_byte, -1) << shifts, axis=1
        )
        return packed

    def load(self, kernel: KernelBuilder, part: Control, address: Callable[[], Scalar]) -> Word:
        return load_word(kernel, self.word, part, address, self._unpacked)

    def _unpacked(self, beat: Word) -> Word:
        if self._per_byte == 1:
            return beat
        (dtype, low, _), bits = self.word.element, 8 // self._per_byte

        def fields(lowest: int) -> Word:
            return beat.map("field", lambda byte: (byte.field(lowest, bits) + low).cast(dtype))

        return join("unpacked", [fields(lowest) for lowest in range(0, 8, bits)])
