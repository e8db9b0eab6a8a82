"""QONNX's quantisers, which take and give floats that lie on a grid of any number of bits."""

from collections.abc import Callable

import numpy as np

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend.builder import require, require_choice
from onnx_fpga.frontend.integers import dequantise
from onnx_fpga.frontend.ops.elementwise import div
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.value import Value, apply, clamp, where
from onnx_fpga.ir.types import Span, narrowest_integer

# Early exports left the domain empty.
_DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas", "")
_MAX_BITS = 32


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


def _width(bit_width: Value) -> int:
    widths = np.unique(bit_width.require_constant("bit width")).tolist()
    if len(widths) != 1 or widths[0] not in range(1, _MAX_BITS + 1):
        raise UnsupportedError(f"its bit width is {widths}; use one from 1 to {_MAX_BITS}")
    return int(widths[0])


def _span(bits: int, signed: int, narrow: int) -> Span:
    if signed:
        return -(1 << bits - 1) + bool(narrow), (1 << bits - 1) - 1
    return 0, (1 << bits) - 1 - bool(narrow)


def _steps(x: Value, scale: Value, zero: Value) -> Value:
    steps = div(x, scale.cast(x.dtype))
    return steps if zero.tensor.span == (0, 0) else steps + zero.cast(x.dtype)


def _on_grid(steps: Value, span: Span, scale: Value, zero: Value) -> Value:
    """Whole `steps` within `span`, scaled back."""
    if zero.constant is not None and not np.any(zero.constant % 1):
        zero = zero.cast(narrowest_integer(zero.tensor.span))
    dtype = narrowest_integer(span)
    codes = steps.cast(dtype) if dtype.itemsize <= 2 else steps
    return dequantise(codes, scale, zero, steps.dtype)


def _signs(x: Value) -> Value:
    return where(x >= 0, Value.of(1, x.dtype), -1)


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
    steps, bits = _steps(x, scale, zero), _width(bit_width)
    if bits == 1 and signed:
        return _on_grid(_signs(steps), (-1, 1), scale, zero)
    span = _span(bits, signed, narrow)
    return _on_grid(clamp(_rounded(steps, rounding_mode), *span), span, scale, zero)


def bipolar_quant(x: Value, scale: Value) -> Value:
    return _on_grid(_signs(x), (-1, 1), scale, Value.of(0))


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
    steps, bits = apply("rint", _steps(x, scale, zero)), _width(output[-1])
    if len(output) == 1:
        steps = _rounded(steps * 2.0 ** (bits - _width(input_bit_width)), rounding_mode)
        return _on_grid(steps, steps.tensor.span, scale, zero)
    ratio = (output[0] / scale).require_constant("scale")
    shrink, span = Value.of(2 ** -np.rint(np.log2(ratio)), x.dtype), _span(bits, signed, narrow)
    steps = clamp(_rounded(steps * shrink, rounding_mode), *span)
    return _on_grid(steps, span, output[0], zero.cast(x.dtype) * shrink)


for _domain in _DOMAINS:
    built_in("Quant", _domain)(quant)
    built_in("IntQuant", _domain)(quant)
    built_in("BipolarQuant", _domain)(bipolar_quant)
    built_in("Trunc", _domain)(trunc)
