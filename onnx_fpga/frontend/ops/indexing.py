"""Reads and writes at indices. Constant indices become views, and others lookups."""

from dataclasses import replace

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.tensors import around, checked_axis, iota, move_axis, resized
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values import checks, limits
from onnx_fpga.frontend.values.builder import current, require, require_choice
from onnx_fpga.frontend.values.value import (
    Value,
    apply,
    clamp,
    emit,
    equal,
    integer,
    where,
    widened,
)
from onnx_fpga.ir.ops import Combiner, Scatter
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import INT64, Array
from onnx_fpga.ir.view import Index, View

_COMBINERS: dict[str, Combiner | None] = {
    "none": None, "add": "add", "mul": "mul", "min": "min", "max": "max",
}  # fmt: skip


def checked_positions(
    indices: Value,
    size: int | Array,
    stride: int | Array = 1,
    *,
    from_end: bool = True,
    spare: int | None = None,
) -> Value:
    """Checked indices into an axis, times its stride. With `from_end`, negative ones count from its
    end. One outside the axis raises a fault, and gives `spare`, or else the nearest position."""
    lowest = -size if from_end else 0
    checked = places = checks.within(indices, lowest, size - 1, "an index")
    if from_end and indices.tensor.span[0] < 0:
        places = where(checked < 0, checked + size, checked)
    inside = places if places is indices else clamp(places, 0, size - 1)
    scaled = inside if np.all(stride == 1) else inside * stride
    if spare is None or checked is indices:
        return scaled
    return where((checked < lowest) | (checked >= size), spare, scaled)


def _row_numbers(indices: Value, shape: Shape, spare: int | None = None) -> Value:
    """Coordinates in `shape`, listed along the last axis, as row-major positions."""
    steps = checked_positions(indices, np.array(shape), np.array(shape.strides), spare=spare)
    return tensors.reduce("add", steps, [indices.rank - 1])


def _read_rows(table: Value, indices: Value) -> Value:
    """As `tensors.lookup`, but a view where one list of constant indices serves every batch."""
    rows = indices.constant
    if rows is not None and table.constant is None and rows.size and np.all(rows == rows[0]):
        return tensors.take(table, 1, rows[0])
    return tensors.lookup(table, indices)


def _as_window(x: Value, axis: int, rows: Array) -> Value | None:
    """Indices that step evenly along two axes are a sliding window, as PyTorch's unfold writes."""
    if rows.ndim != 2 or not (even := tensors.even_steps(Value.of(rows))):
        return None
    steps = {axis + own: step for own, step in even.terms if isinstance(step, int) and step > 0}
    if len(steps) < 2:
        return None
    shape, index = resized(x.shape, axis, *rows.shape), Index.of(steps, even.offset)
    coordinates = [Index.of({other + (other > axis): 1}) for other in range(x.rank)]
    coordinates[axis] = index
    return tensors.view(x, shape, coordinates)


