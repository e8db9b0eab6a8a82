"""float16. It is computed in float32, and rounded wherever ONNX stores it."""

import numpy as np

from onnx_fpga.ir.types import FLOAT16, FLOAT32, FLOAT64, INT32, DType
from onnx_fpga.kernel.circuits import circuit
from onnx_fpga.kernel.scalars import Scalar, select

UINT16: DType = np.dtype(np.uint16)
# The difference between the two exponent biases, in a float32's exponent field.
_REBIAS = 112 << 23


@circuit
def half_to_bits(x: Scalar) -> Scalar:
    """The nearest float16, with ties to even."""
    bits = x.bitcast(INT32)
    size, exponent = bits.field(0, 31), bits.field(23, 8)
    is_subnormal = exponent < 113
    digits = select(is_subnormal, bits.field(0, 23) | 1 << 23, (size - _REBIAS).field(0, 28))
    # One digit more than the result has, and whether any below that is set.
    dropped = (125 - exponent).clamped(12, 24)
    kept = (digits >> dropped).narrowed(0, 0xFFFF)
    is_exact = (kept << dropped).equals(digits)
    rounded = (kept >> 1) + (kept & select(is_exact, kept >> 1, 1) & 1)
    result = select(size > 0x7F800000, 0x7E00, select(size >= 0x47800000, 0x7C00, rounded))
    return (bits.field(31, 1) << 15 | result.narrowed(0, 0x7FFF)).cast(UINT16)


@circuit
def half_from_bits(bits: Scalar) -> Scalar:
    size = bits.field(0, 15)
    # A subnormal is its integer times 2**-24.
    subnormal = bits.field(0, 10).cast(FLOAT32).bitcast(INT32).field(0, 31) - (24 << 23)
    normal = select(size >= 0x7C00, size << 13 | 0x7F800000, (size << 13) + _REBIAS)
    result = select(size < 0x400, select(size.equals(0), 0, subnormal), normal).field(0, 31)
    return (-bits.field(15, 1) << 31 | result).bitcast(FLOAT32)


@circuit
def round_to_half(x: Scalar) -> Scalar:
    return half_from_bits(half_to_bits(x))


@circuit
def double_to_odd_float(x: Scalar) -> Scalar:
    """Rounding to odd keeps a second rounding, to float16, exact."""
    nearest = x.cast(FLOAT32)
    back = nearest.cast(FLOAT64)
    odd = (nearest.bitcast(INT32) - (abs(back) > abs(x)) | 1).cast(INT32).bitcast(FLOAT32)
    return select(back.equals(x) | ~x.equals(x), nearest, odd)


def stored_as(dtype: DType, x: Scalar) -> Scalar:
    """The value once a tensor of this dtype holds it."""
    return round_to_half(x) if dtype == FLOAT16 else x
