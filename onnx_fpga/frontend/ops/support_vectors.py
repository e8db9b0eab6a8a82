"""The support vector machines of `ai.onnx.ml`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.classical import class_scores
from onnx_fpga.frontend.classical.coupling import coupled
from onnx_fpga.frontend.ops.activations import sigmoid
from onnx_fpga.frontend.ops.classical import linear_scores, rows_of
from onnx_fpga.frontend.ops.elementwise import power
from onnx_fpga.frontend.registry import ML, built_in
from onnx_fpga.frontend.values.builder import require, require_choice
from onnx_fpga.frontend.values.value import Value, apply, where
from onnx_fpga.ir.types import FLOAT32, INT32, Array

# A product gives squared distances as differences, which lose digits. Up to this size of
# gamma * |vector| ** 2, a kernel's value is still right to about 1e-5.
_LARGEST_CANCELLED = 64


@dataclass(frozen=True)
class _Kernel:
    kind: str
    parameters: Sequence[float]

    def sums(self, x: Value, vectors: Array, weights: Array, biases: Sequence[float]) -> Value:
        """The kernel of `x` and each of [count, features] vectors, times [count, sums] weights."""
        require_choice("kernel_type", self.kind, ["LINEAR", "POLY", "RBF", "SIGMOID"])
        require(len(self.parameters) in (0, 3), "its kernel_params must be gamma, coef0, degree")
        gamma, offset, degree = self.parameters or (0, 0, 0)
        if self.kind == "LINEAR":
            return linear_scores(x, weights.T @ vectors, biases)
        # Lanes must divide the number of vectors, so a few that count for nothing make it round.
        spare = [(0, -len(vectors) % (1 << max(len(vectors).bit_length() - 4, 0))), (0, 0)]
        vectors, weights = np.pad(vectors, spare, mode="edge"), np.pad(weights, spare)
        if self.kind == "RBF":
            values = apply("exp", _scaled_distances(x, vectors, -gamma))
        else:
            values = linear_scores(x, vectors * gamma, [offset] * len(vectors))
            values = power(values, degree) if self.kind == "POLY" else apply("tanh", values)
        return linear_scores(values, weights.T, biases)


def _scaled_distances(x: Value, vectors: Array, factor: float) -> Value:
    """A factor times the squared distance from each sample to each vector."""
    centre = vectors.mean(axis=0).astype(FLOAT32)
    sizes = factor * np.square(vectors - centre).sum(axis=1)
    if abs(sizes).max() > _LARGEST_CANCELLED:
        steps = tensors.insert_axis(x, 1, 1) - vectors
        return tensors.reduce("add", steps * steps, [2]).reshape(-1, len(vectors)) * factor
    x = x - centre
    products = linear_scores(x, -2 * factor * (vectors - centre), sizes.tolist())
    return products + tensors.reduce("add", x * x, [1]) * factor


def _matrix(values: Sequence[float], rows: int, columns: int, name: str) -> Array:
    require(len(values) == rows * columns, f"it has {len(values)} {name}, not {rows} x {columns}")
    return np.reshape(values, (rows, columns))


@built_in("SVMRegressor", ML)
def svm_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Value:
    require_choice("post_transform", post_transform, ["NONE"])
    x = rows_of(x)
    if n_supports:
        vectors = _matrix(support_vectors, n_supports, x.shape[1], "support_vectors")
        weights = _matrix(coefficients, n_supports, 1, "coefficients")
        score = _Kernel(kernel_type, kernel_params).sums(x, vectors, weights, rho[:1])
    else:
        score = linear_scores(x, _matrix(coefficients, 1, x.shape[1], "coefficients"), rho[:1])
    return where(score > 0, Value.of(1, FLOAT32), -1) if one_class else score


@built_in("SVMClassifier", ML)
def svm_classifier(
    x: Value,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
) -> tuple[Value, Value]:
    """Each pair of classes has a decision, which votes for the first of them if it is positive."""
    x, labels = rows_of(x), class_scores.checked_labels(classlabels_ints, classlabels_strings)
    classes, count = len(labels), sum(vectors_per_class)
    if not count:
        require(not prob_a and not prob_b, "prob_a and prob_b need support vectors")
        weights = _matrix(coefficients, classes, x.shape[1], "coefficients")
        return _without_vectors(x, weights, rho[0], labels, post_transform)
    require(len(vectors_per_class) == classes, f"it needs {classes} vectors_per_class")
    vectors = _matrix(support_vectors, count, x.shape[1], "support_vectors")
    table = _matrix(coefficients, classes - 1, count, "coefficients")
    owners = np.repeat(np.arange(classes), vectors_per_class)
    first, second = np.triu_indices(classes, 1)
    weights = table[second - 1] * (owners == first[:, None])
    weights += table[first] * (owners == second[:, None])
    decisions = _Kernel(kernel_type, kernel_params).sums(x, vectors, weights.T, rho)
    if classes == 2:
        chosen = ~(decisions > 0)
    else:
        wins, each = tensors.insert_axis(decisions > 0, 1, 1), np.arange(classes)[:, None]
        votes = where(wins, Value.of(each == first, INT32), each == second)
        chosen = class_scores.top_class(tensors.reduce("add", votes, [2]).reshape(-1, classes))
    label = class_scores.labelled(chosen, labels)
    if prob_a or prob_b:
        slopes, offsets = (_matrix(p, 1, len(first), "prob_a or prob_b") for p in (prob_a, prob_b))
        shares = sigmoid(decisions * -slopes - offsets)
        return label, class_scores.transformed(coupled(shares, classes), post_transform)
    if classes == 2:
        return label, class_scores.for_both_classes(decisions, post_transform, is_share=False)
    return label, class_scores.transformed(decisions, post_transform)


def _without_vectors(
    x: Value, weights: Array, bias: float, labels: Sequence[int], post_transform: str
) -> tuple[Value, Value]:
    scores = linear_scores(x, weights, [bias] * len(weights))
    chosen = class_scores.top_class(scores)
    if len(labels) == 2:
        # As in onnxruntime, a score that is high enough means the second class, whichever it is.
        highest = tensors.reduce("max", scores, [1])
        chosen = where(highest >= 0.5 if np.all(weights >= 0) else highest > 0, 1, chosen)
    return class_scores.labelled(chosen, labels), class_scores.transformed(scores, post_transform)
