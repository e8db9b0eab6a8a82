"""Single values and their arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from onnx_fpga.ir.formula import COMPARISONS
from onnx_fpga.ir.types import BOOL, INT32, INT64, DType
from onnx_fpga.kernel.digits import signed_digits, trailing_zeros
from onnx_fpga.kernel.nodes import Node, Place
from onnx_fpga.kernel.types import BIT, Type, exact_span, result_type


def _operator(name: str, swapped: bool = False) -> Callable[[Scalar, Operand], Scalar]:
    if swapped:
        return lambda self, other: exact(name, other, self)
    return lambda self, other: exact(name, self, other)


class Scalar(Node):
    """Python's operators on integers are exact: the result is as wide as it needs to be."""

    type: Type

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")

    def __neg__(self) -> Scalar:
        return exact("neg", self)

    def __abs__(self) -> Scalar:
        return exact("abs", self)

    def __invert__(self) -> Scalar:
        return apply("not", self)

    def equals(self, other: Operand) -> Scalar:
        return exact("eq", self, other)

    def field(self, lowest: int, bits: int) -> Scalar:
        """Some of an integer's bits."""
        return ((self >> lowest) & (1 << bits) - 1).narrowed()

    def clamped(self, low: Operand, high: Operand) -> Scalar:
        return exact("min", exact("max", self, low), high)

    def to(self, type: Type) -> Scalar:
        """The same number in another type. An integer keeps the bits that the type has."""
        return self if type == self.type else _folded("cast", (self,), type)

    def cast(self, dtype: DType) -> Scalar:
        known = not self.type.is_float and (dtype != BOOL or self.type.dtype == BOOL)
        return self.to(Type.of(dtype, (self.type.low, self.type.high) if known else None))

    def bitcast(self, dtype: DType) -> Scalar:
        if self.type.is_float or dtype.kind == "f":
            return Op(Type.of(dtype), "bitcast", (self,))
        return self.cast(dtype)

    def narrowed(self, low: int | None = None, high: int | None = None) -> Scalar:
        """The same integer, which the caller knows to lie in a range wherever it is used."""
        low = self.type.low if low is None else max(low, self.type.low)
        high = self.type.high if high is None else min(high, self.type.high)
        return self.to(Type.holding(low, high))

    def named(self, name: str) -> Scalar:
        """The same operation, under a name in the generated code."""
        return Op(self.type, self.operator, self.args, name) if isinstance(self, Op) else self


Operand: TypeAlias = Scalar | int | float


class Control(Scalar):
    """A value that is known without any data. Only these can be conditions."""


class Constant(Control):
    value: int | float

    @staticmethod
    def of(value: int | float, dtype: DType) -> Constant:
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                return Constant(Type.of(dtype), float(dtype.type(value)))
        return Constant(Type(dtype, int(value), int(value)), int(value))


TRUE, FALSE, ZERO = Constant.of(1, BOOL), Constant.of(0, BOOL), Constant.of(0, INT32)


class Op(Scalar):
    """One of a formula's operators, "cast" or "bitcast"."""

    operator: str
    args: tuple[Scalar, ...]
    name: str = "t"


class Linear(Scalar):
    """A lane's own `place`, plus each term times its factor: an address, or an adder of shifted
    values. It takes no multiplier."""

    place: Place
    terms: tuple[Scalar, ...]
    factors: tuple[int, ...]
    name: str = "index"

    @property
    def adders(self) -> int:
        digits = [digit for factor in self.factors for digit in signed_digits(factor)]
        has_start = self.place.span != (0, 0) or all(sign < 0 for sign, _ in digits)
        return len(digits) + has_start - 1

    @property
    def passed_bits(self) -> int:
        """The low bits that come straight from the first term, since all else is shifted past."""
        others = [*self.factors[1:], self.place.offset]
        if self.factors[:1] != (1,) or self.place.terms or not any(others):
            return 0
        return min(self.type.bits - 1, *(trailing_zeros(n) for n in others if n))


