"""Arithmetic, comparison, logic and casts."""

import functools
from collections.abc import Callable

import numpy as np
from onnx import defs, helper

from onnx_fpga.frontend import schemas
from onnx_fpga.frontend.algebra.integers import (
    byte_type,
    code_span,
    declared_as,
    scaled_multiply,
    scaled_where,
)
from onnx_fpga.frontend.algebra.tensors import broadcast_to, divide
from onnx_fpga.frontend.model.loading import element_type
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values import checks
from onnx_fpga.frontend.values.builder import current, require, require_choice
from onnx_fpga.frontend.values.value import (
    Value,
    apply,
    broadcast_shape,
    clamp,
    equal,
    is_nan,
    where,
    widened,
)
from onnx_fpga.ir.types import FLOAT64, INT32, INT64, STREAM_TYPES, DType, extremes

_FLOAT_FUNCTIONS = (
    "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log1p Sin Sinh Sqrt "
    "Tan Tanh"
)
_UNARY = {"Abs": "abs", "Neg": "neg", "Not": "not", "BitwiseNot": "not"}
_BINARY = {
    "Add": "add", "Sub": "sub", "Equal": "eq", "Less": "lt", "LessOrEqual": "le",
    "And": "and", "Or": "or", "Xor": "xor",
    "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor",
}  # fmt: skip
_VARIADIC = {"Min": "min", "Max": "max", "Sum": "add"}
# Up to here, multiplying is cheaper than the logarithm and exponential inside `pow`.
_LARGEST_MULTIPLIED_POWER = 16


def float_function(operator: str, x: Value) -> Value:
    """An operator that exists only for floats. Integers pass through float64."""
    if x.dtype.kind in "iu":
        return apply(operator, x.cast(FLOAT64)).cast(x.dtype)
    return apply(operator, x)


def _fold(operator: str, *inputs: Value) -> Value:
    return functools.reduce(functools.partial(apply, operator), inputs)


def _register(operators: dict[str, str], function: Callable[..., Value]) -> None:
    def lowering(operator: str) -> Callable[..., Value]:
        return lambda *inputs: function(operator, *inputs)

    for op_type, operator in operators.items():
        built_in(op_type)(lowering(operator))


_register({name: name.lower() for name in _FLOAT_FUNCTIONS.split()}, float_function)
_register({"Round": "rint"}, float_function)
_register(_UNARY | _BINARY, apply)
_register(_VARIADIC, _fold)
built_in("Greater")(Value.__gt__)
built_in("GreaterOrEqual")(Value.__ge__)
built_in("IsNaN")(is_nan)


@built_in("Mul")
def mul(a: Value, b: Value) -> Value:
    return scaled_multiply(a, b) if a.scaled and b.scaled else a * b


@built_in("Where")
def where_op(condition: Value, x: Value, y: Value) -> Value:
    if condition.constant is not None and condition.shape.size == 1:
        shape = broadcast_shape(condition.shape, x.shape, y.shape)
        return broadcast_to(x if condition.constant.item() else y, shape)
    return scaled_where(condition, x, y)


@built_in("Mean")
@widened
def mean(*inputs: Value) -> Value:
    return divide(_fold("add", *inputs), Value.of(len(inputs), inputs[0].dtype))


@built_in("Div")
def div(a: Value, b: Value) -> Value:
    return divide(a, checks.divisor(b))


@built_in("Reciprocal")
def reciprocal(x: Value) -> Value:
    return 1 / x


@built_in("Mod")
def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    b = checks.divisor(b)
    remainder = apply("rem", a, b)
    if fmod or a.dtype.kind == "u":
        return remainder
    if a.dtype.kind == "i" and b.tensor.span[0] > 0:
        # The clamp changes nothing, but it shows the range: no index made so needs a check.
        wrapped = where(remainder < 0, remainder + b, remainder)
        return remainder if a.tensor.span[0] >= 0 else clamp(wrapped, 0, b.tensor.span[1] - 1)
    wrong_sign = ((remainder < 0) & (b > 0)) | ((remainder > 0) & (b < 0))
    return where(wrong_sign, remainder + b, remainder)


def _multiplied_power(x: Value, exponent: int) -> Value:
    if exponent == 1:
        return x
    root = _multiplied_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


