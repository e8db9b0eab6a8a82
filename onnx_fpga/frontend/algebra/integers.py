"""Arithmetic on the integer codes behind dequantised values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper

from onnx_fpga.frontend.values.value import Scaled, Value, broadcast_shape, where, with_rank
from onnx_fpga.ir.ops import Combiner
from onnx_fpga.ir.types import FLOAT32, Array, DType, Span, extremes, holds, narrowest_integer

_SUB_BYTE_SPANS: dict[DType, Span] = {
    helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(name)): span
    for name, span in {"INT4": (-8, 7), "UINT4": (0, 15), "INT2": (-2, 1), "UINT2": (0, 3)}.items()
    if hasattr(TensorProto, name)  # Two bits came with onnx 1.20.
}
# Wider codes are sums that nothing has requantised. Floats multiply those for less.
_MAX_FACTOR_BITS = 18


def code_span(dtype: DType) -> Span:
    return _SUB_BYTE_SPANS.get(dtype) or extremes(dtype)


def byte_type(dtype: DType) -> DType:
    """The type in which a stream carries `dtype`. Integers of less than a byte take a whole one."""
    if dtype not in _SUB_BYTE_SPANS:
        return dtype
    return np.dtype(np.int8 if _SUB_BYTE_SPANS[dtype][0] else np.uint8)


def declared_as(x: Value, dtype: DType) -> Value:
    """A value in the `byte_type` of `dtype`, which later nodes take for a `dtype`."""
    return x if dtype == x.dtype else replace(x, sub_byte=dtype)


def _single(value: Value) -> float | None:
    """The one number that a constant holds, however often."""
    if (numbers := value.constant) is None or not numbers.size:
        return None
    return float(numbers.flat[0]) if (numbers == numbers.flat[0]).all() else None


def grid_step(values: Array) -> float:
    """The highest power of two of which all these are multiples. It is 0 if any is not finite."""
    if not np.isfinite(values := values[values != 0].astype(np.float64)).all():
        return 0
    fractions, exponents = np.frexp(values)
    digits = np.ldexp(fractions, 53).astype(np.int64)
    return float(np.ldexp(digits & -digits, exponents - 53).min(initial=np.inf))


def _covers(x: Value, other: Value) -> bool:
    return broadcast_shape(x.shape, other.shape) == x.shape


def centred(codes: Value, zero: Value) -> Value:
    """`codes - zero`, in a type that holds it."""
    (low, high), (least, most) = codes.tensor.span, zero.tensor.span
    if least == most == 0:
        return codes
    dtype = narrowest_integer((min(low - most, low, least), max(high - least, high, most)))
    result = codes.cast(dtype) - zero.cast(dtype)
    return result if result.constant is None else result.cast(narrowest_integer(result.tensor.span))


def dequantise(codes: Value, scale: Value, zero: Value, dtype: DType, widest: int = 2) -> Value:
    """`(codes - zero) * scale`, which remembers its codes wherever later ops could use them. Those
    of over `widest` bytes are taken for sums or biases, which they could not."""
    codes, zero = codes.cast(byte_type(codes.dtype)), zero.cast(byte_type(zero.dtype))
    scale = scale.cast(FLOAT32)
    factor, offset = _single(scale), _single(zero)
    if {codes.dtype.kind, zero.dtype.kind} <= {"i", "u"} and codes.dtype.itemsize <= widest:
        if codes.constant is not None or offset is None or not holds(codes.dtype, (offset, offset)):
            codes, zero, offset = centred(codes, zero), Value.of(0), 0
        if factor is not None and 0 < factor < np.inf:
            return Scaled(codes, Value.of(factor, FLOAT32), int(offset), dtype).dequantised()
        if codes.rank and scale.constant is not None and _covers(codes, scale):
            return Scaled(codes, with_rank(scale, codes.rank), int(offset), dtype).dequantised()
    steps = codes.cast(FLOAT32) if offset == 0 else codes.cast(FLOAT32) - zero.cast(FLOAT32)
    return (steps * scale).cast(dtype)


def per_tensor(x: Value) -> Scaled | None:
    """The codes of a value that has one scale."""
    return x.scaled if x.scaled and not x.scaled.scale.rank else None


def own_codes(x: Value, scale: Value, zero: Value, dtype: DType) -> Value | None:
    """The codes that a value was dequantised from, if quantising it would only give them back."""
    if not (scaled := per_tensor(x)) or x.dtype != FLOAT32 or scale.shape.size != 1:
        return None
    step, codes = _single(scaled.scale), scaled.codes
    is_same = (codes.dtype, step, scaled.zero) == (dtype, _single(scale), _single(zero))
    is_exact = dtype.itemsize <= 2 and step is not None and 1e-30 < step < 1e30
    return Value(codes.tensor) if is_same and is_exact else None


def common_scale(parts: Sequence[Value]) -> list[Scaled]:
    """The codes of each part, if they all mean the same. Otherwise nothing."""
    scaled = [codes for part in parts if (codes := per_tensor(part))]
    meanings = {(part.codes.dtype, _single(part.scale), part.zero) for part in scaled}
    return scaled if len(scaled) == len(parts) and len(meanings) == 1 else []


def scaled_where(condition: Value, a: Value, b: Value) -> Value:
    """A choice between codes, if both sides mean the same by them or one side is zero."""
    others = [x for x in (a, b) if x.constant is None or x.constant.tobytes().strip(b"\0")]
    if not (scaled := common_scale(others)) or all(x.constant is not None for x in others):
        return where(condition, a, b)
    zero, own = np.array(scaled[0].zero, scaled[0].codes.dtype), dict(zip(others, scaled))
    sides = (own[x].codes if x in own else Value.of(np.full(x.shape, zero)) for x in (a, b))
    return scaled[0].with_codes(where(condition, *sides))


def without_zero(x: Scaled) -> Value:
    return centred(x.codes, Value.of(x.zero))


def are_narrow(*factors: Scaled) -> bool:
    return all(x.codes.tensor.bits <= _MAX_FACTOR_BITS for x in factors)


def codes_for(combiner: Combiner, x: Value, terms: int) -> Scaled | None:
    """Codes on which combining `terms` elements gives the codes of the result."""
    scaled = per_tensor(x)
    if scaled is None or combiner == "mul":
        return None
    if combiner != "add":
        return scaled
    codes = without_zero(scaled)
    dtype = narrowest_integer((codes.tensor.span[0] * terms, codes.tensor.span[1] * terms))
    return replace(scaled, codes=codes.cast(dtype), zero=0)


def scaled_multiply(a: Value, b: Value) -> Value:
    """An elementwise product, as one integer multiply if both factors are run-time codes."""
    left, right = per_tensor(a), per_tensor(b)
    both_vary = a.constant is None and b.constant is None
    if not (left and right and both_vary and are_narrow(left, right)):
        return a * b
    factors = without_zero(left), without_zero(right)
    corners = [x * y for x in factors[0].tensor.span for y in factors[1].tensor.span]
    dtype = narrowest_integer((min(corners), max(corners)))
    codes = factors[0].cast(dtype) * factors[1].cast(dtype)
    return Scaled(codes, left.scale * right.scale, 0, a.dtype).dequantised()
