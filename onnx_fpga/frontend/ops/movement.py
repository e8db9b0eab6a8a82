"""Ops that rearrange elements in a way that is known at compile time."""

from collections.abc import Sequence

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.tensors import checked_axes, checked_axis
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values.builder import current, require, require_choice
from onnx_fpga.frontend.values.containers import Item
from onnx_fpga.frontend.values.value import Value, broadcast_shape, integers, where
from onnx_fpga.ir.shape import Shape, ceil_div
from onnx_fpga.ir.types import BOOL, INT64


@built_in("Identity")
def identity(x: Item) -> Item:
    return x


@built_in("Reshape")
def reshape(x: Value, shape: Value | Sequence[int], *, allowzero: int = 0) -> Value:
    dims = integers(shape, "shape")
    return x.reshape(*(size if size or allowzero else x.shape[n] for n, size in enumerate(dims)))


@built_in("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return x.reshape(Shape(x.shape[:axis]).size, Shape(x.shape[axis:]).size)


@built_in("Squeeze")
def squeeze(x: Value, axes: Value | Sequence[int] = ()) -> Value:
    units = [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = {checked_axis(axis, x.rank) for axis in integers(axes, "axes")} or set(units)
    require(dropped <= set(units), f"the axes {sorted(dropped)} of {x.shape} are not all of size 1")
    return x.reshape(*(size for axis, size in enumerate(x.shape) if axis not in dropped))


@built_in("Unsqueeze")
def unsqueeze(x: Value, axes: Value | Sequence[int]) -> Value:
    added, shape = integers(axes, "axes"), list(x.shape)
    for axis in sorted(checked_axes(added, x.rank + len(added))):
        shape.insert(axis, 1)
    return x.reshape(*shape)


@built_in("Transpose")
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return x.transpose(*(perm or range(x.rank)[::-1]))


@built_in("Concat")
def concat(*inputs: Value, axis: int = 1) -> Value:
    return tensors.concat(inputs, axis)


@built_in("Split")
def split(
    x: Value, split: Value | Sequence[int] | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Value]:
    axis = checked_axis(axis, x.rank)
    size, count = x.shape[axis], num_outputs or current().outputs
    require(count == current().outputs, f"num_outputs={count} is not its number of outputs")
    if split is not None:
        return tensors.split(x, axis, integers(split, "split"))
    cuts = [min(n * ceil_div(size, count), size) for n in range(count + 1)]
    return tensors.split(x, axis, np.diff(cuts).tolist())


@built_in("Slice")
def slice_op(
    x: Value,
    starts: Value | Sequence[int],
    ends: Value | Sequence[int],
    axes: Value | Sequence[int] | None = None,
    steps: Value | None = None,
) -> Value:
    starts, ends = integers(starts, "starts"), integers(ends, "ends")
    axes = checked_axes(range(len(starts)) if axes is None else integers(axes, "axes"), x.rank)
    strides = [1] * len(starts) if steps is None else integers(steps, "steps")
    spans = {
        # Going backwards from before the first element, ONNX starts at it. Python gives nothing.
        axis: range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        for axis, start, end, step in zip(axes, starts, ends, strides, strict=True)
    }
    return tensors.select(x, spans)


@built_in("Expand")
def expand(x: Value, shape: Value) -> Value:
    return tensors.broadcast_to(x, broadcast_shape(x.shape, integers(shape, "shape")))


@built_in("Tile")
def tile(x: Value, repeats: Value) -> Value:
    source, result, merged = [], [], []
    for count, size in zip(integers(repeats, "repeats"), x.shape, strict=True):
        source += [size] if count == 1 else [1, size]
        result += [size] if count == 1 else [count, size]
        merged.append(count * size)
    return tensors.broadcast_to(x.reshape(*source), result).reshape(*merged)


@built_in("Pad")
def pad(
    x: Value,
    pads: Value | Sequence[int],
    constant_value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
    value: float = 0.0,
) -> Value:
    require_choice("mode", mode, ["constant", "edge", "reflect", "symmetric", "wrap"])
    padded = checked_axes(range(x.rank) if axes is None else integers(axes, "axes"), x.rank)
    widths = integers(pads, "pads")
    require(len(widths) == 2 * len(padded), f"pads={widths} does not suit {len(padded)} axes")
    margins = dict(zip(padded, zip(widths, widths[len(padded) :])))
    spans = {axis: range(-lo, x.shape[axis] + hi) for axis, (lo, hi) in margins.items()}
    require(all(s.start <= s.stop for s in spans.values()), f"pads={widths} exceed {x.shape}")
    if mode != "constant":
        for axis, (before, after) in margins.items():
            x = _pad_from_content(x, axis, before, after, mode) if before or after else x
        return x
    fill = Value.of(value, x.dtype) if constant_value is None else constant_value.reshape()
    if fill.constant is not None:
        return tensors.select(x, spans, fill.constant.item())
    inside = tensors.select(tensors.full(x.shape, True, BOOL), spans, False)
    return where(inside, tensors.select(x, spans), fill)


def _pad_from_content(x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    """A negative width crops, and does so first."""
    first, end = max(-before, 0), x.shape[axis] + min(after, 0)
    places = tensors.positions(x.shape[axis] + before + after) - max(before, 0)
    size = end - first
    require(size > 0, f"mode={mode!r} has no elements to pad axis {axis} with")
    if mode == "wrap":
        places %= size
    elif mode != "edge":
        repeated = int(mode == "symmetric")
        period = max(2 * (size - 1 + repeated), 1)
        places = np.minimum(places % period, period - repeated - places % period)
    return tensors.take(x, axis, first + places.clip(0, size - 1))


@built_in("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require_choice("mode", mode, ["DCR", "CRD"])
    batch, _, height, width = x.shape
    if mode == "DCR":
        x = x.reshape(batch, blocksize, blocksize, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, -1, blocksize, blocksize, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, -1, height * blocksize, width * blocksize)


@built_in("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require_choice("mode", mode, ["DCR", "CRD"])
    batch, channels, height, width = x.shape
    x = x.reshape(batch, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    x = x.transpose(0, 3, 5, 1, 2, 4) if mode == "DCR" else x.transpose(0, 1, 3, 5, 2, 4)
    return x.reshape(batch, -1, height // blocksize, width // blocksize)


@built_in("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = (tensors.iota(x.shape[-2:], axis, INT64) for axis in (0, 1))
    diagonal = rows if k is None else rows + k.reshape()
    return where(columns >= diagonal if upper else columns <= diagonal, x, 0)
