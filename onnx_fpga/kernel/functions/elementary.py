"""exp, log and the other float32 functions, for a target that has no cores for them.

Each reduces its argument, and reads a smooth function off a table of parabolas in fixed point.
"""

import math
from collections.abc import Callable

import numpy as np

from onnx_fpga.ir.types import FLOAT32, INT32, Array
from onnx_fpga.kernel.circuits import circuit
from onnx_fpga.kernel.formulas import Library
from onnx_fpga.kernel.functions.float_bits import (
    BIAS,
    NAN,
    Fields,
    assembled,
    normalised,
    rounded,
    with_sign_of,
)
from onnx_fpga.kernel.scalars import FALSE, ZERO, Scalar, apply, exact, select
from onnx_fpga.kernel.state import Rom

# The binary places of a table's argument and of its result. A segment spans 1/64.
_IN, _OUT, _WITHIN = 24, 27, 18
_ONE = BIAS << 23
# Pi to 256 binary places.
_PI = 0x3243F6A8885A308D313198A2E03707344A4093822299F31D0082EFA98EC4E6C89


def _table(name: str, function: Callable[[Array], Array], x: Scalar) -> Scalar:
    """A function that lies between 0 and 2, at an unsigned `x`."""
    segments = 1 << x.type.bits - _WITHIN
    # Three Chebyshev nodes in each segment, which runs from -1/2 to 1/2.
    nodes = np.cos(np.pi * np.array([1, 3, 5]) / 6) / 2
    values = function((np.arange(segments) + 0.5 + nodes[:, None]) / (1 << _IN - _WITHIN))
    curve, slope, level = (
        Rom.table(f"{name}_{part}", np.rint(row * (1 << _OUT)).astype(INT32))[x >> _WITHIN][0]
        for part, row in zip(("curve", "slope", "level"), np.linalg.solve(np.vander(nodes), values))
    )
    offset = x.field(0, _WITHIN) - (1 << _WITHIN - 1)
    value = level + ((slope + (curve * offset >> _WITHIN)) * offset >> _WITHIN)
    return value.field(0, _OUT + 1)


def _fixed(x: Fields, whole_bits: int) -> Scalar:
    """The size of a float, which saturates at 2**whole_bits."""
    bits, top = whole_bits + _IN, BIAS + whole_bits - 1
    shifted = (x.digits << bits - 24) >> (top - x.exponent).field(0, 5)
    return select(x.exponent > top, (1 << bits) - 1, select(x.exponent < top - 31, 0, shifted))


def _float(x: Scalar, places: int = _OUT) -> Scalar:
    """A fixed-point number."""
    whole = Fields.of(x.cast(FLOAT32))
    size = select(whole.is_zero, 0, (whole.size - (places << 23)).field(0, 31))
    return assembled(whole.is_negative, size)


def _signed(x: Fields, size: Scalar) -> Scalar:
    return select(x.is_negative, -size, size)


def _odd(name: str, function: Callable[[Array], Array], x: Scalar, whole_bits: int) -> Scalar:
    """An odd function that levels off at 1. Below 1, the table holds it divided by its argument,
    which keeps the error small beside the result."""
    fields = Fields.of(x)
    ratio = _table(name, lambda t: function(t) / np.minimum(t, 1), _fixed(fields, whole_bits))
    one = assembled(fields.is_negative, ZERO + _ONE)
    factor = select((fields.exponent < BIAS) | fields.is_nan, x, one)
    is_level = (fields.exponent >= BIAS + whole_bits) & ~fields.is_nan
    return select(
        is_level,
        one,
        factor * _float(exact("min", ratio, select(fields.exponent < BIAS, 2 << _OUT, 1 << _OUT))),
    )


