"""Reductions, searches and running totals."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from onnx_fpga.frontend.algebra import integer_statistics, tensors
from onnx_fpga.frontend.algebra.integers import per_tensor
from onnx_fpga.frontend.algebra.tensors import checked_axis, iota, reduce
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values.value import Value, apply, emit, integer, integers, where, widened
from onnx_fpga.ir.ops import Combiner, Scan
from onnx_fpga.ir.types import FLOAT32, FLOAT64, INT64

Reduction: TypeAlias = Callable[[Value, Sequence[int]], Value]


def _drop_axes(x: Value, axes: Sequence[int], keepdims: int) -> Value:
    return x.reshape(*(size for n, size in enumerate(x.shape) if keepdims or n not in axes))


def _register(op_type: str, reduction: Reduction) -> None:
    @built_in(op_type)
    def lowering(
        x: Value,
        axes: Value | Sequence[int] = (),
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        chosen = sorted({checked_axis(axis, x.rank) for axis in integers(axes, "axes")})
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(x.rank))
        return _drop_axes(reduction(x, chosen), chosen, keepdims)


@widened
def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    if x.dtype.kind in "iu":
        return _log_sum_exp(x.cast(FLOAT64), axes).cast(x.dtype)
    largest = reduce("max", x, axes)
    shift = where(abs(largest) < np.inf, largest, 0)
    return apply("log", reduce("add", apply("exp", x - shift), axes)) + shift


@widened
def _log_sum(x: Value, axes: Sequence[int]) -> Value:
    if x.dtype.kind in "iu":
        return _log_sum(x.cast(FLOAT32), axes).cast(x.dtype)
    return apply("log", reduce("add", x, axes))


def _magnitudes(x: Value, axes: Sequence[int]) -> Value:
    return reduce("add", abs(x), axes)


def _squares(x: Value, axes: Sequence[int]) -> Value:
    return reduce("add", x * x, axes)


def _by_type(for_floats: Reduction, for_integers: Reduction) -> Reduction:
    return widened(lambda x, axes: (for_integers if x.dtype.kind in "iu" else for_floats)(x, axes))


_register("ReduceSum", lambda x, axes: reduce("add", x, axes))
_register("ReduceProd", lambda x, axes: reduce("mul", x, axes))
_register("ReduceMin", lambda x, axes: reduce("min", x, axes))
_register("ReduceMax", lambda x, axes: reduce("max", x, axes))
_register("ReduceMean", _by_type(tensors.mean, integer_statistics.mean))
_register("ReduceL1", _by_type(_magnitudes, partial(integer_statistics.power_sum, power=1)))
_register("ReduceSumSquare", _by_type(_squares, partial(integer_statistics.power_sum, power=2)))
_register(
    "ReduceL2",
    _by_type(lambda x, axes: apply("sqrt", _squares(x, axes)), integer_statistics.length),
)
_register("ReduceLogSum", _log_sum)
_register("ReduceLogSumExp", _log_sum_exp)


def _register_search(op_type: str, combiner: Combiner) -> None:
    @built_in(op_type)
    def lowering(
        x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        axis = checked_axis(axis, x.rank)
        if (scaled := per_tensor(x)) and scaled.codes.dtype.itemsize <= 2 and x.dtype == FLOAT32:
            x = scaled.codes  # Such codes are in the order of their floats, which all differ.
        hits = tensors.matches(x, reduce(combiner, x, [axis]))
        if select_last_index:
            found = reduce("max", where(hits, iota(x.shape, axis), 0), [axis])
        else:
            found = tensors.first_position(hits, axis)
        return _drop_axes(found.cast(INT64), [axis], keepdims)


_register_search("ArgMin", "min")
_register_search("ArgMax", "max")


def _register_running_total(op_type: str, combiner: Combiner) -> None:
    @built_in(op_type)
    def lowering(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        along = checked_axis(integer(axis, "axis"), x.rank)
        x = tensors.flip(x, along) if reverse else x
        if exclusive:
            earlier = {along: range(-1, x.shape[along] - 1)}
            x = tensors.select(x, earlier, tensors.identity_of(combiner, x.dtype))
        totals = emit(Scan(combiner, tensors.around(x.shape, along)), x).reshape(*x.shape)
        return tensors.flip(totals, along) if reverse else totals


_register_running_total("CumSum", "add")
_register_running_total("CumProd", "mul")
