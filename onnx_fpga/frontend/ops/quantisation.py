"""Conversion between floats and integers with a scale and a zero point."""

import numpy as np

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.integers import (
    byte_type,
    code_span,
    declared_as,
    dequantise,
    own_codes,
)
from onnx_fpga.frontend.model.loading import element_type
from onnx_fpga.frontend.ops.elementwise import div
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values.builder import require
from onnx_fpga.frontend.values.value import Value, apply, clamp, equal, where
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.types import FLOAT32, FLOAT64, DType

UINT8: DType = np.dtype(np.uint8)


def _spread(parameter: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point per tensor, per axis or per block, shaped to meet `x`."""
    if parameter.shape.size == 1:
        return parameter.reshape()
    axis = tensors.checked_axis(axis, x.rank)
    size = x.shape[axis]
    fitting = tensors.resized(x.shape, axis, ceil_div(size, block_size)) if block_size else (size,)
    require(parameter.shape == fitting, f"{parameter.shape} does not suit axis {axis} of {x.shape}")
    if not block_size:
        return tensors.along(parameter, axis, x.rank)
    return tensors.take(parameter, axis, tensors.positions(size) // block_size)


@built_in("QuantizeLinear")
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """`saturate` concerns only 8-bit floats."""
    dtype = element_type(output_dtype) if output_dtype else UINT8
    dtype = dtype if zero_point is None else zero_point.onnx_type
    if byte_type(dtype).kind not in "iu":
        raise UnsupportedError(f"no hardware for {dtype}; quantise to integers")
    divided_in = element_type(precision) if precision else scale.dtype
    divided_in = divided_in if divided_in.kind == "f" else FLOAT64
    zero = Value.of(0) if zero_point is None else zero_point
    if divided_in == FLOAT32 and (codes := own_codes(x, scale, zero, dtype)) is not None:
        return codes
    steps = div(x.cast(divided_in), _spread(scale, x, axis, block_size).cast(divided_in))
    # float32 cannot hold the bounds of a 32-bit integer.
    exact = FLOAT64 if divided_in == FLOAT64 or dtype.itemsize > 2 else FLOAT32
    steps = apply("rint", steps.cast(exact))
    if zero_point is not None:
        steps = steps + _spread(zero_point, x, axis, block_size).cast(exact)
    return declared_as(clamp(steps, *code_span(dtype)).cast(byte_type(dtype)), dtype)


@built_in("DequantizeLinear")
def dequantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    zero = Value.of(0) if zero_point is None else _spread(zero_point, x, axis, block_size)
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    return dequantise(x, _spread(scale, x, axis, block_size), zero, dtype)


@built_in("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, Value, Value]:
    low = apply("min", tensors.reduce("min", x, range(x.rank)), 0).reshape()
    high = apply("max", tensors.reduce("max", x, range(x.rank)), 0).reshape()
    scale = where(equal(high, low), 1, (high - low) / 255)
    zero_point = apply("rint", clamp(-low / scale, 0, 255)).cast(UINT8)
    return quantize_linear(x, scale, zero_point), scale, zero_point
