"""The float ops that onnxruntime's optimiser makes of several standard ones."""

from collections.abc import Sequence
from typing import Any

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.products import matmul
from onnx_fpga.frontend.ops import activations
from onnx_fpga.frontend.ops.convolution import conv
from onnx_fpga.frontend.ops.indexing import rows_at
from onnx_fpga.frontend.ops.linear import gemm
from onnx_fpga.frontend.ops.normalisation import layer_normalization, rms_normalization
from onnx_fpga.frontend.ops.quantisation import dequantize_linear
from onnx_fpga.frontend.registry import MICROSOFT, built_in
from onnx_fpga.frontend.values.builder import require, require_choice
from onnx_fpga.frontend.values.value import Value, equal, widened
from onnx_fpga.ir.types import INT32

_EPSILON = 1e-12


def _activated(x: Value, name: str, parameters: Sequence[float | None]) -> Value:
    if not name:
        return x
    require_choice("activation", name, list(activations.PARAMETERS))
    given = zip(activations.PARAMETERS[name], parameters)
    return activations.named(name, x, {key: value for key, value in given if value is not None})


@built_in("FusedConv", MICROSOFT)
def fused_conv(
    x: Value,
    w: Value,
    b: Value | None = None,
    z: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Value:
    y = conv(x, w, b, **window)
    return _activated(y if z is None else y + z, activation, activation_params)


@built_in("FusedGemm", MICROSOFT)
def fused_gemm(
    *inputs: Value,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Value:
    second = activation_gamma if activation == "Selu" else activation_beta
    return _activated(gemm(*inputs, **attributes), activation, [activation_alpha, second])


@built_in("FusedMatMul", MICROSOFT)
@built_in("TransposeMatMul", MICROSOFT)
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def turned(x: Value, batch: int, matrix: int) -> Value:
        x = tensors.move_axis(x, 0, -2) if batch else x
        return tensors.move_axis(x, -1, -2) if matrix and x.rank > 1 else x

    product = matmul(turned(a, transBatchA, transA), turned(b, transBatchB, transB))
    return product if alpha == 1 else product * alpha


@built_in("Gelu", MICROSOFT)
@built_in("BiasGelu", MICROSOFT)
def bias_gelu(x: Value, bias: Value | None = None) -> Value:
    return activations.gelu(x if bias is None else x + bias)


@built_in("FastGelu", MICROSOFT)
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return activations.gelu(x if bias is None else x + bias, approximate="tanh")


@built_in("QuickGelu", MICROSOFT)
@widened
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return x * activations.sigmoid(x if alpha == 1 else x * alpha)


def _skip_sum(x: Value, skip: Value, bias: Value | None) -> Value:
    return x + skip if bias is None else x + bias + skip


@built_in("SkipLayerNormalization", MICROSOFT)
def skip_layer_normalization(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = _EPSILON,
) -> list[Value]:
    total = _skip_sum(x, skip, bias)
    return [*layer_normalization(total, gamma, beta, epsilon=epsilon), total]


@built_in("SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_rms_normalization(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = _EPSILON
) -> list[Value]:
    """It takes no mean away, so that output is zero."""
    total = _skip_sum(x, skip, bias)
    result, *inverse = rms_normalization(total, gamma, epsilon=epsilon)
    means = [tensors.full(value.shape, 0, value.dtype) for value in inverse]
    return [result, *means, *inverse, total]


@built_in("EmbedLayerNormalization", MICROSOFT)
def embed_layer_normalization(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> list[Value]:
    """`mask_index_type` says whether the second output is wanted."""
    require(ids.rank == 2, f"its ids {ids.shape} are not [batch, sequence]")
    places = tensors.iota(ids.shape, 1) if position_ids is None else position_ids
    total = rows_at(words, ids) + rows_at(positions, places)
    if segments is not None and segment_ids is not None:
        total = total + rows_at(segments, segment_ids)
    if mask is None:
        lengths = tensors.full(ids.shape[:1], 0, INT32)
    else:
        lengths = tensors.reduce("add", equal(mask, 1).cast(INT32), [1]).reshape(-1)
    return [layer_normalization(total, gamma, beta, epsilon=epsilon)[0], lengths, total]


@built_in("QEmbedLayerNormalization", MICROSOFT)
def quantised_embed_layer_normalization(
    ids: Value, segment_ids: Value | None, *inputs: Any, epsilon: float = _EPSILON
) -> list[Value]:
    """`inputs` are the codes of five weights, the mask, five scales and five zero points."""
    require(len(inputs) == 16, f"it takes 18 inputs, not {2 + len(inputs)}")
    weights: list[Any] = [
        None if codes is None else dequantize_linear(codes, scale, zero)
        for codes, scale, zero in zip(inputs[:5], inputs[6:11], inputs[11:])
    ]
    operands: list[Any] = [ids, segment_ids, *weights, inputs[5]]
    return embed_layer_normalization(*operands, epsilon=epsilon)[:2]
