"""exp, log and the other float functions, for a target that has no cores for them.

Each reduces its argument, and reads a smooth function off a table of polynomials in fixed point.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from onnx_fpga.ir.types import INT64, Array
from onnx_fpga.kernel.circuits import circuit
from onnx_fpga.kernel.formulas import Library
from onnx_fpga.kernel.functions.float_bits import (
    DOUBLE,
    SINGLE,
    Fields,
    Format,
    normalised,
    with_sign_of,
)
from onnx_fpga.kernel.functions.soft_float import PIECE_BITS
from onnx_fpga.kernel.scalars import FALSE, ZERO, Constant, Scalar, apply, exact, select
from onnx_fpga.kernel.state import Rom

# A table's argument has as many binary places as a float has digits, and its result `_GUARD` more.
# The first `_SEGMENT_BITS` of them pick a polynomial, which has these terms.
_GUARD, _SEGMENT_BITS = 3, 6
_TERMS = {SINGLE: ["curve", "slope", "level"], DOUBLE: [f"term{n}" for n in reversed(range(7))]}
_LOG2_E = Fraction(0x5C551D94AE0BF85E, 2**62)
# Pi to 256 binary places.
_PI = 0x3243F6A8885A308D313198A2E03707344A4093822299F31D0082EFA98EC4E6C89


def _times(a: Scalar, b: Scalar, places: int) -> Scalar:
    """`a * b >> places`. A product that no integer holds is summed from pieces, each of which may
    leave it one too low."""
    if a.type.bits + b.type.bits <= places:
        return ZERO
    if a.type.bits + b.type.bits < 64:
        return a * b >> places if places >= 0 else a * b << -places
    wide, other = (a, b) if a.type.bits > b.type.bits else (b, a)
    cut = wide.type.bits - PIECE_BITS
    is_known = isinstance(wide, Constant)
    low = Constant.of(wide.type.low % 2**cut, INT64) if is_known else wide.field(0, cut)
    return _times(wide >> cut, other, places - cut) + _times(low, other, places)


def _table(form: Format, name: str, function: Callable[[Array], Array], x: Scalar) -> Scalar:
    """A function that lies between 0 and 2, at an unsigned `x`."""
    parts, within, places = _TERMS[form], form.digits - _SEGMENT_BITS, form.digits + _GUARD
    segments = 1 << x.type.bits - within
    # Chebyshev nodes in each segment, which runs from -1/2 to 1/2.
    nodes = np.cos(np.pi * np.arange(1, 2 * len(parts), 2) / (2 * len(parts))) / 2
    values = function((np.arange(segments) + 0.5 + nodes[:, None]) / (1 << _SEGMENT_BITS))
    rows = np.rint(np.linalg.solve(np.vander(nodes), values) * 2.0**places).astype(form.integers)
    value, *terms = (Rom.table(f"{name}_{n}", row)[x >> within][0] for n, row in zip(parts, rows))
    offset = x.field(0, within) - (1 << within - 1)
    for term in terms:
        value = term + _times(value, offset, within)
    return value.field(0, places + 1)


def _fixed(x: Fields, whole_bits: int, places: int | None = None) -> Scalar:
    """The size of a float, which saturates at 2**whole_bits."""
    form = x.form
    bits, top = whole_bits + (places or form.digits), form.bias + whole_bits - 1
    shifted = (x.digits << bits - form.digits) >> (top - x.exponent).field(0, form.shift_bits)
    is_tiny = x.exponent < top - form.size_bits
    return select(x.exponent > top, (1 << bits) - 1, select(is_tiny, 0, shifted))


def _float(form: Format, x: Scalar, places: int | None = None) -> Scalar:
    """A fixed-point number, by default a table's result."""
    whole = Fields.of(x.cast(form.dtype))
    size = whole.size - ((places or form.digits + _GUARD) << form.fraction_bits)
    size = select(whole.is_zero, 0, size.field(0, form.size_bits))
    return form.assembled(whole.is_negative, size)


def _signed(x: Fields, size: Scalar) -> Scalar:
    return select(x.is_negative, -size, size)


def _odd(name: str, function: Callable[[Array], Array], x: Scalar, whole_bits: int) -> Scalar:
    """An odd function that levels off at 1. Below 1, the table holds it divided by its argument,
    which keeps the error small beside the result."""
    fields, unit = Fields.of(x), 1 << SINGLE.digits + _GUARD
    ratio = _table(
        SINGLE, name, lambda t: function(t) / np.minimum(t, 1), _fixed(fields, whole_bits)
    )
    one = SINGLE.assembled(fields.is_negative, ZERO + SINGLE.one)
    factor = select((fields.exponent < SINGLE.bias) | fields.is_nan, x, one)
    is_level = (fields.exponent >= SINGLE.bias + whole_bits) & ~fields.is_nan
    ratio = exact("min", ratio, select(fields.exponent < SINGLE.bias, 2 * unit, unit))
    return select(is_level, one, factor * _float(SINGLE, ratio))


