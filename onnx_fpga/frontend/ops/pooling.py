"""Pools over windows and over whole images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.integers import codes_for
from onnx_fpga.frontend.algebra.windows import Slide, per_axis, pooling_windows, slides
from onnx_fpga.frontend.ops.elementwise import power
from onnx_fpga.frontend.ops.indexing import checked_positions, scatter_rows
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values.builder import current, require
from onnx_fpga.frontend.values.value import Value, apply, integers, where, widened
from onnx_fpga.ir.ops import Combiner
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import INT32, INT64


def _channels_first(pooled: Value, rank: int) -> Value:
    return tensors.move_axis(pooled.reshape(*pooled.shape[:rank]), -1, 1)


def pool(combiner: Combiner, x: Value, axes: Sequence[Slide]) -> Value:
    if all(slide.is_whole for slide in axes):
        return tensors.reduce(combiner, x, range(2, x.rank))
    if scaled := codes_for(combiner, x, Shape(slide.taps for slide in axes).size):
        return scaled.with_codes(pool(combiner, scaled.codes, axes))
    windows, taps = pooling_windows(x, axes, tensors.identity_of(combiner, x.dtype))
    return _channels_first(tensors.reduce(combiner, windows, taps), x.rank)


@built_in("MaxPool")
def max_pool(x: Value, *, storage_order: int = 0, **window: Any) -> list[Value]:
    axes = slides(x, **window)
    maxima = pool("max", x, axes)
    if current().outputs == 1:
        return [maxima]
    image = Shape(x.shape[2:])
    places = _places_of(maxima, x, axes)
    if storage_order:
        digits = [apply("rem", places / step, size) for size, step in zip(image, image.strides)]
        steps = Shape(image[::-1]).strides[::-1]
        places = sum((d * step for d, step in zip(digits[1:], steps[1:])), digits[0])
    planes = np.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * len(image))
    return [maxima, (places + planes * image.size).cast(INT64)]


def _places_of(maxima: Value, x: Value, axes: Sequence[Slide]) -> Value:
    """The row-major place within its image of each window's first maximum."""
    size = Shape(x.shape[2:]).size
    image = tensors.iota([size], 0, INT32).reshape(1, 1, *x.shape[2:])
    places, taps = pooling_windows(image, axes, size)
    windows, _ = pooling_windows(x, axes, 0)
    maxima = tensors.move_axis(maxima, 1, -1)
    hits = tensors.matches(windows, maxima.reshape(*maxima.shape, *[1] * len(taps)))
    return _channels_first(tensors.reduce("min", where(hits, places, size), taps), x.rank)


def _taps_counted(slide: Slide, include_padding: int) -> Value:
    """How many of the window's taps count towards the average, at each stop."""
    low, high = (-slide.before, slide.size + slide.after) if include_padding else (0, slide.size)
    starts = tensors.positions(slide.count) * slide.stride - slide.before
    first, end = (
        np.clip(-((starts - edge) // slide.dilation), 0, slide.taps) for edge in (low, high)
    )
    counts = end - first
    if include_padding and slide.dilation > 1 and counts[-1] < slide.taps:
        raise UnsupportedError(
            "runtimes disagree on how to average a dilated window that overhangs its padding; "
            "set ceil_mode=0 or count_include_pad=0"
        )
    return Value.of(counts[:1] if np.all(counts == counts[0]) else counts, np.float64)


@built_in("AveragePool")
@widened
def average_pool(x: Value, *, count_include_pad: int = 0, **window: Any) -> Value:
    axes = slides(x, **window)
    counts = Value.of(1.0)
    for n, slide in enumerate(axes):
        counts = counts * tensors.along(_taps_counted(slide, count_include_pad), 2 + n, x.rank)
    return tensors.divide(pool("add", x, axes), apply("max", counts, 1).cast(x.dtype))


@built_in("LpPool")
@widened
def lp_pool(x: Value, *, p: float = 2, **window: Any) -> Value:
    axes = slides(x, **window)
    return power(pool("add", power(abs(x), p), axes), 1 / p)


@built_in("GlobalAveragePool")
@widened
def global_average_pool(x: Value) -> Value:
    return tensors.mean(x, range(2, x.rank))


@built_in("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return tensors.reduce("max", x, range(2, x.rank))


@built_in("GlobalLpPool")
@widened
def global_lp_pool(x: Value, *, p: float = 2) -> Value:
    return power(tensors.reduce("add", power(abs(x), p), range(2, x.rank)), 1 / p)


@built_in("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Value:
    require(x.shape == indices.shape, f"its indices {indices.shape} do not suit {x.shape}")
    rank = x.rank - 2
    pads, strides = per_axis("pads", pads, 2 * rank, 0), per_axis("strides", strides, rank, 1)
    sizes = [
        (size - 1) * strides[n] + kernel_shape[n] - pads[n] - pads[rank + n]
        for n, size in enumerate(x.shape[2:])
    ]
    shape = Shape((*x.shape[:2], *sizes))
    if output_shape is not None:
        shape = Shape(integers(output_shape, "output_shape"))
    zeros = tensors.full((1, shape.size, 1), 0, x.dtype)
    places = checked_positions(indices, shape.size, from_end=False, spare=shape.size)
    return scatter_rows(zeros, places.reshape(1, -1), x.reshape(1, -1, 1)).reshape(*shape)