@built_in("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = checked_axis(axis, x.rank)
    rows = checked_positions(indices, x.shape[axis]).reshape(indices.shape.size)
    shape = resized(x.shape, axis, *indices.shape)
    if rows.constant is not None:
        if (window := _as_window(x, axis, rows.constant.reshape(indices.shape))) is not None:
            return window
        return tensors.take(x, axis, rows.constant).reshape(*shape)
    outer, size, inner = tensors.around(x.shape, axis)
    if x.constant is not None:
        # One wide row per index, so that the indices are read once.
        table = move_axis(x.reshape(outer, size, inner), 1, 0).reshape(1, size, -1)
        found = tensors.lookup(table, rows.reshape(1, -1)).reshape(-1, outer, inner)
        return (move_axis(found, 1, 0) if outer > 1 else found).reshape(*shape)
    found = tensors.lookup(x.reshape(outer, size, inner), tensors.insert_axis(rows, 0, outer))
    return found.reshape(*shape)


def rows_at(table: Value, numbers: Value, axis: int = 0) -> Value:
    """As Gather, for ops in which a negative number is an error."""
    return gather(table, checked_positions(numbers, table.shape[axis], from_end=False), axis=axis)


def _require_within(indices: Value, x: Value, axis: int) -> None:
    fits = all(n == axis or i <= size for n, (i, size) in enumerate(zip(indices.shape, x.shape)))
    require(fits and indices.rank == x.rank, f"its indices {indices.shape} exceed {x.shape}")


@built_in("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = checked_axis(axis, x.rank)
    _require_within(indices, x, axis)
    x = tensors.select(x, {n: range(size) for n, size in enumerate(indices.shape) if n != axis})
    return tensors.take_along(x, checked_positions(indices, x.shape[axis]), axis)


@built_in("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    end = batch_dims + indices.shape[-1]
    require(
        end <= x.rank and indices.shape[:batch_dims] == x.shape[:batch_dims],
        f"its indices {indices.shape} do not suit {x.shape}",
    )
    batch, indexed = Shape(x.shape[:batch_dims]).size, Shape(x.shape[batch_dims:end])
    rows = _row_numbers(indices, indexed).reshape(batch, -1)
    found = _read_rows(x.reshape(batch, indexed.size, -1), rows)
    return found.reshape(*indices.shape[:-1], *x.shape[end:])


@built_in("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    kept = Value.of(np.flatnonzero(condition.require_constant("condition")))
    return gather(x.reshape(-1), kept) if axis is None else gather(x, kept, axis=axis)


def _overwrite(x: Value, updates: Value, axis: int, rows: Array) -> Value:
    """`x` with the constant positions `rows` along an axis replaced."""
    size, first = x.shape[axis], int(rows[0])
    if np.array_equal(rows, first + np.arange(len(rows))):
        head = tensors.select(x, {axis: range(first)})
        tail = tensors.select(x, {axis: range(first + len(rows), size)})
        return tensors.concat([head, updates, tail], axis)
    sources = tensors.positions(size)
    sources[rows] = size + np.arange(len(rows))
    return tensors.take(tensors.concat([x, updates], axis), axis, sources)


@widened
def _scatter_mean(table: Value, indices: Value, updates: Value) -> Value:
    """The old element counts as one of those averaged."""
    require_choice("for a mean, the type", table.dtype.name, ["float32", "float64"])
    old, new = (tensors.full((*x.shape[:2], 1), 1, table.dtype) for x in (table, updates))
    return scatter_rows(table, indices, updates, "add") / scatter_rows(old, indices, new, "add")


def scatter_rows(table: Value, indices: Value, updates: Value, reduction: str = "none") -> Value:
    """A [batch, entries, width] table after [batch, count, width] updates. An index past the table
    changes nothing."""
    require_choice("reduction", reduction, [*_COMBINERS, "mean"])
    if reduction == "mean":
        return _scatter_mean(table, indices, updates)
    if updates.shape.size == 0:
        return table
    rows = indices.constant
    if rows is not None and reduction == "none" and np.all(rows == rows[0]):
        return _overwrite(table, updates, 1, rows[0])
    op = Scatter(table.shape, indices.shape[1], _COMBINERS[reduction])
    return emit(op, table, indices, updates)


def _one_for_each_row(indices: Value, axis: int) -> Value | None:
    """The indices before they were broadcast along all axes after `axis`, if they were. Graph
    networks do that to update whole rows."""
    if (known := indices.constant) is not None:
        runs = known.reshape(*indices.shape[: axis + 1], -1)
        return Value.of(runs[..., 0]) if np.all(runs == runs[..., :1]) else None
    node = current().producers.get(indices.tensor)
    if node is None or not isinstance(view := node.op, View) or view.guards:
        return None
    if view.result != indices.shape or any(a > axis for a, _ in view.address.terms):
        return None
    rows = Shape(size if a <= axis else 1 for a, size in enumerate(view.result))
    return emit(replace(view, result=rows), Value(node.inputs[0]))


@built_in("Scatter")
@built_in("ScatterElements")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis = checked_axis(axis, x.rank)
    _require_within(indices, x, axis)
    require(indices.shape == updates.shape, f"its updates {updates.shape} are not {indices.shape}")
    if updates.shape.size == 0:
        return x
    covers = resized(indices.shape, axis) == resized(x.shape, axis)
    if covers and (per_row := _one_for_each_row(indices, axis)) is not None:
        outer, size, inner = around(x.shape, axis)
        per_row = checked_positions(per_row, size, spare=size).reshape(outer, -1)
        whole = x.reshape(outer, size, inner), per_row, updates.reshape(outer, -1, inner)
        return scatter_rows(*whole, reduction).reshape(*x.shape)
    size = x.shape[axis]
    if not covers:
        places = checked_positions(indices, size, x.shape.strides[axis], spare=x.shape.size)
        for other, stride in enumerate(x.shape.strides):
            if other != axis:
                places = places + iota(indices.shape, other, indices.dtype) * stride
        flat = x.reshape(1, -1, 1), places.reshape(1, -1), updates.reshape(1, -1, 1)
        return scatter_rows(*flat, reduction).reshape(*x.shape)
    indices, count = checked_positions(indices, size, spare=size), indices.shape[axis]
    table, indices, updates = (move_axis(value, axis, -1) for value in (x, indices, updates))
    rows = table.reshape(-1, size, 1), indices.reshape(-1, count), updates.reshape(-1, count, 1)
    return move_axis(scatter_rows(*rows, reduction).reshape(*table.shape), -1, axis)


def _slice_assignment(rows: Array, indexed: Shape) -> tuple[int, Array] | None:
    """The axis and the positions along it, if `rows` cover every other axis whole and in order."""
    for axis in range(len(indexed)):
        outer, size, inner = tensors.around(indexed, axis)
        if rows.size % (outer * inner) == 0:
            grid = rows.reshape(outer, -1, inner)
            chosen = grid[0, :, 0] // inner % size
            starts = np.arange(outer)[:, None] * size + chosen
            if np.array_equal(grid, starts[..., None] * inner + np.arange(inner)):
                return axis, chosen
    return None


@built_in("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    depth = indices.shape[-1]
    require(
        depth <= x.rank and updates.shape == (*indices.shape[:-1], *x.shape[depth:]),
        f"its indices {indices.shape} and updates {updates.shape} do not suit {x.shape}",
    )
    if updates.shape.size == 0:
        return x
    indexed = Shape(x.shape[:depth])
    rows = _row_numbers(indices, indexed, spare=indexed.size).reshape(1, -1)
    plain = reduction == "none"
    if plain and rows.constant is not None and (found := _slice_assignment(rows.constant, indexed)):
        axis, chosen = found
        return _overwrite(x, updates.reshape(*resized(x.shape, axis, len(chosen))), axis, chosen)
    table, updates = x.reshape(1, indexed.size, -1), updates.reshape(*rows.shape, -1)
    return scatter_rows(table, rows, updates, reduction).reshape(*x.shape)


@built_in("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    write_indices: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    require_choice("mode", mode, ["linear", "circular"])
    axis = checked_axis(axis, cache.rank)
    outer, size, inner = tensors.around(cache.shape, axis)
    count = update.shape[axis]
    rows = iota(update.shape[: axis + 1], axis, INT64)
    if write_indices is not None:
        rows = rows + tensors.along(write_indices, 0, axis + 1)
    rows = where(rows < 0, rows, apply("rem", rows, size)) if mode == "circular" else rows
    rows = checked_positions(rows, size, from_end=False, spare=size)
    rows = tensors.broadcast_to(rows, update.shape[: axis + 1]).reshape(outer, count)
    table, update = cache.reshape(outer, size, inner), update.reshape(outer, count, inner)
    return scatter_rows(table, rows, update).reshape(*cache.shape)


@built_in("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    axis, size = checked_axis(axis, indices.rank + 1), integer(depth, "depth")
    limits.check_constant([size])
    indices = tensors.insert_axis(indices.cast(INT64), axis, 1)
    classes = iota(resized(indices.shape, axis, size), axis, INT64)
    hot = equal(where(indices < 0, indices + size, indices), classes)
    return where(hot, tensors.pick(values, 0, 1), tensors.pick(values, 0, 0))


@built_in("ReverseSequence")
def reverse_sequence(
    x: Value, sequence_lens: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    require_choice("(batch_axis, time_axis)", (batch_axis, time_axis), [(0, 1), (1, 0)])
    x = move_axis(x, batch_axis, 0)
    lengths = checks.within(sequence_lens, 0, x.shape[1], "a length").reshape(x.shape[0], 1)
    steps = iota(x.shape[:2], 1, INT64)
    sources = where(steps < lengths, lengths - 1 - steps, steps)
    found = _read_rows(x.reshape(*x.shape[:2], -1), sources)
    return move_axis(found.reshape(*x.shape), 0, batch_axis)
