"""Convolution and its transpose, in any number of dimensions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.products import grouped_product
from onnx_fpga.frontend.algebra.windows import (
    AUTO_PADS,
    Slide,
    convolution_windows,
    pad_before,
    per_axis,
    slides,
)
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values import limits
from onnx_fpga.frontend.values.builder import require, require_choice
from onnx_fpga.frontend.values.value import Value, integers
from onnx_fpga.ir.shape import Shape


def _window_product(x: Value, weights: Value, bias: Value | None, axes: Sequence[Slide]) -> Value:
    """NC... times [groups, taps * channels of a group, columns], as [1, N * stops, groups,
    columns]."""
    groups, depth, _ = weights.shape
    windows = convolution_windows(x, axes, groups).reshape(1, -1, groups, depth)
    return grouped_product(windows, weights.reshape(1, *weights.shape), bias)


def _kernel_of(w: Value, kernel_shape: Sequence[int] | None) -> Sequence[int]:
    require(
        not kernel_shape or tuple(kernel_shape) == w.shape[2:],
        f"kernel_shape={kernel_shape} does not suit its weights {w.shape}",
    )
    return w.shape[2:]


@built_in("Conv")
def conv(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **window: Any,
) -> Value:
    axes, filters = slides(x, _kernel_of(w, kernel_shape), ceil_mode=0, **window), w.shape[0]
    require(
        x.shape[1] == w.shape[1] * group and filters % group == 0,
        f"its weights {w.shape} do not suit its input {x.shape} with group={group}",
    )
    weights = w.reshape(group, filters // group, *w.shape[1:])
    weights = weights.transpose(0, *range(3, weights.rank), 2, 1)
    result = _window_product(x, weights.reshape(group, -1, filters // group), b, axes)
    return tensors.move_axis(result.reshape(x.shape[0], *(s.count for s in axes), filters), -1, 1)


@built_in("ConvTranspose")
def conv_transpose(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    require_choice("auto_pad", auto_pad, AUTO_PADS)
    require(
        x.rank == w.rank > 2 and x.shape[1] == w.shape[0] and x.shape[1] % group == 0,
        f"its weights {w.shape} do not suit its input {x.shape} with group={group}",
    )
    rank = x.rank - 2
    pads = per_axis("pads", pads if auto_pad == "NOTSET" else None, 2 * rank, 0)
    strides = per_axis("strides", strides, rank, 1)
    dilations = per_axis("dilations", dilations, rank, 1)
    extra = per_axis("output_padding", output_padding, rank, 0)
    axes = []
    for n, (size, taps) in enumerate(zip(x.shape[2:], _kernel_of(w, kernel_shape))):
        whole = (size - 1) * strides[n] + (taps - 1) * dilations[n] + 1 + extra[n]
        before, length = pads[n], whole - pads[n] - pads[rank + n]
        if output_shape or auto_pad.startswith("SAME"):
            length = output_shape[n - rank] if output_shape else size * strides[n]
            before = pad_before(max(whole - length, 0), auto_pad)
        require(length > 0, "its padding leaves no output")
        axes.append(Slide(length, size, taps, strides[n], dilations[n], before))
    return _transposed_convolution(x, w, b, axes, group)


def _phases(w: Value, axis: int, forward: Slide) -> tuple[Value, Slide]:
    """One axis of a transposed convolution as an ordinary one with `stride` outputs per stop.

    Gives the weights with [taps * stride] along the axis, and the window over the input.
    """
    stride = forward.stride
    if stride == 1:
        taps, dilation, w = forward.taps, forward.dilation, tensors.flip(w, axis)
    else:
        taps, dilation = (forward.taps - 1) * forward.dilation // stride + 1, 1
        offsets = tensors.positions(taps * stride).reshape(taps, stride)[::-1].ravel()
        tap, between = np.divmod(offsets, forward.dilation)
        w = tensors.take(w, axis, np.where(between, -1, tap))
    first, last = forward.before // stride, (forward.before + forward.size - 1) // stride
    before = (taps - 1) * dilation - first
    return w, Slide(forward.count, last - first + 1, taps, 1, dilation, before)


def _transposed_convolution(
    x: Value, w: Value, bias: Value | None, forward: Sequence[Slide], groups: int
) -> Value:
    """The transpose of the convolution that slides as `forward` says. No zeros are put between
    the input's elements: each position within a stride has its own columns of weights."""
    rank, filters, axes = len(forward), w.shape[1], []
    strides = Shape(slide.stride for slide in forward)
    for n, slide in enumerate(forward):
        w, axis = _phases(w, 2 + n, slide)
        axes.append(axis)
    split = [size for axis, stride in zip(axes, strides) for size in (axis.taps, stride)]
    w = w.reshape(groups, -1, filters, *split)
    w = w.transpose(0, *range(3, w.rank, 2), 1, *range(4, w.rank, 2), 2)
    if bias is not None:
        bias = tensors.insert_axis(bias.reshape(groups, filters), 1, strides.size)
    y = _window_product(x, w.reshape(groups, -1, strides.size * filters), bias, axes)
    y = y.reshape(x.shape[0], *(axis.count for axis in axes), groups, *strides, filters)
    interleaved = [axis for n in range(rank) for axis in (1 + n, 2 + rank + n)]
    y = y.transpose(0, *interleaved, 1 + rank, y.rank - 1)
    y = y.reshape(x.shape[0], *(a.count * s for a, s in zip(axes, strides)), groups * filters)
    crops = {
        2 + n: range(slide.before % slide.stride, slide.before % slide.stride + slide.size)
        for n, slide in enumerate(forward)
    }
    return tensors.select(tensors.move_axis(y, -1, 1), crops)


@built_in("Col2Im")
def columns_to_image(x: Value, image_shape: Value, block_shape: Value, **window: Any) -> Value:
    """Along one axis after another, each element sums the taps that fall on it."""
    image, block = integers(image_shape, "image_shape"), Shape(integers(block_shape, "block_shape"))
    blank = tensors.full((1, 1, *image), 0, x.dtype)
    axes = slides(blank, block, **window)
    rank = len(axes)
    x = x.reshape(x.shape[0], x.shape[1] // block.size, *block, *(slide.count for slide in axes))
    x = x.transpose(0, 1, *(2 + n + half for n in range(rank) for half in (0, rank)))
    for axis, slide in enumerate(axes, 2):
        limits.check_table(slide.size * slide.taps)
        taps = np.arange(slide.taps)
        travel = np.arange(slide.size)[:, None] + slide.before - taps * slide.dilation
        stop, between = np.divmod(travel, slide.stride)
        hits = (between == 0) & (stop >= 0) & (stop < slide.count)
        before, after = x.shape[:axis], x.shape[axis + 2 :]
        sources = np.where(hits, taps * slide.count + stop, -1).ravel()
        terms = tensors.take(x.reshape(*before, -1, *after), axis, sources)
        terms = terms.reshape(*before, slide.size, slide.taps, *after)
        x = tensors.reduce("add", terms, [axis + 1]).reshape(*before, slide.size, *after)
    return x
