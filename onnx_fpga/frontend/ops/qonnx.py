"""QONNX's quantisers, which take and give floats that lie on a grid of any number of bits."""

from collections.abc import Callable

import numpy as np

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend.algebra.integers import dequantise
from onnx_fpga.frontend.ops.elementwise import div
from onnx_fpga.frontend.registry import built_in_qonnx
from onnx_fpga.frontend.values.builder import require, require_choice
from onnx_fpga.frontend.values.value import Value, apply, clamp, where, widened
from onnx_fpga.ir.types import (
    EXACT_BITS,
    FLOAT64,
    INT32,
    Array,
    holds,
    narrowest_integer,
    span_bits,
)

_MAX_BITS = 32
_EXPONENT_FIELD = 0xFF << 23


def _symmetric(operator: str, shift: float = 0) -> Callable[[Value], Value]:
    """Rounds the magnitude, and keeps the sign."""

    def rounded(x: Value) -> Value:
        size = apply(operator, abs(x) + shift)
        return where(x < 0, -size, size)

    return rounded


_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "ROUND": lambda x: apply("rint", x),
    "HALF_EVEN": lambda x: apply("rint", x),
    "CEIL": lambda x: apply("ceil", x),
    "FLOOR": lambda x: apply("floor", x),
    "UP": _symmetric("ceil"),
    "DOWN": _symmetric("floor"),
    "HALF_UP": _symmetric("floor", 0.5),
    "HALF_DOWN": _symmetric("ceil", -0.5),
}


def _rounded(x: Value, mode: str) -> Value:
    require_choice("rounding_mode", mode.upper(), list(_ROUNDINGS))
    return _ROUNDINGS[mode.upper()](x)


def _widths(bit_width: Value) -> Array:
    """One width, or one for each element. A width of 0 prunes an element."""
    widths = bit_width.require_constant("bit width").astype(FLOAT64)
    if not np.all(np.isin(widths, range(_MAX_BITS + 1))):
        raise UnsupportedError(
            f"its bit width is {np.unique(widths).tolist()}; use integers from 0 to {_MAX_BITS}"
        )
    return np.asarray(widths.flat[0]) if np.ptp(widths) == 0 else widths


def _saturated(steps: Value, bits: Array, signed: int, narrow: int, mode: str) -> Value:
    """Rounds to the integers of a width."""
    low = -(2.0 ** (bits - 1)) + bool(narrow) if signed else 0 * bits
    high = 2.0 ** (bits - 1) - 1 if signed else 2.0**bits - 1 - bool(narrow)
    # Only a width of 0 gives bounds that cross, and it leaves nothing but zero.
    bounds = (Value.of(np.where(bits > 0, bound, 0), steps.dtype) for bound in (low, high))
    return clamp(_rounded(steps, mode), *bounds)


def _steps(x: Value, scale: Value, zero: Value) -> Value:
    steps = div(x, scale.cast(x.dtype))
    return steps if zero.tensor.span == (0, 0) else steps + zero.cast(x.dtype)


def on_grid(steps: Value, scale: Value, zero: Value) -> Value:
    """Whole `steps`, scaled back."""
    if zero.constant is not None and not np.any(zero.constant % 1):
        zero = zero.cast(narrowest_integer(zero.tensor.span))
    dtype = narrowest_integer(span := steps.tensor.span)
    codes = steps.cast(dtype) if holds(dtype, span) and span_bits(span) <= EXACT_BITS else steps
    return dequantise(codes, scale, zero, steps.dtype, widest=4)


def _signs(x: Value) -> Value:
    return where(x >= 0, Value.of(1, x.dtype), -1)


@built_in_qonnx("Quant")
@built_in_qonnx("IntQuant")
def quant(
    x: Value,
    scale: Value,
    zero: Value,
    bit_width: Value,
    *,
    signed: int = 1,
    narrow: int = 1,
    rounding_mode: str = "ROUND",
) -> Value:
    steps, bits = _steps(x, scale, zero), _widths(bit_width)
    # Among several widths, as HGQ writes them, one signed bit holds -1 or 0.
    if signed and bits.size == 1 and bits == 1:
        return on_grid(_signs(steps), scale, zero)
    return on_grid(_saturated(steps, bits, signed, narrow, rounding_mode), scale, zero)


@built_in_qonnx("BipolarQuant")
def bipolar_quant(x: Value, scale: Value) -> Value:
    return on_grid(_signs(x), scale, Value.of(0))


@built_in_qonnx("Trunc")
def trunc(
    x: Value,
    scale: Value,
    zero: Value,
    input_bit_width: Value,
    *output: Value,
    rounding_mode: str = "FLOOR",
    signed: int = 1,
    narrow: int = 0,
) -> Value:
    """`output` is a bit width or, in the op's second version, a scale and a bit width. Only that
    version saturates."""
    require(len(output) in (1, 2), f"it takes 5 or 6 inputs, not {4 + len(output)}")
    steps, bits = apply("rint", _steps(x, scale, zero)), _widths(output[-1])
    if len(output) == 1:
        steps = _rounded(steps * 2.0 ** (bits - _widths(input_bit_width)), rounding_mode)
        return on_grid(steps, scale, zero)
    ratio = (output[0] / scale).require_constant("scale")
    shrink = Value.of(2 ** -np.rint(np.log2(ratio)), x.dtype)
    steps = _saturated(steps * shrink, bits, signed, narrow, rounding_mode)
    return on_grid(steps, output[0], zero.cast(x.dtype) * shrink)


@built_in_qonnx("FloatQuant")
@widened
def float_quant(
    x: Value,
    scale: Value,
    exponent_bit_width: Value,
    mantissa_bit_width: Value,
    exponent_bias: Value,
    max_val: Value,
    *,
    has_inf: int = 0,
    has_nan: int = 0,
    has_subnormal: int = 1,
    rounding_mode: str = "ROUND",
    saturation: int = 1,
) -> Value:
    """As in qonnx, the grid has subnormals whatever `has_subnormal` says of their encoding."""
    require_choice("the input's type", x.dtype.name, ["float32"])
    if not (saturation or has_inf or has_nan):
        raise UnsupportedError("saturation=0 needs has_inf=1 or has_nan=1")
    exponent, mantissa = _widths(exponent_bit_width), _widths(mantissa_bit_width)
    bias = exponent_bias.require_constant("exponent bias").astype(FLOAT64)
    with np.errstate(over="ignore"):
        largest = (2 - 2.0**-mantissa) * 2.0 ** (2.0**exponent - 1 - bias)
    limit = apply("min", max_val.cast(x.dtype), np.asarray(largest))
    # Anything past twice the limit overflows alike, and infinity has no place on a grid.
    x = clamp(div(x, scale.cast(x.dtype)), limit * -2, limit * 2)
    octave = apply("bitcast", apply("bitcast", x, dtype=INT32) & _EXPONENT_FIELD, dtype=x.dtype)
    step = apply("max", octave, np.asarray(2.0 ** (1 - bias))) * np.asarray(2.0**-mantissa)
    y = _rounded(x / step, rounding_mode) * step
    if saturation:
        y = clamp(y, -limit, limit)
    else:
        y = where(abs(y) > limit, y * np.inf if has_inf else np.nan, y)
    return y * scale.cast(x.dtype)
