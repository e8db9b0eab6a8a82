"""Movement and reduction of values, in terms of the IR's primitives."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from onnx_fpga.frontend.algebra.integers import codes_for, common_scale, per_tensor
from onnx_fpga.frontend.values import limits
from onnx_fpga.frontend.values.builder import require
from onnx_fpga.frontend.values.value import (
    Value,
    broadcast_shape,
    clamp,
    emit,
    equal,
    is_nan,
    where,
    with_rank,
)
from onnx_fpga.ir.formula import Formula
from onnx_fpga.ir.ops import Combiner, Concat, Lookup, Map, Reduce
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import INT32, Array, DType, Scalar, extremes
from onnx_fpga.ir.view import Index, View

# Each lane has its own copy of such a table, and a larger one may be better off in DRAM.
_MAX_ELEMENTWISE_TABLE = 2**13


def checked_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


def checked_axes(axes: Iterable[int], rank: int) -> list[int]:
    result = [checked_axis(axis, rank) for axis in axes]
    require(len(set(result)) == len(result), f"the axes {result} repeat")
    return result


def resized(shape: Sequence[int], axis: int, *sizes: int) -> Shape:
    """`shape` with any number of dimensions in place of one."""
    return Shape((*shape[:axis], *sizes, *shape[axis + 1 :]))


def around(shape: Sequence[int], axis: int) -> Shape:
    """The elements before, along and after an axis."""
    return Shape((Shape(shape[:axis]).size, shape[axis], Shape(shape[axis + 1 :]).size))


def full(shape: Sequence[int], value: Scalar | Array, dtype: DType) -> Value:
    limits.check_constant(shape)
    return Value.of(np.broadcast_to(np.asarray(value, dtype), shape))


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector shaped to broadcast along one axis of a tensor."""
    return vector.reshape(*resized([1] * rank, axis, vector.shape.size))


def iota(shape: Sequence[int], axis: int, dtype: DType = INT32) -> Value:
    """Each element's position along an axis, to broadcast against `shape`."""
    limits.check_constant([shape[axis]])
    return along(Value.of(np.arange(shape[axis]), dtype), axis, len(shape))


def positions(count: int) -> Array:
    """The start of a table of positions along one axis."""
    limits.check_table(count)
    return np.arange(count)


