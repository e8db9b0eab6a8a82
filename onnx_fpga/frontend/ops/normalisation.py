"""Softmax and the normalisations."""

from collections.abc import Callable, Sequence

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.tensors import checked_axis, mean, reduce
from onnx_fpga.frontend.model.loading import element_type
from onnx_fpga.frontend.ops.elementwise import power
from onnx_fpga.frontend.ops.logarithms import log_sum_exp_shifted
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values.builder import current, require, require_choice
from onnx_fpga.frontend.values.value import Value, apply, equal, where, widened
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import FLOAT32, FLOAT64, working_type
from onnx_fpga.ir.view import Index

_FLOAT16_MAX = 65504


def _register_softmax(op_type: str, function: Callable[[Value, Sequence[int]], Value]) -> None:
    @built_in(op_type)
    def lowering(x: Value, *, axis: int | None = None) -> Value:
        if current().opset >= 13:
            return function(x, [checked_axis(-1 if axis is None else axis, x.rank)])
        # Older opsets take the axis and all that follow it as one.
        return function(x, range(checked_axis(1 if axis is None else axis, x.rank), x.rank))


def softmax(x: Value, axes: Sequence[int]) -> Value:
    wide = x.cast(working_type(x.dtype))
    # ONNX's definition keeps the exponentials and their sum in the input's type. float16 answers
    # match it only if they round there too, which is safe while the sum cannot overflow.
    stored = x.dtype if Shape(x.shape[axis] for axis in axes).size <= _FLOAT16_MAX else wide.dtype
    weights = apply("exp", wide - reduce("max", wide, axes)).cast(stored)
    total = reduce("add", weights, axes)
    return (weights.cast(wide.dtype) * (1 / total.cast(wide.dtype))).cast(x.dtype)


@widened
def _log_softmax(x: Value, axes: Sequence[int]) -> Value:
    shifted = x - reduce("max", x, axes)
    return shifted - log_sum_exp_shifted(shifted, axes)


def _hardmax(x: Value, axes: Sequence[int]) -> Value:
    axis = axes[0]
    rows = x.reshape(*x.shape[:axis], -1, *x.shape[axes[-1] + 1 :])
    first = tensors.first_position(tensors.matches(rows, reduce("max", rows, [axis])), axis)
    return equal(tensors.iota(rows.shape, axis), first).cast(x.dtype).reshape(*x.shape)


_register_softmax("Softmax", softmax)
_register_softmax("LogSoftmax", _log_softmax)
_register_softmax("Hardmax", _hardmax)


def _inverse_root(x: Value) -> Value:
    return 1 / apply("sqrt", x)


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, the deviations from it, and the variance."""
    average = mean(x, axes)
    deviations = x - average
    return average, deviations, mean(deviations * deviations, axes)


def _stashed(x: Value, stash_type: int) -> Value:
    """`x` in the type for statistics: the one asked for, but no less than float32 or its own."""
    return x.cast(FLOAT64 if FLOAT64 in (x.dtype, element_type(stash_type)) else FLOAT32)


def _per_channel(parameter: Value, x: Value) -> Value:
    """A [C] or [C, spatial...] parameter, shaped and typed to meet an NC... tensor."""
    return parameter.cast(x.dtype).reshape(*parameter.shape, *[1] * (x.rank - 1 - parameter.rank))


@built_in("BatchNormalization")
def batch_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    input_mean: Value,
    input_var: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: int = 1,
) -> list[Value]:
    """`spatial=0` shows in the shapes of the parameters."""
    require_choice("is_test", is_test, [1])
    wide = _stashed(x, 1)
    gain, offset, average, variance = (
        _per_channel(parameter, wide) for parameter in (scale, bias, input_mean, input_var)
    )
    running = []
    if training_mode:
        average, _, variance = _moments(wide, [0, *range(2, x.rank)])
        for old, new in (input_mean, average), (input_var, variance):
            blend = old.cast(wide.dtype) * momentum + new.reshape(*old.shape) * (1 - momentum)
            running.append(blend.cast(old.dtype))
    gain = gain * _inverse_root(variance + epsilon)
    return [(wide * gain + (offset - average * gain)).cast(x.dtype), *running]


@built_in("InstanceNormalization")
@widened
def instance_normalization(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    _, deviations, variance = _moments(x, range(2, x.rank))
    gain = _inverse_root(variance + epsilon) * _per_channel(scale, x)
    return deviations * gain + _per_channel(bias, x)


@built_in("GroupNormalization")
def group_normalization(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    groups = _stashed(x, stash_type).reshape(x.shape[0], num_groups, -1, *x.shape[2:])
    _, deviations, variance = _moments(groups, range(2, groups.rank))
    # Opset 18 has a parameter per group, and later ones a parameter per channel.
    scale, bias = (_per_channel(p.reshape(num_groups, -1), groups) for p in (scale, bias))
    result = deviations * (_inverse_root(variance + epsilon) * scale) + bias
    return result.cast(x.dtype).reshape(*x.shape)


@built_in("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    wide = _stashed(x, stash_type)
    average, deviations, variance = _moments(wide, range(checked_axis(axis, x.rank), x.rank))
    inverse = _inverse_root(variance + epsilon)
    result = deviations * inverse * scale.cast(wide.dtype)
    result = result if bias is None else result + bias.cast(wide.dtype)
    statistics = [average, inverse][: current().outputs - 1]
    return [result.cast(x.dtype), *(value.cast(element_type(stash_type)) for value in statistics)]


@built_in("RMSNormalization")
@built_in("SimplifiedLayerNormalization")
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    """Only onnxruntime's older op, the second name, has the second output."""
    wide = _stashed(x, stash_type)
    squares = mean(wide * wide, range(checked_axis(axis, x.rank), x.rank))
    inverse = _inverse_root(squares + epsilon)
    result = (wide * inverse * scale.cast(wide.dtype)).cast(scale.dtype)
    return [result, inverse.cast(element_type(stash_type))] if current().outputs > 1 else [result]


@built_in("LpNormalization")
@widened
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    require_choice("p", p, [1, 2])
    norm = power(reduce("add", x * x if p == 2 else abs(x), [checked_axis(axis, x.rank)]), 1 / p)
    return where(equal(norm, 0), 0, x / norm)


@built_in("LRN")
@widened
def local_response_normalization(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    require(size > 0, f"size={size} is not positive")
    squares = tensors.move_axis(x * x, 1, -1)
    coordinates = [Index.of({axis: 1}) for axis in range(x.rank - 1)]
    coordinates.append(Index.of({x.rank - 1: 1, x.rank: 1}, -((size - 1) // 2)))
    neighbours = tensors.view(squares, Shape((*squares.shape, size)), coordinates)
    totals = reduce("add", neighbours, [x.rank]).reshape(*squares.shape)
    return x * power(tensors.move_axis(totals, -1, 1) * (alpha / size) + bias, -beta)
