"""float32 in integer logic. Results round as IEEE 754 says, to nearest with ties to even.

Arithmetic takes a subnormal argument as zero, and gives zero for a subnormal result. Comparisons
and rounding to integers are exact for subnormals too.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from onnx_fpga.ir.types import INT64
from onnx_fpga.kernel.circuits import Circuit, Parameter, circuit
from onnx_fpga.kernel.functions.float_bits import (
    BIAS,
    INFINITY,
    NAN,
    Fields,
    assembled,
    normalised,
    rounded,
)
from onnx_fpga.kernel.scalars import FALSE, Constant, Scalar, apply, select
from onnx_fpga.kernel.types import FLOAT, Type

_ONE = BIAS << 23


def _result(
    is_negative: Scalar, size: Scalar, is_zero: Scalar, is_infinite: Scalar, is_nan: Scalar
) -> Scalar:
    special = select(is_nan, NAN, select(is_infinite, INFINITY, 0))
    return assembled(is_negative, select(is_zero | is_infinite | is_nan, special, size))


@circuit
def float_add(a: Scalar, b: Scalar) -> Scalar:
    x, y = Fields.of(a), Fields.of(b)
    swap, subtracts = x.size < y.size, x.is_negative ^ y.is_negative
    large = Fields(select(swap, y.is_negative, x.is_negative), select(swap, y.size, x.size))
    small = Fields(FALSE, select(swap, x.size, y.size))
    gap = (large.exponent - small.exponent).field(0, 8)
    # Two guard digits, and below them one that is set if any further one is.
    is_far = ~gap.field(5, 3).equals(0) | small.is_zero
    digits, shift = select(is_far, 0, small.digits << 2), gap.field(0, 5)
    is_inexact = ~(digits & ~(_ones(26) << shift).field(0, 26)).equals(0) | (
        is_far & ~small.is_zero
    )
    aligned = (digits >> shift) << 1 | is_inexact
    total = (large.digits << 3) + (aligned ^ -subtracts) + subtracts
    total, zeros = normalised(total.field(0, 28), 28)
    size = rounded(large.exponent + 1 - zeros, total.field(3, 25), ~total.field(0, 3).equals(0))
    is_zero = total.field(27, 1).equals(0) | large.is_zero
    is_nan = large.is_nan | (small.is_special & subtracts)
    is_negative = large.is_negative & ~(is_zero & subtracts & ~large.is_special)
    return _result(is_negative, size, is_zero, large.is_special, is_nan)


@circuit
def float_mul(a: Scalar, b: Scalar) -> Scalar:
    x, y = Fields.of(a), Fields.of(b)
    product = x.digits * y.digits
    carries = product.field(47, 1).equals(1)
    digits = select(carries, product.field(23, 25), product.field(22, 25))
    is_inexact = ~product.field(0, 22).equals(0) | (carries & product.field(22, 1).equals(1))
    size = rounded(x.exponent + y.exponent - BIAS + carries, digits, is_inexact)
    is_zero, is_special = x.is_zero | y.is_zero, x.is_special | y.is_special
    is_nan = x.is_nan | y.is_nan | (is_zero & is_special)
    return _result(x.is_negative ^ y.is_negative, size, is_zero, is_special, is_nan)


@cache
def float_scaled(power: int) -> Circuit:
    """Multiplies by `2**power`."""
    x = Fields.of(a := Parameter(FLOAT, "a"))
    exponent = x.exponent + power
    size = exponent.field(0, 8) << 23 | x.size.field(0, 23)
    is_zero, is_infinite = x.is_zero | (exponent < 1), ~x.is_zero & (exponent > 254)
    result = _result(x.is_negative, size, is_zero, x.is_special | is_infinite, x.is_nan)
    return Circuit(f"float_scaled_{'up' if power > 0 else 'down'}{abs(power)}", (a,), result)


@circuit
def float_div(a: Scalar, b: Scalar) -> Scalar:
    x, y = Fields.of(a), Fields.of(b)
    divisor, is_less = y.digits, x.digits < y.digits
    rest = select(is_less, x.digits << 1, x.digits)
    digits: Scalar = FALSE
    for _ in range(25):
        less = rest - divisor
        fits = less >= 0
        rest, digits = select(fits, less.field(0, 24), rest.field(0, 24)) << 1, digits << 1 | fits
    size = rounded(x.exponent - y.exponent + BIAS - is_less, digits, ~rest.equals(0))
    is_nan = x.is_nan | y.is_nan | (x.is_zero & y.is_zero) | (x.is_special & y.is_special)
    is_zero, is_infinite = x.is_zero | y.is_special, x.is_special | y.is_zero
    return _result(x.is_negative ^ y.is_negative, size, is_zero, is_infinite, is_nan)


@circuit
def float_sqrt(a: Scalar) -> Scalar:
    x = Fields.of(a)
    radicand = select(x.exponent.field(0, 1).equals(1), x.digits << 1, x.digits << 2)
    rest: Scalar = FALSE
    root: Scalar = FALSE
    for place in range(24, -26, -2):
        rest = rest << 2 | (radicand.field(place, 2) if place >= 0 else 0)
        less, bits = rest - (root << 2 | 1), root.type.bits + 2
        fits = less >= 0
        rest, root = select(fits, less.field(0, bits), rest.field(0, bits)), root << 1 | fits
    size = rounded((x.exponent + BIAS) >> 1, root, ~rest.equals(0))
    is_nan = x.is_nan | (x.is_negative & ~x.is_zero)
    return _result(x.is_negative, size, x.is_zero, x.is_special, is_nan)


def _are_ordered(x: Fields, y: Fields) -> Scalar:
    return ~(x.is_nan | y.is_nan)


def _is_below(x: Fields, y: Fields) -> Scalar:
    """For ordered values."""
    by_size = (x.size < y.size) ^ x.is_negative
    alike = by_size & ~x.size.equals(y.size)
    return select(
        x.is_negative ^ y.is_negative, x.is_negative & ~(x.size | y.size).equals(0), alike
    )


@circuit
def float_lt(a: Scalar, b: Scalar) -> Scalar:
    x, y = Fields.of(a), Fields.of(b)
    return _is_below(x, y) & _are_ordered(x, y)


@circuit
def float_le(a: Scalar, b: Scalar) -> Scalar:
    x, y = Fields.of(a), Fields.of(b)
    return ~_is_below(y, x) & _are_ordered(x, y)


@circuit
def float_eq(a: Scalar, b: Scalar) -> Scalar:
    x, y = Fields.of(a), Fields.of(b)
    return x.size.equals(y.size) & ~x.is_nan & (~(x.is_negative ^ y.is_negative) | x.size.equals(0))


@circuit
def float_min(a: Scalar, b: Scalar) -> Scalar:
    x, y = Fields.of(a), Fields.of(b)
    return select(x.is_nan | (_is_below(x, y) & ~y.is_nan), a, b)


@circuit
def float_max(a: Scalar, b: Scalar) -> Scalar:
    x, y = Fields.of(a), Fields.of(b)
    return select(x.is_nan | (_is_below(y, x) & ~y.is_nan), a, b)


def _whole(a: Scalar, goes_up: Callable[[Fields, Scalar, Scalar], Scalar]) -> Scalar:
    """A float without its fraction. `goes_up` is given whether the fraction is there, and whether
    rounding to nearest would raise the size."""
    x = Fields.of(a)
    fraction = select(x.exponent > 149, 0, _ones(23) >> (x.exponent - BIAS).field(0, 5))
    below_half, step = fraction >> 1, fraction << 1 | 1
    is_odd = ~(x.digits & (step ^ fraction)).equals(0)
    has_half = ~(x.size & (fraction ^ below_half)).equals(0)
    has_less = ~(x.size & below_half).equals(0)
    is_small = x.exponent < BIAS
    has_fraction = select(is_small, ~x.size.equals(0), has_half | has_less)
    is_nearer = select(is_small, x.size > _ONE - (1 << 23), has_half & (has_less | is_odd))
    up = goes_up(x, has_fraction, is_nearer)
    large = select(up, x.size | fraction, x.size & ~fraction) + up
    return assembled(x.is_negative, select(is_small, select(up, _ONE, 0), large.field(0, 31)))


@circuit
def float_rint(a: Scalar) -> Scalar:
    return _whole(a, lambda x, has_fraction, is_nearer: is_nearer)


@circuit
def float_floor(a: Scalar) -> Scalar:
    return _whole(a, lambda x, has_fraction, is_nearer: has_fraction & x.is_negative)


@circuit
def float_ceil(a: Scalar) -> Scalar:
    return _whole(a, lambda x, has_fraction, is_nearer: has_fraction & ~x.is_negative)


@circuit
def float_from(a: Scalar) -> Scalar:
    size = abs(a).cast(np.dtype(np.uint64)) if a.type.bits == 64 else abs(a)
    bits = max(size.type.bits, 2)
    digits, zeros = normalised(size, bits)
    is_inexact = ~digits.field(0, bits - 25).equals(0) if bits > 25 else FALSE
    kept = digits.field(bits - 25, 25) if bits > 25 else digits << 25 - bits
    return assembled(
        a < 0, select(a.equals(0), 0, rounded(BIAS + bits - 1 - zeros, kept, is_inexact))
    )


@cache
def float_to(kind: Type) -> Circuit:
    """Rounds towards zero. What does not fit gives what C does on x86-64: the lowest int32 or
    int64, of which a narrower type takes the low bits."""
    x = Fields.of(a := Parameter(FLOAT, "a"))
    bits = 32 if kind.dtype == np.int32 else 64
    raised = apply("shl", x.digits.cast(INT64), (x.exponent - 150).field(0, 6).cast(INT64))
    lowered = select(x.exponent < BIAS, 0, x.digits >> (150 - x.exponent).field(0, 5))
    size = select(x.exponent > 150, raised.to(kind), lowered.to(kind))
    signed = select(x.is_negative, apply("neg", size), size)
    fits = x.exponent < BIAS + bits - (kind.dtype != np.uint64)
    lowest = int(np.array(-(2 ** (bits - 1))).astype(kind.dtype))
    return Circuit(
        f"float_to_{kind.tag}", (a,), select(fits, signed, Constant.of(lowest, kind.dtype))
    )


def _ones(count: int) -> Scalar:
    return Constant.of((1 << count) - 1, np.dtype(np.int32))


OPERATORS: dict[str, Callable[..., Scalar]] = {
    "add": float_add, "mul": float_mul, "div": float_div, "sqrt": float_sqrt,
    "lt": float_lt, "le": float_le, "eq": float_eq, "min": float_min, "max": float_max,
    "rint": float_rint, "floor": float_floor, "ceil": float_ceil,
    "sub": circuit(lambda a, b: float_add(a, -b), "float_sub"),
}  # fmt: skip