def move_axis(x: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(target % x.rank, source % x.rank)
    return x.transpose(*order)


def view(x: Value, shape: Sequence[int], coordinates: Sequence[Index], fill: Scalar = 0) -> Value:
    if 0 in shape or 0 in x.shape:
        return full(shape, fill, x.dtype)
    return emit(View.of(x.shape, shape, coordinates, fill), x)


def select(x: Value, spans: Mapping[int, range], fill: Scalar = 0) -> Value:
    """Evenly spaced positions along some axes. Those outside `x` give `fill`."""
    ranges = [spans.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    if ranges == [range(size) for size in x.shape]:
        return x
    coordinates = [
        Index.of({axis: span.step if len(span) > 1 else 1}, span.start)
        for axis, span in enumerate(ranges)
    ]
    return view(x, [len(span) for span in ranges], coordinates, fill)


def pick(x: Value, axis: int, position: int) -> Value:
    """One position along an axis, without the axis."""
    return select(x, {axis: range(position, position + 1)}).reshape(*resized(x.shape, axis))


def split(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    size = x.shape[axis]
    require(sum(sizes) == size and min(sizes) >= 0, f"cannot split {size} into {list(sizes)}")
    return [select(x, {axis: range(*span)}) for span in pairwise([0, *accumulate(sizes)])]


def flip(x: Value, axis: int) -> Value:
    return select(x, {axis: range(x.shape[axis])[::-1]})


def take(x: Value, axis: int, table: Array) -> Value:
    """Any constant positions along an axis. Those outside `x` give 0."""
    size = x.shape[axis]
    limits.check_table(len(table))
    if len(table) == 0 or (len(table) == size and np.array_equal(table, np.arange(size))):
        return select(x, {axis: range(len(table))})
    shape, repeats = resized(x.shape, axis, len(table)), len(table) // max(size, 1)
    if repeats > 1 and np.array_equal(table, np.arange(size).repeat(repeats)):
        return insert_axis(x, axis + 1, repeats).reshape(*shape)
    coordinates = [Index.of({other: 1}) for other in range(x.rank)]
    coordinates[axis] = Index.of({axis: tuple(table.tolist())})
    return view(x, shape, coordinates)


def insert_axis(x: Value, axis: int, size: int) -> Value:
    """`x` repeated along a new axis."""
    before, after = x.shape[:axis], x.shape[axis:]
    return broadcast_to(x.reshape(*before, 1, *after), (*before, size, *after))


def broadcast_to(x: Value, shape: Sequence[int]) -> Value:
    require(broadcast_shape(x.shape, shape) == tuple(shape), f"{x.shape} exceeds {Shape(shape)}")
    x = with_rank(x, len(shape))
    if x.shape == tuple(shape):
        return x
    steps = [int(old == new) for old, new in zip(x.shape, shape)]
    return view(x, shape, [Index.of({axis: step}) for axis, step in enumerate(steps)])


def concat(parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in parts if part.shape.size] or parts
    axis = checked_axis(axis, parts[0].rank)
    if len({(part.rank, resized(part.shape, axis)) for part in parts}) > 1:
        require(False, f"cannot join {[part.shape for part in parts]} along axis {axis}")
    if len(parts) == 1:
        return parts[0]
    if scaled := common_scale(parts):
        return scaled[0].with_codes(concat([part.codes for part in scaled], axis))
    outer, _, inner = around(parts[0].shape, axis)
    widths = tuple(part.shape[axis] for part in parts)
    joined = emit(Concat(outer, widths, inner), *parts)
    return joined.reshape(*resized(parts[0].shape, axis, sum(widths)))


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([insert_axis(part, axis, 1) for part in parts], axis)


def lookup(table: Value, indices: Value) -> Value:
    """Rows of a [batch, entries, width] table, at [batch, count] indices."""
    require(table.shape[1] or not indices.shape.size, "it reads from an empty tensor")
    if scaled := per_tensor(table):
        return scaled.with_codes(lookup(scaled.codes, indices))
    is_small_list = table.shape.size == table.shape[1] <= _MAX_ELEMENTWISE_TABLE
    if is_small_list and table.constant is not None and indices.constant is None:
        return _tabulated(table.constant.ravel(), indices).reshape(*indices.shape, 1)
    return emit(Lookup(table.shape, indices.shape[1]), table, indices)


def _tabulated(entries: Array, indices: Value) -> Value:
    """A lookup as an elementwise op, which fuses with others and has any number of lanes."""
    low, high = indices.tensor.span
    if low < 0 or high >= len(entries):
        indices = clamp(indices, 0, min(len(entries) - 1, high) if high >= 0 else 0)
    table = Formula.operand(0, indices.dtype).cast(INT32).looked_up(entries)
    return emit(Map(table, (indices.shape,)), indices)


def elements(vector: Value, indices: Value) -> Value:
    """The elements of a vector at indices of any shape."""
    return lookup(vector.reshape(1, -1, 1), indices.reshape(1, -1)).reshape(*indices.shape)


def even_steps(indices: Value) -> Index | None:
    """Constant indices as a view's coordinate, if they step evenly along each of their axes."""
    if (rows := indices.constant) is None or not rows.size:
        return None
    first, places = int(rows.flat[0]), zip(rows.shape, indices.shape.strides)
    steps = [int(rows.flat[place]) - first if size > 1 else 0 for size, place in places]
    index = Index.of(dict(enumerate(steps)), first)
    return index if np.all(index.evaluate(rows.shape) == rows) else None


def take_along(x: Value, indices: Value, axis: int) -> Value:
    """As numpy's `take_along_axis`, without broadcasting."""
    if x.constant is None and (index := even_steps(indices)):
        coordinates = [index if n == axis else Index.of({n: 1}) for n in range(x.rank)]
        return view(x, indices.shape, coordinates)
    rows, wanted = move_axis(x, axis, -1), move_axis(indices, axis, -1)
    batch = Shape(rows.shape[:-1]).size
    found = lookup(rows.reshape(batch, x.shape[axis], 1), wanted.reshape(batch, wanted.shape[-1]))
    return move_axis(found.reshape(*wanted.shape), -1, axis)


def identity_of(combiner: Combiner, dtype: DType) -> Scalar:
    lowest, highest = extremes(dtype)
    return {"add": 0, "mul": 1, "min": highest, "max": lowest}[combiner]


def reduce(combiner: Combiner, x: Value, axes: Iterable[int]) -> Value:
    """The reduced axes stay, as dimensions of 1."""
    op = Reduce(combiner, x.shape, tuple(sorted(axis for axis in axes if x.shape[axis] != 1)))
    if x.shape.size == 0:
        return full(op.shape, identity_of(combiner, x.dtype), x.dtype)
    if op.axes and (scaled := codes_for(combiner, x, x.shape.size // op.shape.size)):
        return scaled.with_codes(emit(op, scaled.codes))
    return emit(op, x) if op.axes else x


def divide(a: Value, b: Value) -> Value:
    # Only a power of two has an exact reciprocal. With any other, 41 ones have a mean under 1.
    if b.constant is not None and b.dtype.kind == "f":
        inverse = 1 / b
        mantissas = np.frexp([b.constant, inverse.require_constant("divisor")])[0]
        if np.all(abs(mantissas) == 0.5):
            return a * inverse
    return a / b


def mean(x: Value, axes: Sequence[int]) -> Value:
    total, count = reduce("add", x, axes), Shape(x.shape[axis] for axis in axes).size
    return total if count == 1 else divide(total, Value.of(count, x.dtype))


def matches(x: Value, extreme: Value) -> Value:
    """Where `x` holds its minimum or maximum. A NaN is both."""
    return equal(x, extreme) | is_nan(x) if x.dtype.kind == "f" else equal(x, extreme)


def first_position(hits: Value, axis: int) -> Value:
    return reduce("min", where(hits, iota(hits.shape, axis), hits.shape[axis] - 1), [axis])