@built_in("Pow")
@widened
def power(x: Value, y: Value | float) -> Value:
    y = y if isinstance(y, Value) else Value.of(y, x.dtype)
    if y.constant is not None and y.shape.size == 1 and y.rank <= x.rank:
        exponent = float(y.constant.item())
        if exponent.is_integer() and 1 <= exponent <= _LARGEST_MULTIPLIED_POWER:
            return _multiplied_power(x, int(exponent))
        if exponent == 0.5 and x.dtype.kind == "f":
            # Unlike a square root, a power takes -inf to inf and -0.0 to 0.0.
            return where(equal(x, -np.inf), np.inf, abs(apply("sqrt", x)))
    if x.dtype.kind not in "iu":
        return apply("pow", x, y.cast(x.dtype))
    result = apply("pow", x.cast(FLOAT64), y.cast(FLOAT64))
    # A device's `pow` may fall just short of a whole number, which the cast would cut down.
    nearest = apply("rint", result)
    return where(abs(result - nearest) <= abs(result) * 1e-14, nearest, result).cast(x.dtype)


@built_in("Sign")
def sign(x: Value) -> Value:
    return where(x > 0, 1, x if x.dtype.kind == "u" else where(x < 0, -1, x))


@built_in("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return equal(abs(x), np.inf)
    return equal(x, np.inf if detect_positive else -np.inf if detect_negative else np.nan)


@built_in("BitShift")
def bit_shift(x: Value, y: Value, *, direction: str) -> Value:
    require_choice("direction", direction, ["LEFT", "RIGHT"])
    # OpenCL takes the count modulo the width, where ONNX shifts every bit out.
    last = 8 * x.dtype.itemsize - 1
    in_range = (y >= 0) & (y <= last)
    shifted = apply("shl" if direction == "LEFT" else "shr", x, where(in_range, y, last))
    return shifted if direction == "RIGHT" and x.dtype.kind == "i" else where(in_range, shifted, 0)


def _below_a_byte(x: Value, dtype: DType) -> Value:
    """Drops the fraction, and wraps. ONNX leaves a float outside the range undefined, and some
    releases of ml_dtypes make it 0 instead. It gets what it would if it were a constant."""
    low, high = code_span(dtype)
    wrapped = (((x.cast(INT32) & (high - low)) ^ -low) + low).cast(byte_type(dtype))
    with np.errstate(invalid="ignore"):
        wraps = x.dtype.kind != "f" or int(np.array(high + 2, x.dtype).astype(dtype))
    if not wraps:
        return where((x > low - 1) & (x < high + 1), wrapped, 0)
    return wrapped


def _may_hold_nan(x: Value) -> bool:
    """Whether it is made, by floats alone, from one whose range is not known."""
    producers, floats = current().producers, [x.tensor]
    for tensor in floats:
        if not np.isfinite(tensor.span).all():
            return True
        sources = producers[tensor].inputs if tensor in producers else ()
        floats += [
            t for t in sources if t.dtype.kind == "f" and t.value is None and t not in floats
        ]
    return False


def _to_wide_integer(x: Value, dtype: DType) -> Value:
    """NaN passes any Clip, and then gives the lowest integer, as on x86-64. The result's range must
    show that, or an index made so would be taken as proved."""
    whole = x.cast(dtype)
    if whole.tensor.known_span in (None, extremes(dtype)) or not _may_hold_nan(x):
        return whole
    return where(is_nan(x), extremes(dtype)[0], whole)


@built_in("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    dtype = element_type(to)
    if x.constant is None and byte_type(dtype) != dtype:
        return declared_as(_below_a_byte(x, dtype), dtype)
    if x.dtype.kind == "f" and dtype in (INT32, INT64) and x.constant is None:
        return _to_wide_integer(x, dtype)
    if x.constant is None or (dtype in STREAM_TYPES and x.dtype.kind != "O"):
        return Value(x.tensor) if x.sub_byte is not None and dtype == x.dtype else x.cast(dtype)
    # Saturation and rounding concern only types that exist here as constants.
    node = helper.make_node("Cast", ["x"], ["y"], to=to, saturate=saturate, round_mode=round_mode)
    opset = max(current().opset, defs.get_schema("Cast").since_version)
    return schemas.fold_with_reference(defs.get_schema("Cast"), opset, node, [x])[0]


@built_in("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    to = helper.np_dtype_to_tensor_dtype(like.onnx_type)
    return cast(x, to=to, saturate=saturate, round_mode=round_mode)


@built_in("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    dtype = element_type(to)
    same_width = dtype.itemsize == x.dtype.itemsize and x.sub_byte is None
    require(same_width, f"{x.onnx_type} and {dtype} differ in width")
    return x if dtype == x.dtype else apply("bitcast", x, dtype=dtype)
