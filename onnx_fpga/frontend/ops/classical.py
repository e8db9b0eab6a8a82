"""The arithmetic ops of `ai.onnx.ml`, which scikit-learn's exporter puts around a network."""

from collections.abc import Sequence

import numpy as np

from onnx_fpga.frontend import tensors
from onnx_fpga.frontend.builder import require_choice
from onnx_fpga.frontend.ops.indexing import gather
from onnx_fpga.frontend.products import matmul
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.value import Value, apply, equal, where
from onnx_fpga.ir.types import FLOAT32

_DOMAIN = "ai.onnx.ml"


@built_in("ArrayFeatureExtractor", _DOMAIN)
def array_feature_extractor(x: Value, indices: Value) -> Value:
    return gather(x.reshape(1, -1) if x.rank == 1 else x, indices.reshape(-1), axis=-1)


@built_in("Binarizer", _DOMAIN)
def binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    return (x > (threshold if x.dtype.kind == "f" else threshold // 1)).cast(x.dtype)


@built_in("Scaler", _DOMAIN)
def scaler(x: Value, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Value:
    return (x.cast(FLOAT32) - np.array(offset)) * np.array(scale)


@built_in("Normalizer", _DOMAIN)
def normalizer(x: Value, *, norm: str = "MAX") -> Value:
    require_choice("norm", norm, ["MAX", "L1", "L2"])
    x, last = x.cast(FLOAT32), [x.rank - 1]
    if norm == "L2":
        size = apply("sqrt", tensors.reduce("add", x * x, last))
    else:
        size = (
            tensors.reduce("add", abs(x), last) if norm == "L1" else tensors.reduce("max", x, last)
        )
    return x / where(equal(size, 0), 1, size)


@built_in("LinearRegressor", _DOMAIN)
def linear_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    require_choice("post_transform", post_transform, ["NONE"])
    weights = Value.of(coefficients, FLOAT32).reshape(targets, -1).transpose(1, 0)
    bias = Value.of(intercepts, FLOAT32) if intercepts else None
    return matmul(x.cast(FLOAT32).reshape(-1, x.shape[-1]), weights, bias)
