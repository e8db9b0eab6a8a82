"""What FINN's and hls4ml's clean-up passes leave in a QONNX model."""

from collections.abc import Sequence

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.integers import per_tensor
from onnx_fpga.frontend.algebra.products import matmul
from onnx_fpga.frontend.algebra.windows import convolution_windows, slides, with_channels_last
from onnx_fpga.frontend.ops.convolution import conv
from onnx_fpga.frontend.ops.normalisation import batch_normalization
from onnx_fpga.frontend.ops.pooling import max_pool, pool
from onnx_fpga.frontend.ops.qonnx import on_grid
from onnx_fpga.frontend.registry import built_in, built_in_qonnx
from onnx_fpga.frontend.values.builder import require, require_choice
from onnx_fpga.frontend.values.value import Value, apply, where
from onnx_fpga.ir.types import FLOAT64, INT32, Array

# Up to 4 bits of result, a comparison for each threshold is smaller than a search.
_MOST_COMPARISONS = 15

for _domain in ("qonnx.custom_op.channels_last", "finn.custom_op.channels_last"):
    built_in("Conv", _domain)(with_channels_last(conv, images=2))
    built_in("MaxPool", _domain)(with_channels_last(max_pool))
    built_in("BatchNormalization", _domain)(with_channels_last(batch_normalization))
built_in_qonnx("MaxPoolNHWC")(with_channels_last(max_pool))


def _whole(steps: Value) -> Value:
    return on_grid(steps, Value.of(1.0), Value.of(0))


@built_in_qonnx("MultiThreshold")
def multi_threshold(
    x: Value,
    thresholds: Value,
    *,
    data_layout: str = "",
    out_bias: float = 0.0,
    out_dtype: str = "",
    out_scale: float = 1.0,
) -> Value:
    """`out_dtype` only describes the results, whose range is worked out here."""
    table = np.sort(thresholds.cast(x.dtype).require_constant("thresholds"))
    require(table.ndim == 2 and table.size, f"its thresholds {thresholds.shape} are not a matrix")
    axis = _channel_axis(x, data_layout, len(table))
    require(
        len(table) in (1, x.shape[axis]),
        f"its thresholds {thresholds.shape} do not suit axis {axis} of {x.shape}",
    )
    if table.shape[1] <= _MOST_COMPARISONS:
        count = Value.of(0, x.dtype)
        for number, column in enumerate(table.T, 1):
            count = where(x >= tensors.along(Value.of(column), axis, x.rank), number, count)
    else:
        count = _search(*_in_codes(x, table), axis).cast(x.dtype)
    if out_scale % 1 or out_bias % 1:
        scaled = on_grid(count, Value.of(out_scale), Value.of(0))
        return scaled + out_bias if out_bias else scaled
    return _whole(count * out_scale + out_bias)


def _channel_axis(x: Value, layout: str, channels: int) -> int:
    if layout.endswith("C") or x.rank == 1:
        return x.rank - 1
    # Without a layout, qonnx takes three axes as NWC, and its early releases as NCW.
    return 2 if not layout and x.rank == 3 and x.shape[2] == channels else 1


def _in_codes(x: Value, table: Array) -> tuple[Value, Array]:
    """The same comparisons between integers, if `x` has codes."""
    scaled = per_tensor(x)
    if scaled is None or scaled.codes.tensor.bits > 22 or np.isnan(table).any():
        return x, table
    low, high = scaled.codes.tensor.span
    guess = np.ceil(table.astype(FLOAT64) / scaled.scale.require_constant("scale")) + scaled.zero
    guess = guess.clip(low, high + 1).astype(INT32)

    def reaches(codes: Array) -> Array:
        return scaled.with_codes(Value.of(codes)).require_constant("scale") >= table

    # Rounding may let the code before reach a threshold, or keep this one short of it.
    return scaled.codes.cast(INT32), guess - reaches(guess - 1) + ~reaches(guess)


def _search(x: Value, table: Array, axis: int) -> Value:
    """How many of its channel's sorted thresholds each element reaches, found a bit at a time."""
    channels, size = table.shape
    bits = size.bit_length()
    table = np.pad(table, [(0, 0), (0, (1 << bits) - size)], mode="edge")
    # A channel's number, followed by the bits found so far.
    path = tensors.along(Value.of(np.arange(channels), INT32), axis, x.rank)
    for bit in reversed(range(bits)):
        pivots = Value.of(table[:, (1 << bit) - 1 :: 2 << bit].ravel())
        path = path + path + (x >= tensors.elements(pivots, path)).cast(INT32)
    return apply("min", path & (1 << bits) - 1, size)


@built_in_qonnx("QuantAvgPool2d")
def quant_average_pool(
    x: Value,
    *,
    ibits: int,
    kernel: int,
    obits: int,
    stride: int,
    data_layout: str = "NCHW",
    signed: int = 0,
) -> Value:
    """The sum of a window, less its low bits. `signed` only describes the results."""
    require_choice("data_layout", data_layout, ["NCHW", "NHWC"])
    require(0 < ibits <= 64, f"ibits={ibits} is not a bit width")
    axis = data_layout.index("C")
    x = tensors.move_axis(x, axis, 1)
    total = pool("add", x, slides(x, [kernel] * 2, [stride] * 2))
    dropped = max((((1 << ibits) - 1) * kernel**2).bit_length() - obits, 0)
    return tensors.move_axis(_whole(apply("floor", apply("rint", total) * 2.0**-dropped)), 1, axis)


@built_in_qonnx("Im2Col")
def image_to_columns(
    x: Value,
    *,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    depthwise: int = 0,
    dilations: Sequence[int] | None = None,
    input_shape: str = "",
    pad_amount: Sequence[int] = (0, 0, 0, 0),
    pad_value: int = 0,
) -> Value:
    """`depthwise` and `input_shape` are notes for FINN, and do not change the result."""
    x, pads = tensors.move_axis(x, -1, 1), pad_amount
    if pad_value:
        spans = {2 + n: range(-pads[n], x.shape[2 + n] + pads[2 + n]) for n in (0, 1)}
        x, pads = tensors.select(x, spans, pad_value), (0, 0, 0, 0)
    axes = slides(x, kernel_size, stride, dilations, pads)
    return convolution_windows(x, axes, 1).reshape(x.shape[0], *(s.count for s in axes), -1)


@built_in_qonnx("XnorPopcountMatMul")
def xnor_popcount_matmul(a: Value, b: Value) -> Value:
    """Counts the places where two vectors of bits agree."""
    require(b.rank == 2, f"its weights {b.shape} are not a matrix")
    return matmul(a, b * 2 - 1) + tensors.reduce("add", 1 - b, [0]).reshape(-1)


@built_in_qonnx("DebugMarker")
def debug_marker(x: Value, *, export_debug_name: str = "") -> Value:
    return x
