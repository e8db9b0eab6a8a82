"""The ops that take and give quantised integers: ONNX's own, and those of onnxruntime."""

from collections.abc import Callable
from typing import Any

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.integers import dequantise
from onnx_fpga.frontend.algebra.products import matmul
from onnx_fpga.frontend.algebra.windows import with_channels_last
from onnx_fpga.frontend.ops import activations, elementwise, pooling
from onnx_fpga.frontend.ops.convolution import conv
from onnx_fpga.frontend.ops.quantisation import (
    dequantize_linear,
    dynamic_quantize_linear,
    quantize_linear,
)
from onnx_fpga.frontend.registry import BUILT_IN_OPS, MICROSOFT, built_in
from onnx_fpga.frontend.values.builder import current, require
from onnx_fpga.frontend.values.value import Value, apply, clamp, where
from onnx_fpga.ir.types import FLOAT32, FLOAT64, INT32, DType, extremes

built_in("QuantizeLinear", MICROSOFT)(quantize_linear)
built_in("DequantizeLinear", MICROSOFT)(dequantize_linear)


def _steps(codes: Value, zero: Value | None, axis: int) -> Value:
    """`codes - zero` as floats with a scale of 1, whose products are summed in integers."""
    zero = Value.of(0) if zero is None else _along(zero, axis, codes.rank)
    return dequantise(codes, Value.of(1.0), zero, FLOAT32)


def _along(parameter: Value, axis: int, rank: int) -> Value:
    if parameter.shape.size == 1:
        return parameter.reshape()
    return tensors.along(parameter, axis % rank, rank) if parameter.rank == 1 else parameter


def _sums(product: Value) -> Value:
    return product.scaled.codes if product.scaled else product


def _saturated(steps: Value, dtype: DType) -> Value:
    return clamp(steps, *extremes(dtype)).cast(dtype)


def _requantised(sums: Value, factor: Value, zero: Value) -> Value:
    steps = apply("rint", sums.cast(FLOAT64) * factor.cast(FLOAT64))
    return _saturated(steps + zero.cast(FLOAT64), zero.dtype)


