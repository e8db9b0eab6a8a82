"""How a kernel's data lies in DRAM."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.costs import Resources
from onnx_fpga.hardware.syntax import Word, linear
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.types import Array, DType, working_type

# Cycles from a request to DRAM until its data.
DRAM_LATENCY = 200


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

    beat: Word
    payload: int
    beats_per_frame: float
    region: Region | None = None

    @property
    def bytes_per_frame(self) -> float:
        return self.beats_per_frame * self.beat.bytes

    def declare(self, kernel: KernelBuilder, port: Resources) -> str:
        """Counts the kernel's ports, and gives a register that holds one beat."""
        kernel.charge(port * ceil_div(8 * self.beat.bytes, kernel.board.dram_port_bits))
        return kernel.registers("beat", kernel.word(self.beat.dtype, self.beat.lanes), 1) + "[0]"


def beat_for(dtype: DType, lanes: int, port_bits: int) -> Word:
    """The narrowest aligned access that fills a port and holds a word."""
    return Word(dtype, max(port_bits // (8 * Word(dtype, 1).bytes), 1 << (lanes - 1).bit_length()))


def as_beats(rows: Array, beat: Word, payload: int) -> Array:
    """Each row of a matrix in whole beats."""
    rows = rows.astype(working_type(rows.dtype), copy=False)
    rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % payload)]).reshape(-1, payload)
    return np.pad(rows, [(0, 0), (0, beat.lanes - payload)]) if payload < beat.lanes else rows


def take_word(kernel: KernelBuilder, beat: str, word: Word, part: str, convert: str = "{}") -> str:
    """The word at place `part` in a beat."""
    taken = kernel.variable(word, "x")
    with kernel.unrolled(word.lanes) as lane:
        value = convert.format(f"{beat}.v[{linear((word.lanes, part), (1, lane))}]")
        kernel.line(f"{taken}.v[{lane}] = {value};")
    return taken


def receive_word(
    kernel: KernelBuilder, beat: str, word: Word, part: str, convert: str = "{}"
) -> None:
    """Reads the first channel into place `part` of a beat."""
    received = kernel.let(word, "x", kernel.receive(0))
    with kernel.unrolled(word.lanes) as lane:
        value = convert.format(f"{received}.v[{lane}]")
        kernel.line(f"{beat}.v[{linear((word.lanes, part), (1, lane))}] = {value};")
