"""The fields of a float32, and how to put one together. Subnormals count as zero."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from onnx_fpga.ir.types import FLOAT32, INT32
from onnx_fpga.kernel.scalars import Operand, Scalar, select

INFINITY, NAN, BIAS = 0x7F800000, 0x7FC00000, 127


@dataclass(eq=False)
class Fields:
    """`size` is all but the sign."""

    is_negative: Scalar
    size: Scalar

    @staticmethod
    def of(x: Scalar) -> Fields:
        bits = x.bitcast(INT32)
        return Fields(bits < 0, bits.field(0, 31))

    @cached_property
    def exponent(self) -> Scalar:
        return self.size.field(23, 8)

    @cached_property
    def digits(self) -> Scalar:
        """With the leading one, which a zero does not really have."""
        return (self.size.field(0, 23) | 1 << 23).named("digits")

    @cached_property
    def is_zero(self) -> Scalar:
        return self.exponent.equals(0).named("is_zero")

    @cached_property
    def is_special(self) -> Scalar:
        """Infinite or NaN."""
        return self.exponent.equals(255).named("is_special")

    @cached_property
    def is_nan(self) -> Scalar:
        return (self.is_special & ~self.size.field(0, 23).equals(0)).named("is_nan")


def assembled(is_negative: Scalar, size: Scalar) -> Scalar:
    return (select(is_negative, -(2**31), 0) | size).cast(INT32).bitcast(FLOAT32)


def with_sign_of(source: Scalar, x: Scalar) -> Scalar:
    return assembled(Fields.of(source).is_negative, Fields.of(x).size)


def normalised(x: Scalar, bits: int) -> tuple[Scalar, Scalar]:
    """An unsigned integer shifted up until its top bit is set, and by how much."""
    total: Operand = 0
    for power in reversed(range((bits - 1).bit_length())):
        step = 1 << power
        is_clear = (x >> bits - step).equals(0).named(f"top_{step}_clear")
        x = select(is_clear, x.field(0, bits - step) << step, x)
        total = select(is_clear, step, 0) | total
    assert isinstance(total, Scalar)
    return x, total


def rounded(exponent: Scalar, digits: Scalar, is_inexact: Scalar) -> Scalar:
    """The size of the nearest float, with ties to even. Of the 25 `digits`, the first is set and
    the last is worth half a step. `is_inexact` says that more lies below that."""
    goes_up = digits.field(0, 1).equals(1) & (is_inexact | digits.field(1, 1).equals(1))
    # A carry out of the fraction raises the exponent, up to infinity.
    size = (exponent.field(0, 8) << 23 | digits.field(1, 23)) + goes_up.named("rounds_up")
    return select(exponent < 1, 0, select(exponent > 254, INFINITY, size.field(0, 31)))
