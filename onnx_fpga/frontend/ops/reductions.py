"""Reductions, running totals and ranking."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from onnx_fpga.frontend import tensors
from onnx_fpga.frontend.builder import require
from onnx_fpga.frontend.ops.elementwise import float_function
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.tensors import checked_axis, iota, reduce
from onnx_fpga.frontend.value import (
    Value,
    apply,
    emit,
    equal,
    integer,
    integers,
    is_nan,
    where,
    widened,
)
from onnx_fpga.ir.ops import Combiner, Scan
from onnx_fpga.ir.types import BOOL, FLOAT64, INT32, INT64

Reduction: TypeAlias = Callable[[Value, Sequence[int]], Value]

# Each round of TopK is a few engines. Past this many, comparing all pairs takes less hardware.
_MOST_ROUNDS = 8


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


_register("ReduceSum", lambda x, axes: reduce("add", x, axes))
_register("ReduceProd", lambda x, axes: reduce("mul", x, axes))
_register("ReduceMin", lambda x, axes: reduce("min", x, axes))
_register("ReduceMax", lambda x, axes: reduce("max", x, axes))
_register("ReduceMean", widened(tensors.mean))
_register("ReduceL1", lambda x, axes: reduce("add", abs(x), axes))
_register("ReduceL2", widened(lambda x, axes: float_function("sqrt", reduce("add", x * x, axes))))
_register("ReduceSumSquare", widened(lambda x, axes: reduce("add", x * x, axes)))
_register("ReduceLogSum", widened(lambda x, axes: float_function("log", reduce("add", x, axes))))
_register("ReduceLogSumExp", _log_sum_exp)


def _register_search(op_type: str, combiner: Combiner) -> None:
    @built_in(op_type)
    def lowering(
        x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        axis = checked_axis(axis, x.rank)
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


@built_in("TopK")
def top_k(
    x: Value, k: Value | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, Value]:
    """The result is always sorted, which `sorted=0` allows."""
    axis, count = checked_axis(axis, x.rank), integer(k, "k")
    require(0 <= count <= x.shape[axis], f"k={count} does not suit axis {axis} of {x.shape}")
    keys = where(is_nan(x), np.inf, x) if x.dtype.kind == "f" else x
    search = _top_by_rounds if 0 < count <= _MOST_ROUNDS else _top_by_ranks
    indices = search(keys, count, axis, bool(largest))
    return tensors.take_along(x, indices, axis), indices.cast(INT64)


def _top_by_rounds(keys: Value, count: int, axis: int, largest: bool) -> Value:
    combiner: Combiner = "max" if largest else "min"
    remaining, found = Value.of(True, BOOL), []
    for _ in range(count):
        candidates = where(remaining, keys, tensors.identity_of(combiner, keys.dtype))
        hits = equal(keys, reduce(combiner, candidates, [axis])) & remaining
        found.append(tensors.first_position(hits, axis))
        remaining = remaining & ~equal(iota(keys.shape, axis), found[-1])
    return tensors.concat(found, axis)


def _top_by_ranks(keys: Value, count: int, axis: int, largest: bool) -> Value:
    """An element's rank is the number of rivals that beat it. Of two equals the earlier wins."""
    own, rival = tensors.insert_axis(keys, axis + 1, 1), tensors.insert_axis(keys, axis, 1)
    earlier = iota(rival.shape, axis + 1) < iota(own.shape, axis)
    beaten = (rival > own if largest else rival < own) | (equal(rival, own) & earlier)
    ranks = reduce("add", beaten.cast(INT32), [axis + 1]).reshape(*rival.shape)
    wanted = iota(tensors.resized(own.shape, axis, count), axis)
    found = tensors.first_position(equal(ranks, wanted), axis + 1)
    return _drop_axes(found, [axis + 1], keepdims=0)
