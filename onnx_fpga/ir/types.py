"""The element types that streams carry."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Scalar: TypeAlias = bool | int | float
# The lowest and the highest of some values.
Span: TypeAlias = tuple[Scalar, Scalar]

BOOL: DType = np.dtype(np.bool_)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)

# A float32 holds every integer of up to this many bits.
EXACT_BITS = 24

STREAM_TYPES: frozenset[DType] = frozenset(
    {BOOL, FLOAT16, FLOAT32, FLOAT64}
    | {np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


def extremes(dtype: DType) -> Span:
    """The lowest and the highest value of a type."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    if dtype.kind == "b":
        return False, True
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def working_type(dtype: DType) -> DType:
    """The type in which sums are kept. OpenCL's `half` has too few operations and digits."""
    return FLOAT32 if dtype == FLOAT16 else dtype


def holds(dtype: DType, span: Span) -> bool:
    lowest, highest = extremes(dtype)
    return lowest <= span[0] and span[1] <= highest


def keeps_values(given: Array, converted: Array) -> bool:
    """Floats may round, but no value may wrap, overflow, or lose its fraction to an integer."""
    if converted.dtype.kind in "biu":
        return np.array_equal(converted, given)
    return np.array_equal(np.isfinite(converted), np.isfinite(given))


def narrowest_integer(span: Span, signed: bool = False) -> DType:
    """The smallest type that holds a span, or int64 if none does."""
    names = ("int8", "int16", "int32") if signed else ("int8", "uint8", "int16", "uint16", "int32")
    return next((dtype for dtype in map(np.dtype, names) if holds(dtype, span)), INT64)


def span_bits(span: Span) -> int:
    """The bits that the integers of a span need, with a sign bit only if one is negative."""
    low, high = int(span[0]), int(span[1])
    return max(high, ~low, 0).bit_length() + (low < 0) or 1


def bit_span(bits: int, signed: bool) -> tuple[int, int]:
    """The lowest and the highest integer of this many bits."""
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)
