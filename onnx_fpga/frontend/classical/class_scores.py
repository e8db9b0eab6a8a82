"""What the models of `ai.onnx.ml` do with their scores: post transforms, and the choice of a
label. Scores are [samples, classes]."""

import math
from collections.abc import Sequence

import numpy as np

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.ops.activations import sigmoid
from onnx_fpga.frontend.ops.normalisation import softmax
from onnx_fpga.frontend.values.builder import require, require_choice
from onnx_fpga.frontend.values.value import Value, apply, where
from onnx_fpga.ir.types import INT64

# In the order in which `TreeEnsemble` numbers them.
POST_TRANSFORMS = "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"
# SOFTMAX_ZERO takes a score up to this size for zero.
_NEARLY_ZERO = 1e-7
# The constant of Winitzki's inverse of erf.
_WINITZKI = 0.147


def transformed(scores: Value, post_transform: str) -> Value:
    require_choice("post_transform", post_transform, POST_TRANSFORMS)
    if scores.shape[1] == 1 and post_transform not in ("NONE", "PROBIT"):
        raise UnsupportedError(
            f"post_transform={post_transform!r} on a single score is ignored by onnxruntime, so "
            "its meaning is unclear; use 'NONE', and add a node for the function"
        )
    match post_transform:
        case "SOFTMAX":
            return softmax(scores, [1])
        case "LOGISTIC":
            return sigmoid(scores)
        case "SOFTMAX_ZERO":
            powers = apply("exp", scores - tensors.reduce("max", scores, [1]))
            powers = where(abs(scores) > _NEARLY_ZERO, powers, 0)
            return powers / tensors.reduce("add", powers, [1])
        case "PROBIT":
            return _probit(scores)
    return scores


def _probit(shares: Value) -> Value:
    """The approximation that ONNX's reference and onnxruntime both use."""
    x = shares * 2 - 1
    log = apply("log", (1 - x) * (1 + x))
    middle = log * 0.5 + 2 / (math.pi * _WINITZKI)
    size = apply("sqrt", apply("sqrt", middle * middle - log * (1 / _WINITZKI)) - middle)
    return where(x < 0, -size, size) * math.sqrt(2)


def for_both_classes(score: Value, post_transform: str, is_share: bool) -> Value:
    """Two classes' scores from that of the second. A share leaves the rest of 1 to the first."""
    require_choice(
        "with one score for two classes, post_transform", post_transform, ["NONE", "LOGISTIC"]
    )
    is_second = Value.of([False, True])
    if post_transform == "LOGISTIC":
        return sigmoid(where(is_second, score, -score))
    return where(is_second, score, 1 - score if is_share else -score)


def checked_labels(numbers: Sequence[int], strings: Sequence[str]) -> Sequence[int]:
    if strings:
        raise UnsupportedError(
            "its labels are strings, which may only go to an output of the model; "
            "train it on class numbers"
        )
    require(len(numbers) > 1, f"it needs two class labels or more, not {len(numbers)}")
    return numbers


def top_class(scores: Value) -> Value:
    """Of equal scores, the first wins."""
    return tensors.first_position(tensors.matches(scores, tensors.reduce("max", scores, [1])), 1)


def labelled(classes: Value, labels: Sequence[int]) -> Value:
    """Each sample's label, from the position of its class. A bool chooses between two."""
    classes = classes.reshape(-1)
    if classes.dtype.kind == "b":
        return where(classes, Value.of(labels[1], INT64), labels[0])
    if np.array_equal(labels, np.arange(len(labels))):
        return classes.cast(INT64)
    return tensors.elements(Value.of(labels, INT64), classes)
