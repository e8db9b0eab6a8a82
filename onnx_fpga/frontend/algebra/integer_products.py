"""Matrix products that keep the integer codes of their factors."""

from dataclasses import replace

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.integers import are_narrow, grid_step, without_zero
from onnx_fpga.frontend.values.value import Scaled, Value, emit, with_rank
from onnx_fpga.ir.ops import MatMul
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.spans import sum_span
from onnx_fpga.ir.types import FLOAT32, FLOAT64, INT32, INT64, Array, narrowest_integer

# With fewer weights than this, or shorter blocks, plain floats take less hardware.
_MIN_BLOCKED_WEIGHTS = 4096
_MIN_BLOCK = 8
# Each float multiplier would need a converter. Where few weights serve many rows, and so many
# multipliers, those take more of the chip than a ROM of floats.
_MANY_ROWS, _FEW_WEIGHTS = 16, 2**16
# The widths in which a ROM holds weights.
_FIELD_BITS = (1, 2, 4, 8)
_MAX_WHOLE_WEIGHT, _GLANCE = 2**15 - 1, 64


def scaled_product(op: MatMul, left: Value, right: Value) -> Value | None:
    """A matrix product without its bias. None if its codes are of no use."""
    x = _with_one_scale_along(3, left.scaled)
    weights = right.scaled or (_whole_numbers(right) if x else None)
    if x and (w := _with_one_scale_along(2, weights)):
        total = _integer_product(op, x, without_zero(w))
        if not x.scale.rank and not w.scale.rank:
            return Scaled(total, x.scale * w.scale, 0, left.dtype).dequantised()
        columns = w.scale.transpose(0, 2, 1, 3) if w.scale.rank else w.scale
        return (total.cast(FLOAT32) * (x.scale * columns)).cast(left.dtype)
    if weights and left.constant is None and left.dtype != FLOAT64:
        return _blocked_product(op, left, weights)
    return None


def _whole_numbers(weights: Value) -> Scaled | None:
    """FINN keeps its integer weights in floats, and so does fixed point that is written by hand."""
    values = weights.constant
    if values is None or values.dtype.kind != "f":
        return None
    # Trained floats are ruled out by their first few.
    for some in (values.flat[:_GLANCE], values):
        if not (step := min(grid_step(some), 1)) or abs(some).max() > _MAX_WHOLE_WEIGHT * step:
            return None
    whole = Value.of(values.astype(FLOAT64) / step)
    codes = whole.cast(narrowest_integer(whole.tensor.span))
    return Scaled(codes, Value.of(step, FLOAT32), 0, weights.dtype)


def _with_one_scale_along(axis: int, x: Scaled | None) -> Scaled | None:
    """The codes of a factor whose scale can be taken out of a sum along an axis."""
    if x is None or not are_narrow(x):
        return None
    if not x.scale.rank:
        return x
    scales = x.scale.require_constant("scale")
    highest, lowest = scales.max(axis, keepdims=True), scales.min(axis, keepdims=True)
    common = np.where(highest > 0, highest, lowest)
    # The zeros that pad a transposed convolution's weights have no scale of their own.
    matters = True if x.codes.constant is None else x.codes.constant != x.zero
    return None if np.any((scales != common) & matters) else replace(x, scale=Value.of(common))


def _integer_product(op: MatMul, x: Scaled, weights: Value) -> Value:
    if weights.constant is None or op.batch > 1 or not x.zero:
        inputs = [without_zero(x), weights]
    else:
        # With the zero point in the bias, the input stays as narrow as it came.
        bias = Value.of(-x.zero * weights.constant.sum(2, INT64)[0])
        inputs = [x.codes, weights, bias.cast(narrowest_integer(bias.tensor.span))]
    op = replace(op, has_bias=len(inputs) == 3)
    dtype = narrowest_integer(sum_span(op, [value.tensor for value in inputs]), signed=True)
    return emit(replace(op, dtype=dtype), *inputs)


def _blocked_product(op: MatMul, left: Value, w: Scaled) -> Value | None:
    """Each run of the depth that has one scale is summed first, and then scaled. So the weights
    stay integers even where the other factor is a float."""
    codes = without_zero(w).constant
    if codes is None or codes.size < _MIN_BLOCKED_WEIGHTS:
        return None
    if not left.scaled and op.rows >= _MANY_ROWS and codes.size <= _FEW_WEIGHTS:
        return None
    scales = with_rank(w.scale, 4).require_constant("scale")
    changes = np.flatnonzero((scales[:, :, 1:] != scales[:, :, :-1]).any(axis=(0, 1, 3))) + 1
    block = int(np.gcd.reduce(changes)) or op.depth
    if block < _MIN_BLOCK:
        return None
    blocks = ceil_div(op.depth, block)
    codes = np.pad(codes, [(0, 0), (0, 0), (0, blocks * block - op.depth), (0, 0)], mode="edge")
    codes = codes.reshape(op.batch, op.groups * blocks, block, op.columns)
    if (offsets := _offsets(codes)) is None:
        return None
    weights = Value.of(codes - offsets)
    weights = weights.cast(narrowest_integer(weights.tensor.span))
    scales = np.broadcast_to(scales, op.input_shapes[1])[:, :, ::block]
    left = tensors.select(left, {3: range(blocks * block)})
    plain = MatMul(op.batch, op.rows, op.groups, blocks * block, op.columns, FLOAT32)
    weights = weights.reshape(*plain.input_shapes[1])
    if blocks == 1 and not offsets.any():
        sums = emit(plain, left.cast(FLOAT32), weights)
        return (sums * scales.reshape(op.batch, 1, -1, op.columns)).cast(op.dtype)
    blocked = replace(plain, block=block, has_offsets=bool(offsets.any()))
    both = np.stack([scales, scales * offsets.reshape(scales.shape)], axis=-1)
    factors = Value.of(both[..., : blocked.scales_per_block], FLOAT32)
    if x := _with_one_scale_along(3, left.scaled):
        return (emit(blocked, without_zero(x), weights, factors) * x.scale).cast(op.dtype)
    return emit(blocked, left.cast(FLOAT32), weights, factors).cast(op.dtype)


def _offsets(codes: Array) -> Array | None:
    """What to take from each block so that all fit the narrowest field. Taking a zero point for
    each block out of the codes has spread them wider than they were stored."""
    lowest = codes.min(axis=2, keepdims=True).astype(INT32)
    reach = int((codes.max(axis=2, keepdims=True) - lowest).max())
    if (bits := next((n for n in _FIELD_BITS if reach < 1 << n), None)) is None:
        return None
    span = min(int(codes.min()), 0), max(int(codes.max()), 0)
    fits = span[1] - span[0] < 1 << bits and narrowest_integer(span).itemsize == 1
    return np.asarray(np.zeros_like(lowest) if fits else lowest + (1 << bits - 1))
