"""The sliding windows of convolution and pooling."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnx_fpga.frontend.algebra.tensors import move_axis, view
from onnx_fpga.frontend.values.builder import require, require_choice
from onnx_fpga.frontend.values.value import Value
from onnx_fpga.ir.shape import Shape, ceil_div
from onnx_fpga.ir.types import Scalar
from onnx_fpga.ir.view import Index

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis of `size` elements: it stops `count` times."""

    size: int
    count: int
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def is_pointwise(self) -> bool:
        return (self.taps, self.stride, self.before, self.count) == (1, 1, 0, self.size)

    @property
    def is_whole(self) -> bool:
        return (self.count, self.dilation, self.before, self.taps) == (1, 1, 0, self.size)


def per_axis(name: str, given: Sequence[int] | None, count: int, default: int) -> Sequence[int]:
    """An attribute with `count` entries, for which the default is also the least."""
    values = given or [default] * count
    require(
        len(values) == count and min(values) >= default,
        f"{name} must be {count} numbers of at least {default}, not {list(values)}",
    )
    return values


def pad_before(total: int, auto_pad: str) -> int:
    return total // 2 if auto_pad == "SAME_UPPER" else total - total // 2


def slides(
    x: Value,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Slide]:
    """How a window moves along each spatial axis of an NC... tensor. The parameters are ONNX's
    attributes, which every convolution and pool hands on as `**window`."""
    require_choice("auto_pad", auto_pad, AUTO_PADS)
    rank = x.rank - 2
    require(rank > 0, f"its input {x.shape} needs batch, channel and spatial axes")
    pads = per_axis("pads", pads if auto_pad == "NOTSET" else None, 2 * rank, 0)
    result = []
    for size, taps, stride, dilation, before, after in zip(
        x.shape[2:],
        per_axis("kernel_shape", kernel_shape, rank, 1),
        per_axis("strides", strides, rank, 1),
        per_axis("dilations", dilations, rank, 1),
        pads[:rank],
        pads[rank:],
    ):
        reach = (taps - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            total = max(0, (ceil_div(size, stride) - 1) * stride + reach - size)
            before = pad_before(total, auto_pad)
            after = total - before
        travel = size + before + after - reach
        count = (ceil_div(travel, stride) if ceil_mode else travel // stride) + 1
        if ceil_mode and (count - 1) * stride >= size + before:
            count -= 1
        require(count > 0, f"its kernel {list(kernel_shape)} is larger than its input {x.shape}")
        result.append(Slide(size, count, taps, stride, dilation, before, after))
    return result


def _coordinates(axes: Sequence[Slide], first_tap_axis: int) -> list[Index]:
    return [
        Index.of({1 + n: slide.stride, first_tap_axis + n: slide.dilation}, -slide.before)
        for n, slide in enumerate(axes)
    ]


def convolution_windows(x: Value, axes: Sequence[Slide], groups: int) -> Value:
    """NC... as [N, stops..., groups, taps..., channels of a group]."""
    rank, width = len(axes), x.shape[1] // groups
    shape = (x.shape[0], *(s.count for s in axes), groups, *(s.taps for s in axes), width)
    if all(slide.is_pointwise for slide in axes):
        return move_axis(x, 1, -1).reshape(*shape)
    channel = Index.of({1 + rank: width, 2 + 2 * rank: 1})
    return view(x, shape, [Index.of({0: 1}), channel, *_coordinates(axes, 2 + rank)])


def pooling_windows(x: Value, axes: Sequence[Slide], fill: Scalar) -> tuple[Value, range]:
    """NC... as [N, stops..., C, taps...], and the axes of the taps."""
    rank = len(axes)
    shape = Shape((x.shape[0], *(s.count for s in axes), x.shape[1], *(s.taps for s in axes)))
    coordinates = [Index.of({0: 1}), Index.of({1 + rank: 1}), *_coordinates(axes, 2 + rank)]
    return view(x, shape, coordinates, fill), range(2 + rank, len(shape))


def with_channels_last(function: Callable[..., Any], images: int = 1) -> Callable[..., Value]:
    """The first output of an NC... op, for which it and the first `images` inputs are N...C."""

    @functools.wraps(function)
    def lowering(*inputs: Value, **attributes: Any) -> Value:
        turned = [move_axis(x, -1, 1) for x in inputs[:images]]
        result = function(*turned, *inputs[images:], **attributes)
        return move_axis(result if isinstance(result, Value) else result[0], 1, -1)

    return lowering