def linear(*terms: tuple[int, Scalar], place: Place | int = 0) -> Scalar:
    place = Place() + place
    varying = []
    for factor, term in terms:
        if isinstance(term, Constant):
            place += factor * int(term.value)
        elif factor:
            varying.append((term, factor))
    if not place.terms and not varying:
        return Constant.of(place.offset, INT32)
    if place == Place() and len(varying) == 1 and varying[0][1] == 1:
        return varying[0][0]
    low, high = place.span
    for term, factor in varying:
        ends = term.type.low * factor, term.type.high * factor
        low, high = low + min(ends), high + max(ends)
    values, factors = zip(*varying) if varying else ((), ())
    return Linear(Type.holding(low, high), place, values, factors)


def apply(operator: str, *args: Scalar) -> Scalar:
    """An operator as a formula means it: the arguments share a dtype, in which the result wraps."""
    if operator == "select" and isinstance(args[0], Constant):
        return args[1] if args[0].value else args[2]
    if not args[-1].type.is_float and (same := _unchanged(operator, args)):
        return same
    return _folded(operator, args, result_type(operator, [arg.type for arg in args]))


def _unchanged(operator: str, args: Sequence[Scalar]) -> Scalar | None:
    """The argument that an integer operator would only pass on."""
    for x, other in zip(args, args[::-1]) if len(args) == 2 else ():
        own, (_, low, high) = x.type, other.type
        if operator == "min" and own.high <= low or operator == "max" and own.low >= high:  # noqa: RUF021
            return x
        if low != high:
            continue
        if operator == "eq" and own.low >= 0 and own.high == low == 1:
            return x.to(BIT)
        is_mask = operator == "and" and (low + 1) & low == 0 and 0 <= own.low <= own.high <= low
        may_skip = ("add", "or", "xor", "sub", "shl", "shr")[: 6 if x is args[0] else 3]
        if is_mask or (low == 0 and operator in may_skip) or (low, operator) == (1, "mul"):
            return x
    return None


def _folded(operator: str, args: tuple[Scalar, ...], type: Type) -> Scalar:
    if not type.is_float and type.low == type.high:
        return Constant(type, type.low)
    return Op(type, operator, args)


def exact(operator: str, *operands: Operand) -> Scalar:
    """An operator on floats, on bools, or on integers in a dtype that is wide enough."""
    like = next(x.type.dtype for x in operands if isinstance(x, Scalar))
    args = [x if isinstance(x, Scalar) else _literal(x, like) for x in operands]
    types = [arg.type for arg in args]
    if like.kind == "f" or (
        operator in ("and", "or", "xor") and all(t.dtype == BOOL for t in types)
    ):
        return apply(operator, *args)
    span = (0, 0) if operator in COMPARISONS else exact_span(operator, types)
    dtype = _wide_enough([*types, Type(like, *span)])
    return apply(operator, *(arg.cast(dtype) for arg in args))


def select(condition: Scalar, chosen: Operand, otherwise: Operand) -> Scalar:
    like = next((x.type.dtype for x in (chosen, otherwise) if isinstance(x, Scalar)), INT32)
    arms = [x if isinstance(x, Scalar) else _literal(x, like) for x in (chosen, otherwise)]
    if arms[0].type.dtype != arms[1].type.dtype:
        dtype = _wide_enough([arm.type for arm in arms])
        arms = [arm.cast(dtype) for arm in arms]
    return apply("select", condition if condition.type.dtype == BOOL else condition.to(BIT), *arms)


def _literal(value: int | float, like: DType) -> Constant:
    if like.kind == "f":
        return Constant.of(value, like)
    return Constant.of(value, Type.holding(int(value), int(value)).dtype)


def _wide_enough(types: Sequence[Type]) -> DType:
    both = Type.union(types)
    if both.low >= 0 and both.high >= 2**63:
        return np.dtype(np.uint64)
    return INT32 if both.low >= -(2**31) and both.high < 2**31 else INT64
