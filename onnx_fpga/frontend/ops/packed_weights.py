"""onnxruntime's ops on weights of a few bits, which have a scale for each block."""

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.integers import byte_type, dequantise
from onnx_fpga.frontend.algebra.products import matmul
from onnx_fpga.frontend.algebra.tensors import checked_axis
from onnx_fpga.frontend.ops.indexing import gather
from onnx_fpga.frontend.ops.quantisation import UINT8
from onnx_fpga.frontend.registry import MICROSOFT, built_in
from onnx_fpga.frontend.values import limits
from onnx_fpga.frontend.values.builder import require, require_choice
from onnx_fpga.frontend.values.value import Value, clamp, where
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.types import FLOAT32

# The sixteen values of bitsandbytes' FP4 and NF4, as fractions of a block's largest magnitude.
_FP4 = np.outer([1, -1], [0, 1 / 16, 8, 12, 4, 6, 2, 3]).ravel() / 12
_NF4 = np.array([
    -1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
])  # fmt: skip


def _unpacked(packed: Value, bits: int, count: int) -> Value:
    """The first `count` fields along the last axis. A byte holds its lowest field first."""
    require_choice("bits", bits, [2, 4, 8])
    data = packed.require_constant("weights")
    require(
        data.dtype == UINT8 and data.shape[-1] * 8 >= count * bits,
        f"{data.dtype}{packed.shape} does not hold rows of {count} fields of {bits} bits",
    )
    limits.check_constant([packed.shape.size * 8 // bits])
    fields = (data[..., None] >> np.arange(0, 8, bits, dtype=UINT8)) & np.uint8((1 << bits) - 1)
    return Value.of(fields.reshape(*data.shape[:-1], -1)[..., :count])


@built_in("MatMulNBits", MICROSOFT)
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Value:
    """`accuracy_level` is the least precision that `a` may have. It keeps its own."""
    require_choice("weight_prepacked", weight_prepacked, [0])
    codes, blocks = _unpacked(b.reshape(N, -1), bits, K), ceil_div(K, block_size)
    owners = np.arange(K) // block_size if g_idx is None else g_idx.require_constant("g_idx")[:K]

    def spread(per_block: Value) -> Value:
        return gather(per_block.reshape(N, blocks), Value.of(owners), axis=1)

    if zero_points is None:
        zero = Value.of(1 << bits - 1, UINT8)
    elif zero_points.dtype == UINT8:
        zero = spread(_unpacked(zero_points.reshape(N, -1), bits, blocks))
    else:
        zero = spread(zero_points)
    product = matmul(a, dequantise(codes, spread(scales), zero, a.dtype).transpose(1, 0))
    return product if bias is None else product + bias


@built_in("MatMulBnb4", MICROSOFT)
def matmul_bnb4(
    a: Value,
    b: Value,
    absmax: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Value:
    """The levels are uneven, so the weights become floats. `training_mode` concerns gradients."""
    require_choice("quant_type", quant_type, [0, 1])
    require_choice("transB", transB, [1])
    # Here a byte holds its highest field first.
    codes = tensors.flip(_unpacked(b.reshape(-1, 1), 4, 2), 1).reshape(-1)
    levels = tensors.elements(Value.of(_NF4 if quant_type else _FP4, a.dtype), codes)
    blocks = tensors.select(levels, {0: range(absmax.shape.size * block_size)})
    weights = (blocks.reshape(-1, block_size) * absmax.reshape(-1, 1)).reshape(-1)
    require(min(codes.shape.size, weights.shape.size) >= N * K, f"it lacks {N} by {K} weights")
    weights = tensors.select(weights, {0: range(N * K)}).reshape(N, K)
    return matmul(a, weights.transpose(1, 0))


@built_in("GatherBlockQuantized", MICROSOFT)
def gather_block_quantised(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """The table stays narrow, since only the rows that are read are scaled."""
    require_choice("the table's kind", byte_type(data.dtype).name, ["int8", "uint8"])
    along, blocked = checked_axis(gather_axis, data.rank), checked_axis(quantize_axis, data.rank)
    zero = tensors.full(scales.shape, 0, FLOAT32) if zero_points is None else zero_points
    if data.dtype == UINT8:
        data = _unpacked(data, bits, data.shape[-1] * 8 // bits)
        if zero_points is None:
            zero = zero + (1 << bits - 1)
        else:
            zero = _unpacked(zero_points, bits, scales.shape[-1])
    owners = tensors.positions(data.shape[blocked]) // block_size
    require(
        scales.shape == zero.shape == tensors.resized(data.shape, blocked, owners[-1] + 1),
        f"its scales {scales.shape} do not suit {data.shape} in blocks of {block_size}",
    )

    def read(table: Value) -> Value:
        nearest = clamp(indices, -data.shape[along], data.shape[along] - 1)
        return gather(table.cast(byte_type(table.dtype)), nearest, axis=along).cast(FLOAT32)

    def spread(per_block: Value) -> Value:
        if blocked == along:
            return read(tensors.take(per_block, blocked, owners))
        axis = blocked + (indices.rank - 1) * (blocked > along)
        return tensors.take(read(per_block), axis, owners)

    low, high = zero.cast(FLOAT32).tensor.span
    rows = (read(data) - (low if low == high else spread(zero))) * spread(scales)
    # Unlike Gather, this op defines what lies outside the table.
    inside = (indices >= -data.shape[along]) & (indices < data.shape[along])
    inside = inside.reshape(*indices.shape, *[1] * (data.rank - 1 - along))
    return where(inside, rows, 0).cast(scales.dtype)
