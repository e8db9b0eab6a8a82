"""The fields of a float, and how to put one together. Subnormals count as zero."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from onnx_fpga.ir.types import FLOAT32, FLOAT64, INT32, INT64, DType
from onnx_fpga.kernel.scalars import Operand, Scalar, select


class Format:
    """How a float's bits are laid out. `integers` is the signed type of the same width."""

    def __init__(self, dtype: DType, integers: DType, fraction_bits: int) -> None:
        self.dtype, self.integers, self.fraction_bits = dtype, integers, fraction_bits
        self.size_bits, self.digits = 8 * dtype.itemsize - 1, fraction_bits + 1
        self.exponent_bits = self.size_bits - fraction_bits
        self.shift_bits = self.size_bits.bit_length()  # Enough to shift past every digit.
        self.bias = (1 << self.exponent_bits - 1) - 1
        # Three sizes, as `Fields` has them.
        self.one, self.infinity = self.bias << fraction_bits, 2 * self.bias + 1 << fraction_bits
        self.nan = self.infinity | 1 << fraction_bits - 1

    def assembled(self, is_negative: Scalar, size: Scalar) -> Scalar:
        bits = select(is_negative, -(2**self.size_bits), 0) | size
        return bits.cast(self.integers).bitcast(self.dtype)

    def rounded(self, exponent: Scalar, digits: Scalar, is_inexact: Scalar) -> Scalar:
        """The size of the nearest float, with ties to even. The first of the `digits` is set, and
        an extra last one is worth half a step. `is_inexact` says that more lies below that."""
        goes_up = digits.field(0, 1).equals(1) & (is_inexact | digits.field(1, 1).equals(1))
        upper = exponent.field(0, self.exponent_bits) << self.fraction_bits
        # A carry out of the fraction raises the exponent, up to infinity.
        size = (upper | digits.field(1, self.fraction_bits)) + goes_up.named("rounds_up")
        size = size.field(0, self.size_bits)
        is_low, is_high = exponent < 1, exponent > 2 * self.bias
        if self is SINGLE:
            return select(is_low, 0, select(is_high, self.infinity, size))
        # One select after the adder, since a running total of doubles has no cycle to spare.
        return select(is_low | is_high, select(is_low, 0, self.infinity), size)


SINGLE, DOUBLE = Format(FLOAT32, INT32, 23), Format(FLOAT64, INT64, 52)
FORMATS = {FLOAT32: SINGLE, FLOAT64: DOUBLE}


@dataclass(eq=False)
class Fields:
    """`size` is all but the sign."""

    form: Format
    is_negative: Scalar
    size: Scalar

    @staticmethod
    def of(x: Scalar) -> Fields:
        form = FORMATS[x.type.dtype]
        bits = x.bitcast(form.integers)
        return Fields(form, bits < 0, bits.field(0, form.size_bits))

    @cached_property
    def exponent(self) -> Scalar:
        return self.size.field(self.form.fraction_bits, self.form.exponent_bits)

    @property
    def fraction(self) -> Scalar:
        return self.size.field(0, self.form.fraction_bits)

    @cached_property
    def digits(self) -> Scalar:
        """With the leading one, which a zero does not really have."""
        return (self.fraction | 1 << self.form.fraction_bits).named("digits")

    @cached_property
    def is_zero(self) -> Scalar:
        return self.exponent.equals(0).named("is_zero")

    @cached_property
    def is_special(self) -> Scalar:
        """Infinite or NaN."""
        return self.exponent.equals(2 * self.form.bias + 1).named("is_special")

    @cached_property
    def is_nan(self) -> Scalar:
        return (self.is_special & ~self.fraction.equals(0)).named("is_nan")


def with_sign_of(source: Scalar, x: Scalar) -> Scalar:
    return FORMATS[x.type.dtype].assembled(Fields.of(source).is_negative, Fields.of(x).size)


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
