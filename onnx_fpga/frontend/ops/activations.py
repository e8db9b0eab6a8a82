"""Activations. Those that are not here are expanded from ONNX's function bodies."""

import math
from collections.abc import Mapping

import numpy as np

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend.algebra.integers import per_tensor
from onnx_fpga.frontend.algebra.tensors import full
from onnx_fpga.frontend.lowering import call_op
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values.builder import current, require_choice
from onnx_fpga.frontend.values.value import Value, apply, clamp, integer, where, widened
from onnx_fpga.ir.types import BOOL, INT64, extremes

# The activations that an op may name in an attribute, and the parameters of each, in order.
PARAMETERS = {
    "Relu": (), "Tanh": (), "Sigmoid": (), "Softsign": (), "Softplus": (), "HardSwish": (),
    "LeakyRelu": ("alpha",), "ThresholdedRelu": ("alpha",), "Elu": ("alpha",), "Celu": ("alpha",),
    "Affine": ("alpha", "beta"), "ScaledTanh": ("alpha", "beta"), "HardSigmoid": ("alpha", "beta"),
    "ParametricSoftplus": ("alpha", "beta"), "Selu": ("alpha", "gamma"), "Clip": ("min", "max"),
}  # fmt: skip


def named(name: str, x: Value, parameters: Mapping[str, float]) -> Value:
    """One of the activations in `PARAMETERS`."""
    alpha, beta = parameters.get("alpha", 1.0), parameters.get("beta", 1.0)
    match name:
        case "Affine":
            return x * alpha + parameters.get("beta", 0.0)
        case "ScaledTanh":
            return apply("tanh", x * beta) * alpha
        case "ParametricSoftplus":
            return softplus(x * beta) * alpha
        case "Clip":
            return clip(x, **parameters)
    result: Value = call_op(name, x, outputs=1, **parameters)
    return result


@built_in("Relu")
def relu(x: Value) -> Value:
    if scaled := per_tensor(x):
        return scaled.with_codes(apply("max", scaled.codes, scaled.zero))
    return apply("max", x, 0)


@built_in("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return where(x < 0, x * alpha, x)


@built_in("PRelu")
def prelu(x: Value, slope: Value) -> Value:
    return where(x < 0, x * slope, x)


@built_in("Clip")
def clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    if 6 <= current().opset < 11:
        # The attributes have finite defaults.
        largest = float(np.finfo(np.float32).max)
        min, max = -largest if min is None else min, largest if max is None else max
    x = x if min is None else apply("max", x, min)
    return x if max is None else apply("min", x, max)


@built_in("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    if x.dtype.kind == "f":
        return where(x < -lambd, x + bias, where(x > lambd, x - bias, 0))
    below = ~_exceeds(x, math.ceil(-lambd) - 1)
    return where(below, _moved(x, bias), where(_exceeds(x, math.floor(lambd)), _moved(x, -bias), 0))


def _exceeds(x: Value, bound: int) -> Value:
    lowest, highest = extremes(x.dtype)
    return x >= lowest if bound < lowest else x > (bound if bound < highest else highest)


def _moved(x: Value, distance: float) -> Value:
    """An integer plus any number, rounded towards zero."""
    whole = math.floor(distance)
    floor = x + Value.of(whole, INT64).cast(x.dtype)
    return floor if whole == distance else floor + (~_exceeds(x, -whole - 1)).cast(x.dtype)


@built_in("Sigmoid")
@widened
def sigmoid(x: Value) -> Value:
    return 1 / (1 + apply("exp", -x))


@built_in("HardSigmoid")
@widened
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return clamp(x * alpha + beta, 0, 1)


@built_in("Elu")
@widened
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return where(x < 0, apply("expm1", x) * alpha, x)


@built_in("Softplus")
@widened
def softplus(x: Value) -> Value:
    # In this form the exponential cannot overflow.
    return relu(x) + apply("log1p", apply("exp", -abs(x)))


@built_in("Gelu")
@widened
def gelu(x: Value, *, approximate: str = "none") -> Value:
    require_choice("approximate", approximate, ["none", "tanh"])
    if approximate == "tanh":
        scale = math.sqrt(2 / math.pi)
        curve = apply("tanh", x * (x * x * (0.044715 * scale) + scale))
    else:
        curve = apply("erf", x * math.sqrt(0.5))
    return x * (curve * 0.5 + 0.5)


@built_in("Dropout")
def dropout(
    x: Value,
    ratio: Value | float | None = None,
    training_mode: Value | int = 0,
    *,
    seed: int = 0,
    is_test: int = 1,
) -> tuple[Value, Value]:
    if integer(training_mode, "training_mode") or not is_test:
        rate = ratio.require_constant("ratio").item() if isinstance(ratio, Value) else ratio
        if rate != 0:
            raise UnsupportedError("in training mode it is random; export the model for inference")
    return x, full(x.shape, 1, BOOL if current().opset >= 10 else x.dtype)