@circuit
def float_exp(x: Scalar) -> Scalar:
    fields = Fields.of(x)
    twos = _signed(fields, _fixed(fields, 7)) * round(math.log2(math.e) * 2**30) >> 30
    digits = _table("exp2", np.exp2, twos.field(0, _IN))
    # The table's error can take it just outside the range from 1 to 2.
    digits = digits.clamped(1 << _OUT, (2 << _OUT) - 1).field(_OUT - 24, 25)
    size = rounded((twos >> _IN) + BIAS, digits, FALSE)
    return assembled(FALSE, select(fields.is_nan, NAN, select(fields.is_zero, _ONE, size)))


@circuit
def float_expm1(x: Scalar) -> Scalar:
    fields = Fields.of(x)
    above_minus_one = (_signed(fields, _fixed(fields, 0)) + (1 << _IN)).field(0, _IN + 1)
    ratio = _table("expm1", lambda t: np.expm1(t - 1) / (t - 1), above_minus_one)
    return select(fields.exponent < BIAS, x * _float(ratio), float_exp(x) - 1)


@circuit
def float_log(x: Scalar) -> Scalar:
    fields = Fields.of(x)
    # x is 2**twos * (1 + rest), with the rest between -1/4 and 1/2.
    is_high = fields.digits.field(22, 1).equals(1)
    rest = select(is_high, fields.digits, fields.digits << 1) - (1 << _IN)
    above_lowest = (rest + (1 << _IN - 2)).field(0, _IN)
    ratio = _table("log", lambda t: np.log1p(t - 0.25) / (t - 0.25), above_lowest)
    twos = fields.exponent - BIAS + is_high
    value = twos.cast(FLOAT32) * math.log(2) + _float(rest, _IN) * _float(ratio)
    special = select(fields.is_negative, math.nan, x)
    return select(
        fields.is_zero, -math.inf, select(fields.is_negative | fields.is_special, special, value)
    )


@circuit
def float_log1p(x: Scalar) -> Scalar:
    """The ratio undoes the rounding of 1 + x."""
    whole = x + 1
    return select(whole.equals(1) | x.equals(math.inf), x, float_log(whole) * (x / (whole - 1)))


@circuit
def float_pow(x: Scalar, y: Scalar) -> Scalar:
    size, half = float_exp(y * float_log(abs(x))), y * 0.5
    is_whole = apply("rint", y).equals(y)
    is_odd = is_whole & ~apply("rint", half).equals(half)
    is_one = y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf))
    has_no_root = (x < 0) & ~is_whole & ~x.equals(-math.inf)
    value = select(Fields.of(x).is_negative & is_odd, -size, size)
    return select(is_one, 1, select(has_no_root, math.nan, value))


