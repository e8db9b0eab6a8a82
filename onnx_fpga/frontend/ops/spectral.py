"""Fourier transforms, as products with a constant matrix."""

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.products import matmul
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values import limits
from onnx_fpga.frontend.values.builder import current, require
from onnx_fpga.frontend.values.value import Value, integer, widened
from onnx_fpga.ir.view import Index


def _transform(x: Value, length: int, inverse: int, onesided: int) -> Value:
    """Along the last axis but one. The last holds a real part, and perhaps an imaginary one."""
    require(x.shape[-1] in (1, 2) and length > 0, f"it cannot transform {x.shape} in {length} bins")
    half, to_real = length // 2 + 1, inverse and onesided
    used = min(x.shape[-2], half if to_real else length)
    bins, parts = half if onesided and not inverse else length, x.shape[-1]
    limits.check_constant((used, 2, bins, 2))
    turns = np.outer(np.arange(used), np.arange(bins)) % length / length
    roots = np.exp(2j * np.pi * turns) / length if inverse else np.exp(-2j * np.pi * turns)
    if to_real:
        # Every bin but the first and the middle one also stands for its mirror image.
        roots[1 : (length + 1) // 2] *= 2
    by_part = np.stack([roots, 1j * roots][:parts], axis=1)
    matrix = np.stack([by_part.real] if to_real else [by_part.real, by_part.imag], axis=-1)
    rows = tensors.select(x, {x.rank - 2: range(used)}).reshape(*x.shape[:-2], used * parts)
    spectrum = matmul(rows, Value.of(matrix.reshape(used * parts, -1), x.dtype))
    return spectrum.reshape(*x.shape[:-2], bins, matrix.shape[-1])


@built_in("DFT")
@widened
def dft(
    x: Value,
    dft_length: Value | None = None,
    axis: Value | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    default = 1 if current().opset < 20 else -2
    along = tensors.checked_axis(default if axis is None else integer(axis, "axis"), x.rank)
    require(along < x.rank - 1, "its axis is the one that holds real and imaginary parts")
    length = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    length = length if dft_length is None else integer(dft_length, "dft_length")
    spectrum = _transform(tensors.move_axis(x, along, -2), length, inverse, onesided)
    return tensors.move_axis(spectrum, -2, along)


@built_in("STFT")
@widened
def stft(
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    # PyTorch exports a real signal without the axis of parts.
    signal = signal.reshape(*signal.shape[:2], -1)
    (batch, samples, parts), step = signal.shape, integer(frame_step, "frame_step")
    length = samples if window is None else window.shape.size
    length = length if frame_length is None else integer(frame_length, "frame_length")
    require(step > 0 and 0 < length <= samples, f"its frames do not fit in {signal.shape}")
    shape = batch, (samples - length) // step + 1, length, parts
    coordinates = [Index.of({0: 1}), Index.of({1: step, 2: 1}), Index.of({3: 1})]
    frames = tensors.view(signal, shape, coordinates)
    frames = frames if window is None else frames * window.reshape(length, 1)
    return _transform(frames, length, 0, onesided)
