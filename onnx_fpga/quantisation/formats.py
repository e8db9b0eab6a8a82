"""Fixed-point formats, and the choice of a scale for some values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from onnx_fpga.errors import InputError
from onnx_fpga.ir.types import Array, DType, bit_span

# Up to this width every bit goes to resolution. A wider activation spends one on headroom, for
# inputs that reach further than the samples did.
_TIGHT_BITS = 8
# The scales that are tried, as shares of the least one that saturates nothing.
_OCTAVES = 2.0 ** -np.arange(5)
_SHARES = 2.0 ** -np.arange(0, 3, 0.125)


@dataclass(frozen=True)
class FixedPoint:
    """Numbers as `codes * scale`, where the codes are integers of `bits` bits."""

    bits: int
    signed: bool
    scale: float

    @property
    def span(self) -> tuple[int, int]:
        """The lowest and the highest code."""
        return bit_span(self.bits, self.signed)

    @property
    def dtype(self) -> DType:
        """The type of an array of codes."""
        return np.dtype(f"{'' if self.signed else 'u'}int{8 if self.bits <= 8 else 16}")

    def encode(self, values: ArrayLike) -> Array:
        """The nearest codes. Ties go to the even one, and values out of range saturate."""
        with np.errstate(over="ignore"):
            steps = np.asarray(values, np.float32) / np.float32(self.scale)
        if np.isnan(steps).any():
            raise InputError("NaN has no fixed-point code; replace it with a number first")
        return np.asarray(np.rint(steps).clip(*self.span), self.dtype)

    def decode(self, codes: ArrayLike) -> Array:
        return np.asarray(codes, np.float32) * np.float32(self.scale)


@dataclass(frozen=True)
class Spread:
    """What a tensor held on the samples: its extremes, and some of its values."""

    low: float
    high: float
    values: Array

    def including(self, other: Spread) -> Spread:
        values = np.concatenate([self.values, other.values])
        return Spread(min(self.low, other.low), max(self.high, other.high), values)


def activation_format(spread: Spread, bits: int, power_of_two: bool) -> FixedPoint:
    signed = bool(spread.low < 0)
    ends = np.array([[spread.low, spread.high]])
    if bits > _TIGHT_BITS:
        scales = _covering(ends, bit_span(bits - 1, signed), power_of_two)
    else:
        span = bit_span(bits, signed)
        scales = _best(spread.values[None], _covering(ends, span, power_of_two), span, power_of_two)
    return FixedPoint(bits, signed, float(scales.item()))


def quantised_rows(rows: Array, bits: int, power_of_two: bool) -> tuple[Array, Array]:
    """Signed codes for a matrix, and a float32 scale for each of its rows."""
    span = bit_span(bits, signed=True)
    scales = _best(rows, _covering(rows, span, power_of_two), span, power_of_two)
    codes = np.rint(rows / scales).clip(*span).astype(FixedPoint(bits, True, 1).dtype)
    return codes, scales.ravel()


def _covering(rows: Array, span: tuple[int, int], power_of_two: bool) -> Array:
    """For each row, the least scale that saturates nothing."""
    needs = np.maximum(rows / span[1], rows / (span[0] or -1)).max(axis=1, keepdims=True)
    # The lower bound keeps the product of two scales a normal float32.
    scales = np.where(needs > 0, np.maximum(needs, 2.0**-50), 1)
    return np.asarray(2 ** np.ceil(np.log2(scales)) if power_of_two else scales, np.float32)


def _best(rows: Array, covering: Array, span: tuple[int, int], power_of_two: bool) -> Array:
    """For each row, the scale with the least squared error. At a few bits it pays to saturate."""
    tried = covering * (_OCTAVES if power_of_two else _SHARES).astype(np.float32)
    errors = [
        np.square(np.rint(rows / scales).clip(*span) * scales - rows).sum(axis=1)
        for scales in tried.T[:, :, None]
    ]
    return np.take_along_axis(tried, np.argmin(errors, axis=0)[:, None], axis=1)
