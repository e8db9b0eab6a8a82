"""Integer division as one subtractor for each bit, so that it pipelines. It rounds towards zero,
and dividing by zero gives zero."""

import numpy as np

from onnx_fpga.ir.types import DType
from onnx_fpga.kernel.circuits import circuit
from onnx_fpga.kernel.scalars import Constant, Scalar, apply, select
from onnx_fpga.kernel.types import Type

_UINT64: DType = np.dtype(np.uint64)


@circuit
def quotient(a: Scalar, b: Scalar) -> Scalar:
    return _signed(_long_division(a, b)[0], (a < 0) ^ (b < 0), b)


@circuit
def remainder(a: Scalar, b: Scalar) -> Scalar:
    return _signed(_long_division(a, b)[1], a < 0, b)


def _size(x: Scalar) -> Scalar:
    unsigned = x.cast(_UINT64)
    size = select(x < 0, apply("neg", unsigned), unsigned)
    return size.to(Type(_UINT64, 0, max(-x.type.low, x.type.high, 1)))


def _long_division(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    dividend, divisor = _size(a), _size(b)
    one = Constant.of(1, _UINT64)
    rest: Scalar = Constant.of(0, _UINT64)
    result = rest
    for bit in reversed(range(dividend.type.bits)):
        digit = apply("and", apply("shr", dividend, Constant.of(bit, _UINT64)), one)
        # The rest has no more bits than have been brought down, so this cannot wrap.
        rest = apply("or", apply("shl", rest, one), digit)
        fits = apply("le", divisor, rest)
        below = Type(_UINT64, 0, max(min(rest.type.high, divisor.type.high - 1), 1))
        rest = select(fits, apply("sub", rest, divisor).to(below), rest).to(below)
        result = apply("or", apply("shl", result, one), fits.cast(_UINT64))
    return result, rest


def _signed(size: Scalar, is_negative: Scalar, divisor: Scalar) -> Scalar:
    dtype = divisor.type.dtype
    size = size.cast(dtype)
    value = select(is_negative, apply("neg", size), size)
    return select(divisor.equals(0), Constant.of(0, dtype), value)