@circuit
def float_exp(x: Scalar) -> Scalar:
    form = (fields := Fields.of(x)).form
    whole_bits, log_places = form.exponent_bits - 1, form.size_bits - 1
    places = min(form.digits, 62 - whole_bits)  # The product must fit an int64.
    log2_e = Constant.of(round(_LOG2_E * 2**log_places), form.integers)
    twos = _times(_signed(fields, _fixed(fields, whole_bits, places)), log2_e, log_places)
    digits = _table(form, "exp2", np.exp2, twos.field(0, places) << form.digits - places)
    # The table's error can take it just outside the range from 1 to 2.
    unit = 1 << form.digits + _GUARD
    digits = digits.clamped(unit, 2 * unit - 1).field(_GUARD, form.digits + 1)
    size = select(
        fields.is_zero, form.one, form.rounded((twos >> places) + form.bias, digits, FALSE)
    )
    return form.assembled(FALSE, select(fields.is_nan, form.nan, size))


@circuit
def float_expm1(x: Scalar) -> Scalar:
    form = (fields := Fields.of(x)).form
    plus_one = (_signed(fields, _fixed(fields, 0)) + (1 << form.digits)).field(0, form.digits + 1)
    ratio = _table(form, "expm1", lambda t: np.expm1(t - 1) / (t - 1), plus_one)
    return select(fields.exponent < form.bias, x * _float(form, ratio), float_exp(x) - 1)


@circuit
def float_log(x: Scalar) -> Scalar:
    form = (fields := Fields.of(x)).form
    # x is 2**twos * (1 + rest), with the rest between -1/4 and 1/2.
    is_high, places = fields.digits.field(form.fraction_bits - 1, 1).equals(1), form.digits
    rest = select(is_high, fields.digits, fields.digits << 1) - (1 << places)
    above_lowest = (rest + (1 << places - 2)).field(0, places)
    ratio = _table(form, "log", lambda t: np.log1p(t - 0.25) / (t - 0.25), above_lowest)
    twos = fields.exponent - form.bias + is_high
    value = twos.cast(form.dtype) * math.log(2) + _float(form, rest, places) * _float(form, ratio)
    special = select(fields.is_negative, math.nan, x)
    return select(
        fields.is_zero, -math.inf, select(fields.is_negative | fields.is_special, special, value)
    )


@circuit
def float_log1p(x: Scalar) -> Scalar:
    """The ratio undoes the rounding of 1 + x."""
    whole = x + 1
    return select(whole.equals(1) | x.equals(math.inf), x, float_log(whole) * (x / (whole - 1)))


def _multiplied(x: Scalar, power: Scalar, bits: int) -> Scalar:
    """`x` to the low bits of a power, by squaring."""
    factor = select(power.field(0, 1).equals(1), x, 1)
    return factor * _multiplied(x * x, power >> 1, bits - 1) if bits > 1 else factor


@circuit
def float_pow(x: Scalar, y: Scalar) -> Scalar:
    size, half = float_exp(y * float_log(abs(x))), y * 0.5
    is_whole = apply("rint", y).equals(y)
    if x.type.dtype == DOUBLE.dtype:
        # Integers are raised as doubles, and only multiplying gets every digit right.
        size = select(is_whole & (y > 0) & (y < 64), _multiplied(abs(x), y.cast(INT64), 6), size)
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
    ratio = _table(
        SINGLE, "sine", lambda t: np.sin(t * np.pi / 2) / t, within >> 40 - SINGLE.digits
    )
    angle = _float(SINGLE, within, 40)
    if not quarters:
        angle = select(fields.exponent < SINGLE.bias, abs(x) * (2 / math.pi), angle)
    size = exact("min", Fields.of(angle * _float(SINGLE, ratio)).size, SINGLE.one)
    return SINGLE.assembled(quarter > 1, select(fields.is_special, SINGLE.nan, size))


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
    ratio = _table(SINGLE, "atan", lambda t: np.arctan(t) / t, _fixed(Fields.of(slope), 0))
    angle = slope * _float(SINGLE, ratio)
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
    if x.type.dtype == DOUBLE.dtype:  # Its table would take dozens of RAM blocks.
        less = float_expm1(exact("min", abs(x), 20) * 2)
        return with_sign_of(x, less / (less + 2))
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
    size = select(rest.equals(0), 0, SINGLE.rounded(y.exponent - zeros, digits << 1, FALSE))
    is_nan = x.is_special | y.is_nan | y.is_zero
    return SINGLE.assembled(
        x.is_negative, select(is_nan, SINGLE.nan, select(x.size < y.size, x.size, size))
    )


# The others take float64 too.
FLOAT32_ONLY = frozenset(
    {"rem", "erf", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "asinh", "acosh"}
)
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
