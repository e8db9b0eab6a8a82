"""QONNX's and FINN's ops in numpy. They share no code with the front end, which they check."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from onnx_fpga.ir.types import Array

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "ROUND": np.rint,
    "HALF_EVEN": np.rint,
    "CEIL": np.ceil,
    "FLOOR": np.floor,
    "UP": lambda x: np.sign(x) * np.ceil(np.abs(x)),
    "DOWN": np.trunc,
    "HALF_UP": lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    "HALF_DOWN": lambda x: np.sign(x) * np.ceil(np.abs(x) - 0.5),
}


def _clipped(steps: Array, bits: Array, signed: int, narrow: int) -> Array:
    count = 2.0 ** bits.astype(np.float64)
    low, high = (narrow - count / 2, count / 2 - 1) if signed else (0 * count, count - 1 - narrow)
    return np.where(bits > 0, np.clip(steps, low, high), 0).astype(steps.dtype)


def _signs(x: Array) -> Array:
    return np.where(x >= 0, 1, -1).astype(x.dtype)


def _quant(
    x: Array, scale: Array, zero: Array, bits: Array,
    *, signed: int = 1, narrow: int = 1, rounding_mode: str = "ROUND",
) -> Any:  # fmt: skip
    steps = x / scale + zero
    if signed and np.all(bits == 1):
        return (_signs(steps) - zero) * scale
    whole = _ROUNDINGS[rounding_mode.upper()](_clipped(steps, bits, signed, narrow))
    return (whole - zero) * scale


def _trunc(
    x: Array, scale: Array, zero: Array, input_bits: Array, *output: Array,
    rounding_mode: str = "FLOOR", signed: int = 1, narrow: int = 0,
) -> Any:  # fmt: skip
    steps, rounded = np.rint(x / scale + zero), _ROUNDINGS[rounding_mode.upper()]
    if len(output) == 1:
        return (rounded(steps / 2.0 ** (input_bits - output[0])) - zero) * scale
    new_scale, bits = output
    ratio = 2 ** np.rint(np.log2(new_scale / scale))
    return (rounded(_clipped(steps / ratio, bits, signed, narrow)) - zero / ratio) * new_scale


def _float_quant(
    x: Array, scale: Array, exponent_bits: Array, mantissa_bits: Array, bias: Array, most: Array,
    *, has_inf: int = 0, rounding_mode: str = "ROUND", saturation: int = 1, **_encoding: Any,
) -> Any:  # fmt: skip
    values = (x / scale).astype(np.float64)
    largest = (2 - 2.0**-mantissa_bits) * 2.0 ** (
        2.0 ** exponent_bits.astype(np.float64) - 1 - bias
    )
    limit = np.minimum(most, largest)
    step = 2.0 ** (np.maximum(np.frexp(values)[1] - 1.0, 1 - bias) - mantissa_bits)
    y = _ROUNDINGS[rounding_mode.upper()](values / step) * step
    beyond = limit if saturation else np.inf if has_inf else np.nan
    return np.where(np.abs(y) > limit, np.sign(y) * beyond, y).astype(x.dtype) * scale


def _multi_threshold(
    x: Array, thresholds: Array,
    *, data_layout: str = "", out_bias: float = 0, out_scale: float = 1, out_dtype: str = "",
) -> Any:  # fmt: skip
    is_nwc = not data_layout and x.ndim == 3 and x.shape[2] == len(thresholds)
    axis = -1 if data_layout.endswith("C") or x.ndim == 1 or is_nwc else 1
    channels_last = np.moveaxis(x, axis, -1)
    reached = np.zeros_like(channels_last)
    for column in thresholds.T:
        reached += channels_last >= column
    return np.moveaxis(reached, -1, axis) * out_scale + out_bias


def _quant_average_pool(
    x: Array,
    *, ibits: int, kernel: int, obits: int, stride: int, data_layout: str = "NCHW", signed: int = 0,
) -> Any:  # fmt: skip
    axis = data_layout.index("C")
    windows = sliding_window_view(np.moveaxis(x, axis, 1), (kernel, kernel), (2, 3))
    totals = np.rint(windows[:, :, ::stride, ::stride].sum((4, 5))).astype(np.int64)
    shift = max(((2**ibits - 1) * kernel**2).bit_length() - obits, 0)
    return np.moveaxis(totals >> shift, 1, axis)


def _image_to_columns(
    x: Array,
    *, kernel_size: Sequence[int], stride: Sequence[int], dilations: Sequence[int] = (1, 1),
    pad_amount: Sequence[int] = (0, 0, 0, 0), pad_value: int = 0, **_notes: Any,
) -> Any:  # fmt: skip
    top, left, bottom, right = pad_amount
    padded = np.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)], constant_values=pad_value)
    height, width = ((size - 1) * gap + 1 for size, gap in zip(kernel_size, dilations))
    windows = sliding_window_view(padded, (height, width), (1, 2))
    taps = windows[:, :: stride[0], :: stride[1], :, :: dilations[0], :: dilations[1]]
    return np.moveaxis(taps, 3, -1).reshape(*taps.shape[:3], -1)


# Each result is cast to the type of the first input.
QONNX_OPS: dict[str, Callable[..., Any]] = {
    "Quant": _quant,
    "IntQuant": _quant,
    "BipolarQuant": lambda x, scale: _signs(x) * scale,
    "Trunc": _trunc,
    "FloatQuant": _float_quant,
    "MultiThreshold": _multi_threshold,
    "QuantAvgPool2d": _quant_average_pool,
    "Im2Col": _image_to_columns,
    "XnorPopcountMatMul": lambda a, b: a @ b + (1 - a) @ (1 - b),
    "DebugMarker": lambda x, **_name: x,
}
