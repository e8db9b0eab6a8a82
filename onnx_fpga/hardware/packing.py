"""Constants of up to four bits, several to a byte of ROM."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.stream import Walk
from onnx_fpga.ir.types import Array, DType

BYTE: DType = np.dtype(np.uint8)


@dataclass(frozen=True)
class Packing:
    """A word of `lanes` elements. Each is `(field << shift) + lowest`, for a field of `bits`."""

    dtype: DType
    lanes: int
    bits: int
    lowest: int
    shift: int

    @staticmethod
    def of(values: Array, walk: Walk) -> Packing | None:
        """None where packing would save nothing."""
        if values.dtype.kind not in "iu" or values.itemsize > 1 or walk.width == 1:
            return None
        # Padding is 0, so that must have a field too.
        low, high = int(values.min(initial=0)), int(values.max(initial=0))
        is_padded = any(walk.reach(axis) > size for axis, size in enumerate(walk.shape))
        if (low, high) == (-1, 1) and not is_padded and values.all():
            return Packing(values.dtype, walk.width, 1, low, 1)
        bits = next((n for n in (1, 2, 4) if high - low < 1 << n), None)
        return Packing(values.dtype, walk.width, bits, low, 0) if bits else None

    @property
    def bytes(self) -> int:
        return ceil_div(self.lanes * self.bits, 8)

    def pack(self, words: Array) -> Array:
        fields = ((words - self.lowest) >> self.shift).astype(BYTE)
        bits = np.unpackbits(fields[:, :, None], axis=2, count=self.bits, bitorder="little")
        return np.packbits(bits.reshape(len(words), -1), axis=1, bitorder="little")

    def unpack(self, kernel: KernelBuilder, hint: str, packed: str) -> str:
        packed = kernel.let(kernel.word(BYTE, self.bytes), f"{hint}_packed", packed)
        word = kernel.variable(kernel.word(self.dtype, self.lanes), hint)
        with kernel.unrolled(self.lanes) as lane:
            start = f"({lane} * {self.bits})"
            field = f"(({packed}.v[{start} >> 3] >> ({start} & 7)) & {(1 << self.bits) - 1})"
            scaled = f"({field} << {self.shift})" if self.shift else field
            kernel.line(f"{word}.v[{lane}] = {scaled} - {-self.lowest};")
        return word