def _sine(x: Scalar, quarters: int) -> Scalar:
    """The sine of |x| and some quarter turns."""
    fields = Fields.of(x)
    # For each exponent, the part of a turn that one unit of the digits is worth.
    worth = [(1 << 256 + 64 + exponent - 151) // _PI % 2**64 for exponent in range(256)]
    per_unit = Rom.table("turns", np.array(worth, np.uint64))[fields.exponent][0]
    turns = apply("mul", fields.digits.cast(per_unit.type.dtype), per_unit)
    quarter, within = (turns.field(62, 2) + quarters).field(0, 2), turns.field(22, 40)
    within = select(quarter.field(0, 1).equals(1), within ^ 2**40 - 1, within)
    ratio = _table("sine", lambda t: np.sin(t * np.pi / 2) / t, within >> 40 - _IN)
    angle = _float(within, 40)
    if not quarters:
        angle = select(fields.exponent < BIAS, abs(x) * (2 / math.pi), angle)
    size = exact("min", Fields.of(angle * _float(ratio)).size, _ONE)
    return assembled(quarter > 1, select(fields.is_special, NAN, size))


@circuit
def float_sin(x: Scalar) -> Scalar:
    value = _sine(x, 0)
    return select(Fields.of(x).is_negative, -value, value)


@circuit
def float_cos(x: Scalar) -> Scalar:
    return _sine(x, 1)


@circuit
def float_tan(x: Scalar) -> Scalar:
    return float_sin(x) / float_cos(x)


@circuit
def float_atan(x: Scalar) -> Scalar:
    is_steep = abs(x) > 1
    slope = select(is_steep, 1 / abs(x), abs(x))
    angle = slope * _float(_table("atan", lambda t: np.arctan(t) / t, _fixed(Fields.of(slope), 0)))
    return with_sign_of(x, select(is_steep, math.pi / 2 - angle, angle))


@circuit
def float_asin(x: Scalar) -> Scalar:
    return float_atan(x / apply("sqrt", (1 - x) * (1 + x)))


@circuit
def float_acos(x: Scalar) -> Scalar:
    return float_atan(apply("sqrt", (1 - x) / (1 + x))) * 2


@circuit
def float_sinh(x: Scalar) -> Scalar:
    """From exp(|x| / 2), which cannot overflow before the result does."""
    less = float_expm1(abs(x) * 0.5)
    root = less + 1
    size = select(abs(x) > 16, root * 0.5 * root, less * (root + 1) * (0.5 + 0.5 / (root * root)))
    return with_sign_of(x, size)


@circuit
def float_cosh(x: Scalar) -> Scalar:
    root = float_exp(abs(x) * 0.5)
    large = root * 0.5 * root
    return large + 0.25 / large


@circuit
def float_tanh(x: Scalar) -> Scalar:
    return _odd("tanh", np.tanh, x, 3)


@circuit
def float_erf(x: Scalar) -> Scalar:
    return _odd("erf", np.vectorize(math.erf), x, 2)


def _log_of_twice(is_large: Scalar, large: Scalar, above_one: Scalar) -> Scalar:
    """log(2 * large) or log(1 + above_one), with one logarithm."""
    value = float_log1p(select(is_large, large - 1, above_one))
    return select(is_large, value + math.log(2), value)


@circuit
def float_asinh(x: Scalar) -> Scalar:
    size, square = abs(x), x * x
    above_one = size + square / (apply("sqrt", square + 1) + 1)
    return with_sign_of(x, _log_of_twice(size > 4096, size, above_one))


@circuit
def float_acosh(x: Scalar) -> Scalar:
    less = x - 1
    value = _log_of_twice(x > 4096, x, less + apply("sqrt", less * (less + 2)))
    return select(x < 1, math.nan, value)


@circuit
def float_atanh(x: Scalar) -> Scalar:
    return with_sign_of(x, float_log1p(abs(x) * 2 / (1 - abs(x))) * 0.5)


@circuit
def float_rem(a: Scalar, b: Scalar) -> Scalar:
    """Exact, as `fmod` is: a long division with a step for each power of two between the two."""
    x, y = Fields.of(a), Fields.of(b)
    gap, digits, divisor = (x.exponent - y.exponent).field(0, 8), x.digits, y.digits
    rest: Scalar = ZERO
    for step in reversed(range(254)):
        rest = select(gap.equals(step), digits, rest << 1)
        less = rest - divisor
        rest = select(less >= 0, less.field(0, 24), rest.field(0, 24))
    digits, zeros = normalised(rest, 24)
    size = select(rest.equals(0), 0, rounded(y.exponent - zeros, digits << 1, FALSE))
    is_nan = x.is_special | y.is_nan | y.is_zero
    return assembled(x.is_negative, select(is_nan, NAN, select(x.size < y.size, x.size, size)))


LIBRARY = Library(
    {
        "exp": float_exp, "expm1": float_expm1, "log": float_log, "log1p": float_log1p,
        "pow": float_pow, "rem": float_rem, "erf": float_erf,
        "sin": float_sin, "cos": float_cos, "tan": float_tan,
        "asin": float_asin, "acos": float_acos, "atan": float_atan,
        "sinh": float_sinh, "cosh": float_cosh, "tanh": float_tanh,
        "asinh": float_asinh, "acosh": float_acosh, "atanh": float_atanh,
    }
)  # fmt: skip