@built_in("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return _sums(matmul(_steps(a, a_zero, -2), _steps(b, b_zero, -1))).cast(INT32)


@built_in("MatMulIntegerToFloat", MICROSOFT)
def matmul_integer_to_float(
    a: Value, b: Value, a_scale: Value, b_scale: Value,
    a_zero: Value | None = None, b_zero: Value | None = None, bias: Value | None = None,
) -> Value:  # fmt: skip
    sums = matmul_integer(a, b, a_zero, b_zero)
    factor = _along(a_scale, -1, sums.rank).cast(FLOAT32) * b_scale.cast(FLOAT32)
    result = sums.cast(FLOAT32) * factor
    return (result if bias is None else result + bias.cast(FLOAT32)).cast(a_scale.dtype)


@built_in("DynamicQuantizeMatMul", MICROSOFT)
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    codes, scale, zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


@built_in("ConvInteger")
def conv_integer(
    x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **window: Any
) -> Value:
    return _sums(conv(_steps(x, x_zero, 1), _steps(w, w_zero, 0), **window)).cast(INT32)


@built_in("QLinearMatMul")
def qlinear_matmul(
    a: Value, a_scale: Value, a_zero: Value,
    b: Value, b_scale: Value, b_zero: Value,
    y_scale: Value, y_zero: Value,
) -> Value:  # fmt: skip
    sums = _sums(matmul(_steps(a, a_zero, -2), _steps(b, b_zero, -1)))
    factor = _along(a_scale, -2, sums.rank) * _along(b_scale, -1, sums.rank)
    factor = factor / _along(y_scale, -2, sums.rank)
    return _requantised(sums, factor, _along(y_zero, -2, sums.rank))


@built_in("QLinearConv")
def qlinear_conv(
    x: Value, x_scale: Value, x_zero: Value,
    w: Value, w_scale: Value, w_zero: Value,
    y_scale: Value, y_zero: Value,
    bias: Value | None = None,
    **window: Any,
) -> Value:  # fmt: skip
    sums = _sums(conv(_steps(x, x_zero, 1), _steps(w, w_zero, 0), **window)).cast(FLOAT64)
    if bias is not None:
        sums = sums + _along(bias, 1, x.rank).cast(FLOAT64)
    factor = x_scale.reshape() * _along(w_scale, 1, x.rank) / y_scale.reshape()
    # ONNX's reference adds this op's zero point before rounding. An odd one turns ties around.
    steps = sums * factor.cast(FLOAT64) + y_zero.reshape().cast(FLOAT64)
    return _saturated(apply("rint", steps), y_zero.dtype)


@built_in("QGemm", MICROSOFT)
def qgemm(
    a: Value, a_scale: Value, a_zero: Value | None,
    b: Value, b_scale: Value, b_zero: Value | None = None,
    c: Value | None = None, y_scale: Value | None = None, y_zero: Value | None = None,
    *, alpha: float = 1.0, transA: int = 0, transB: int = 0,
) -> Value:  # fmt: skip
    a, b = (x.transpose(1, 0) if turned else x for x, turned in ((a, transA), (b, transB)))
    sums = matmul_integer(a, b, a_zero, b_zero)
    sums = sums if c is None else sums + c
    factor = a_scale.reshape() * alpha * _along(b_scale, 1, 2)
    factor = factor if y_scale is None else factor / y_scale.reshape()
    if y_zero is None:
        return sums.cast(FLOAT32) * factor
    return _requantised(sums, factor, y_zero.reshape())


def _quantised_like(like: Value, y: Value, scale: Value, zero: Value | None = None) -> Value:
    return quantize_linear(y, scale, Value.of(0, like.dtype) if zero is None else zero)


def _register(op_type: str, function: Callable[..., Value], operands: int = 1) -> None:
    """A float op on codes. Each operand comes with its scale and zero point, and those of the
    result follow."""

    @built_in(op_type, MICROSOFT)
    def lowering(*inputs: Value, **attributes: Any) -> Value:
        floats = (dequantize_linear(*inputs[3 * n : 3 * n + 3]) for n in range(operands))
        return _quantised_like(inputs[0], function(*floats, **attributes), *inputs[3 * operands :])


def _in_either_layout(function: Callable[..., Any]) -> Callable[..., Value]:
    def lowering(*inputs: Value, channels_last: int = 0, **attributes: Any) -> Value:
        chosen = with_channels_last(function) if channels_last else function
        result: Value = chosen(*inputs, **attributes)
        return result

    return lowering


def _softmax(x: Value, *, opset: int, axis: int = -1) -> Value:
    with current().lowering(current().origin, opset, 1):
        result: Value = BUILT_IN_OPS["", "Softmax"](x, axis=axis)
    return result


built_in("QLinearConv", MICROSOFT)(_in_either_layout(qlinear_conv))
built_in("NhwcMaxPool", MICROSOFT)(with_channels_last(pooling.max_pool))
_register("QLinearSigmoid", activations.sigmoid)
_register("QLinearLeakyRelu", activations.leaky_relu)
_register("QLinearSoftmax", _softmax)
_register("QLinearAveragePool", _in_either_layout(pooling.average_pool))
_register("QLinearGlobalAveragePool", _in_either_layout(pooling.global_average_pool))
_register("QLinearAdd", Value.__add__, operands=2)
_register("QLinearMul", elementwise.mul, operands=2)


def _rescaled(triples: tuple[Value, ...], scale: Value, zero: Value) -> list[Value]:
    """Each run of codes, scale and zero point, as codes with another scale and zero point."""
    require(triples and len(triples) % 3 == 0, "each input needs a scale and a zero point")
    parts = (dequantize_linear(*triples[n : n + 3]) for n in range(0, len(triples), 3))
    return [quantize_linear(part, scale, zero) for part in parts]


@built_in("QLinearConcat", MICROSOFT)
def qlinear_concat(y_scale: Value, y_zero: Value, *inputs: Value, axis: int) -> Value:
    return tensors.concat(_rescaled(inputs, y_scale, y_zero), axis)


@built_in("QLinearWhere", MICROSOFT)
def qlinear_where(condition: Value, *inputs: Value) -> Value:
    return where(condition, *_rescaled(inputs[:6], *inputs[6:]))
