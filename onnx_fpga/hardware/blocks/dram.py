"""How a kernel's data lies in DRAM, and how words become beats and back."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onnx_fpga.ir.types import Array, DType, working_type
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import at
from onnx_fpga.kernel.scalars import Control, Scalar
from onnx_fpga.kernel.state import hold
from onnx_fpga.kernel.types import Type, WordType
from onnx_fpga.kernel.words import Word


@dataclass(frozen=True, eq=False)
class Region:
    """DRAM that lasts as long as the design. `values` gives the beats of weights. A spill has
    none, and its two kernels share one region."""

    beats: int
    values: Callable[[], Array] | None = None


@dataclass(frozen=True)
class DramAccess:
    """A kernel's DRAM: `beat`s that each hold `payload` elements, then padding. Without a
    `region`, it is an input or output of the model."""

    beat: WordType
    payload: int
    beats_per_frame: float
    region: Region | None = None

    @property
    def bytes_per_frame(self) -> float:
        return self.beats_per_frame * self.beat.bytes


def beat_for(dtype: DType, lanes: int, port_bits: int) -> WordType:
    """The narrowest aligned access that fills a port and holds a word."""
    element = Type.of(dtype)
    filling = port_bits // (8 * element.dtype.itemsize)
    return WordType(element, max(filling, 1 << (lanes - 1).bit_length()))


def as_beats(rows: Array, beat: WordType, payload: int) -> Array:
    """Each row of a matrix in whole beats."""
    rows = rows.astype(working_type(rows.dtype), copy=False)
    rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % payload)]).reshape(-1, payload)
    return np.pad(rows, [(0, 0), (0, beat.lanes - payload)]) if payload < beat.lanes else rows


def load_word(
    kernel: KernelBuilder, word: WordType, part: Control, address: Callable[[], Scalar]
) -> Word:
    """The word at place `part` of a beat. The first place loads a new beat from `address`."""
    with kernel.when(at(part, 0)):
        payload = kernel.load_dram(address()).run(0, (part.type.high + 1) * word.lanes)
        loaded = kernel.put(payload.to(word.element))
    return hold("beat", loaded).pick(part, word.lanes)
