"""The element types that streams carry."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Scalar: TypeAlias = bool | int | float

BOOL: DType = np.dtype(np.bool_)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)

STREAM_TYPES: frozenset[DType] = frozenset(
    {BOOL, FLOAT16, FLOAT32, FLOAT64}
    | {np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


def extremes(dtype: DType) -> tuple[Scalar, Scalar]:
    """The lowest and the highest value of a type."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    if dtype.kind == "b":
        return False, True
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def working_type(dtype: DType) -> DType:
    """The type in which sums are kept. OpenCL's `half` has too few operations and digits."""
    return FLOAT32 if dtype == FLOAT16 else dtype
