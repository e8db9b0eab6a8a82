"""The linear models of `ai.onnx.ml`, and its ops that prepare features."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.products import matmul
from onnx_fpga.frontend.classical import class_scores
from onnx_fpga.frontend.ops.indexing import rows_at
from onnx_fpga.frontend.registry import MICROSOFT, ML, built_in
from onnx_fpga.frontend.values import checks
from onnx_fpga.frontend.values.builder import require, require_choice
from onnx_fpga.frontend.values.value import Value, apply, equal, is_nan, where
from onnx_fpga.ir.types import FLOAT32, INT32, INT64, Array

# Integer keys that lie within this range are looked up in a table, and not compared.
_LONGEST_TABLE = 1 << 13


@built_in("ArrayFeatureExtractor", ML)
def array_feature_extractor(x: Value, indices: Value) -> Value:
    return rows_at(x.reshape(1, -1) if x.rank == 1 else x, indices.reshape(-1), axis=-1)


@built_in("CDist", MICROSOFT)
def distances(a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    """Differences are squared as they are, since expanding the square loses near points."""
    require_choice("metric", metric, ["euclidean", "sqeuclidean"])
    require(
        a.rank == b.rank == 2 and a.shape[1] == b.shape[1], f"{a.shape} does not suit {b.shape}"
    )
    gaps = tensors.insert_axis(a, 1, 1) - b
    squares = tensors.reduce("add", gaps * gaps, [2]).reshape(a.shape[0], b.shape[0])
    return apply("sqrt", squares) if metric == "euclidean" else squares


@built_in("Binarizer", ML)
def binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    return (x > (threshold if x.dtype.kind == "f" else threshold // 1)).cast(x.dtype)


@built_in("Scaler", ML)
def scaler(x: Value, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Value:
    return (x.cast(FLOAT32) - np.array(offset)) * np.array(scale)


@built_in("Normalizer", ML)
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


@built_in("Imputer", ML)
def imputer(
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    is_float = x.dtype.kind == "f"
    values = imputed_value_floats if is_float else imputed_value_int64s
    require(len(values) in (1, x.shape[-1]), f"it has {len(values)} values for {x.dtype}{x.shape}")
    replaced = Value.of(replaced_value_float if is_float else replaced_value_int64, x.dtype)
    return where(_same(x, replaced), np.array(values), x)


def _same(x: Value, keys: Value) -> Value:
    """Here NaN equals NaN."""
    has_nan = np.isnan(keys.require_constant("keys")).any()
    return equal(x, keys) | (is_nan(x) & is_nan(keys)) if has_nan else equal(x, keys)


@built_in("OneHotEncoder", ML)
def one_hot_encoder(x: Value, *, cats_int64s: Sequence[int], zeros: int = 1) -> Value:
    is_own = equal(tensors.insert_axis(x.cast(INT64), x.rank, 1), np.array(cats_int64s))
    result = where(is_own, Value.of(1, FLOAT32), 0)
    if zeros:
        return result
    is_unknown = equal(tensors.reduce("max", is_own.cast(INT32), [x.rank]), 0)
    return checks.checked(result, is_unknown, "a value is none of its categories")


@built_in("LabelEncoder", ML)
def label_encoder(
    x: Value,
    *,
    keys_int64s: Sequence[int] = (),
    keys_floats: Sequence[float] = (),
    keys_tensor: Value | None = None,
    values_int64s: Sequence[int] = (),
    values_floats: Sequence[float] = (),
    values_tensor: Value | None = None,
    default_int64: int = -1,
    default_float: float = -0.0,
    default_tensor: Value | None = None,
    default_string: str = "",
) -> Value:
    """From numbers to numbers. Of keys that repeat, the last counts."""
    keys = Value.of(keys_int64s or keys_floats, x.dtype) if keys_tensor is None else keys_tensor
    listed = Value.of(values_floats, FLOAT32) if values_floats else Value.of(values_int64s, INT64)
    values = (listed if values_tensor is None else values_tensor).require_constant("values")
    if x.dtype.kind not in "iuf" or values.dtype.kind not in "iuf":
        raise UnsupportedError("hardware has no strings; encode them before the model")
    require(0 < len(values) == keys.shape.size, "it needs a value for each key")
    default: Any = default_float if values.dtype.kind == "f" else default_int64
    default = default if default_tensor is None else default_tensor.require_constant("default")
    table = np.concatenate([np.ravel(default).astype(values.dtype), values])
    low, high = keys.tensor.span
    if x.dtype.kind != "f" and high - low < _LONGEST_TABLE - 1:
        dense = np.full(int(high - low) + 2, table[0])
        dense[keys.require_constant("keys").astype(INT64) - low + 1] = values
        places = where((x >= low) & (x <= high), (x - low).cast(INT32) + 1, 0)
        return tensors.elements(Value.of(dense), places)
    hits = _same(tensors.insert_axis(x, x.rank, 1), keys)
    places = where(hits, tensors.iota(hits.shape, x.rank) + 1, 0)
    found = tensors.reduce("max", places, [x.rank]).reshape(*x.shape)
    return tensors.elements(Value.of(table), found)


@built_in("FeatureVectorizer", ML)
def feature_vectorizer(*inputs: Value, inputdimensions: Sequence[int]) -> Value:
    """Each input is cut, or padded with zeros, to its dimension."""
    rows = (x.cast(FLOAT32).reshape(x.shape[0] if x.rank > 1 else 1, -1) for x in inputs)
    sizes = zip(rows, inputdimensions, strict=True)
    return tensors.concat([tensors.select(x, {1: range(size)}) for x, size in sizes], 1)


def rows_of(x: Value) -> Value:
    return x.cast(FLOAT32).reshape(-1, x.shape[-1])


def linear_scores(x: Value, weights: Array, biases: Sequence[float]) -> Value:
    """`weights` has a row for each score. There are as many biases, or none."""
    require(
        len(biases) in (0, len(weights)), f"it has {len(biases)} biases for {len(weights)} sums"
    )
    return matmul(x, Value.of(weights.T, FLOAT32), Value.of(biases, FLOAT32) if biases else None)


@built_in("LinearRegressor", ML)
def linear_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    scores = linear_scores(rows_of(x), np.reshape(coefficients, (targets, -1)), intercepts)
    return class_scores.transformed(scores, post_transform)


@built_in("LinearClassifier", ML)
def linear_classifier(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    """`multi_class` only tells how the model was trained."""
    x, labels = rows_of(x), class_scores.checked_labels(classlabels_ints, classlabels_strings)
    scores = linear_scores(x, np.reshape(coefficients, (-1, x.shape[1])), intercepts)
    if (scores.shape[1], len(labels)) == (1, 2):
        both = class_scores.for_both_classes(scores, post_transform, is_share=True)
        return class_scores.labelled(scores > 0, labels), both
    require(
        scores.shape[1] == len(labels), f"it has {scores.shape[1]} scores for {len(labels)} labels"
    )
    label = class_scores.labelled(class_scores.top_class(scores), labels)
    return label, class_scores.transformed(scores, post_transform)
