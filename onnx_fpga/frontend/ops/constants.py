"""Ops that make constants, from attributes or from shapes."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.model.loading import element_type
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values import limits
from onnx_fpga.frontend.values.builder import require
from onnx_fpga.frontend.values.value import Value, equal, integers
from onnx_fpga.ir.types import FLOAT32, INT64


@built_in("Constant")
def constant(
    *,
    value: Value | None = None,
    sparse_value: Value | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    given = [tensor for tensor in (value, sparse_value) if tensor is not None]
    given += [Value.of(x, FLOAT32) for x in (value_float, value_floats) if x is not None]
    given += [Value.of(x, INT64) for x in (value_int, value_ints) if x is not None]
    require(len(given) == 1, "it must have exactly one value")
    return given[0]


@built_in("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Value | None = None) -> Value:
    element = np.zeros((), FLOAT32) if value is None else value.reshape().require_constant("value")
    return tensors.full(integers(shape, "shape"), element, element.dtype)


@built_in("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return Value.of(x.shape[start:end], INT64)


@built_in("Size")
def size_of(x: Value) -> Value:
    return Value.of(x.shape.size, INT64)


@built_in("Range")
def range_op(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    """Floats are stepped in float64, which is at least what `stash_type` asks for."""
    first, end, step = (x.require_constant("range").item() for x in (start, limit, delta))
    require(step != 0, "its delta is 0")
    count = max(
        0, -((first - end) // step) if isinstance(step, int) else math.ceil((end - first) / step)
    )
    limits.check_constant([count])
    return Value.of(first + np.arange(count) * step).cast(start.dtype)


@built_in("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    ones = equal(tensors.iota(x.shape, 0, INT64) + k, tensors.iota(x.shape, 1, INT64))
    return ones.cast(x.dtype if dtype is None else element_type(dtype))
