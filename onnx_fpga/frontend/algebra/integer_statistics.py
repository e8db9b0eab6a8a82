"""Means and norms of integers, whose sums may not fit the type that their results fit."""

from collections.abc import Sequence

import numpy as np

from onnx_fpga.frontend.algebra.tensors import reduce
from onnx_fpga.frontend.values.value import Value, apply, equal, where
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import FLOAT32, INT64, DType, extremes, holds, narrowest_integer

_UINT64: DType = np.dtype(np.uint64)
_HALF_BITS = 32


def _terms(x: Value, axes: Sequence[int]) -> int:
    return Shape(x.shape[axis] for axis in axes).size


def mean(x: Value, axes: Sequence[int]) -> Value:
    """Rounds towards zero."""
    count, (low, high) = _terms(x, axes), x.tensor.span
    span = min(low, 0) * count, max(high, 1) * count
    if holds(INT64, span):
        return (reduce("add", x.cast(narrowest_integer(span)), axes) / count).cast(x.dtype)
    # Long division, with the two halves of each element summed apart.
    upper = reduce("add", apply("shr", x, _HALF_BITS).cast(INT64), axes)
    lower = reduce("add", (x & (1 << _HALF_BITS) - 1).cast(INT64), axes)
    leading = upper / count - (apply("rem", upper, count) < 0).cast(INT64)
    rest = apply("shl", upper - leading * count, _HALF_BITS) + lower
    floor = apply("shl", leading.cast(_UINT64), _HALF_BITS) + (rest / count).cast(_UINT64)
    floor = floor.cast(x.dtype)
    return floor + ((floor < 0) & ~equal(apply("rem", rest, count), 0)).cast(x.dtype)


def _power_sum(x: Value, axes: Sequence[int], power: int) -> tuple[Value, Value]:
    """The sum of `abs(x) ** power` in 64 bits, and a float32 estimate that cannot wrap."""
    size = x.cast(_UINT64)
    size = where(x < 0, 0 - size, size) if x.dtype.kind == "i" else size
    exact = reduce("add", size if power == 1 else size * size, axes)
    if holds(_UINT64, (0, max(map(abs, x.tensor.span)) ** power * _terms(x, axes))):
        return exact, exact.cast(FLOAT32)
    rough = size.cast(FLOAT32)
    return exact, reduce("add", rough if power == 1 else rough * rough, axes)


def _has_wrapped(exact: Value, estimate: Value) -> Value:
    return estimate - exact.cast(FLOAT32) > 2.0**63


def _saturated(result: Value, too_large: Value, dtype: DType) -> Value:
    highest = extremes(dtype)[1]
    return where(too_large, highest, apply("min", result, highest)).cast(dtype)


def power_sum(x: Value, axes: Sequence[int], power: int) -> Value:
    """A sum that the type cannot hold gives its highest value, as in onnxruntime."""
    exact, estimate = _power_sum(x, axes, power)
    return _saturated(exact, _has_wrapped(exact, estimate), x.dtype)


def length(x: Value, axes: Sequence[int]) -> Value:
    """Exact while the sum of squares fits 64 bits, and then as precise as float32."""
    exact, estimate = _power_sum(x, axes, 2)
    rough = apply("sqrt", estimate)
    beyond = apply("min", rough, 2.0**64 - 2.0**40).cast(_UINT64)
    result = where(_has_wrapped(exact, estimate), beyond, _square_root(exact))
    return _saturated(result, rough >= 2.0**64, x.dtype)


def _square_root(x: Value) -> Value:
    """float32's root, a step of Newton's method to come within one, and a last correction."""

    def excess(root: Value) -> Value:
        return (x - root * root).cast(INT64)

    rough = apply("sqrt", x.cast(FLOAT32))
    root = rough.cast(_UINT64)
    step = apply("rint", excess(root).cast(FLOAT32) / (rough * 2 + 1))
    root = root + step.cast(INT64).cast(_UINT64)
    return root - (excess(root) < 0).cast(_UINT64)
