"""Requantisers whose scales are all powers of two, as shifts and a clamp.

The formula is followed step by step in exact fixed point, so this works at any width and for any
number of inputs. Constants and clamps wait until a value is rounded, where they merge.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from onnx_fpga.ir.formula import COMPARISONS, OPERATORS, Formula, Step
from onnx_fpga.ir.types import FLOAT16, FLOAT64, INT32, INT64, Array, DType, holds
from onnx_fpga.transformations.graph.integers.staircases import Rewrite, Staircase

# Constants are worked out in float64, which holds integers up to here.
_EXACT_BITS = 52
_ZERO, _UNBOUNDED = np.zeros(1), np.full(1, np.inf)
_ROUNDINGS = "rint", "floor", "ceil"

apply = Formula.apply


class _NotShiftsError(Exception):
    """The formula needs more than shifts, or wider integers."""


@dataclass(frozen=True)
class _Fixed:
    """`code * 2**exponent + offset`, clamped from `low` to `high`. The first term lies between
    `least` and `most`. Each array has one number, or one for each channel."""

    code: Formula
    exponent: Array
    least: Array
    most: Array
    offset: Array
    low: Array
    high: Array

    @staticmethod
    def of(code: Formula, exponent: Array, least: Array, most: Array) -> _Fixed:
        return _Fixed(code, exponent, least, most, _ZERO, -_UNBOUNDED, _UNBOUNDED)

    @property
    def span(self) -> tuple[Array, Array]:
        least, most = (
            np.clip(x + self.offset, self.low, self.high) for x in (self.least, self.most)
        )
        return least, most


# An array is a constant, and a formula is a condition.
_Value: TypeAlias = _Fixed | Array | Formula


def shift_form(wanted: Staircase) -> Staircase | None:
    """What the formula would give if its floats had no rounding errors."""
    for dtype in (INT32, INT64):
        try:
            shifts = _Shifts(wanted, dtype)
            return shifts.giving(shifts.last_value(), 0)
        except _NotShiftsError:
            continue
    return None


def fixed_point_form(wanted: Staircase) -> tuple[Staircase, int] | None:
    """For a formula that gives floats, the same in multiples of a power of two, and that power."""
    try:
        shifts = _Shifts(wanted, INT32)
        exponent = int(_grain(value := shifts.last_value()).min())
        _require(abs(exponent) < 64)
        return shifts.giving(value, exponent), exponent
    except _NotShiftsError:
        return None


def _require(condition: ArrayLike) -> None:
    if not np.all(condition):
        raise _NotShiftsError


def _grain(x: _Fixed | Array) -> Array:
    """The exponent of the lowest bit that a value can have."""
    if isinstance(x, _Fixed):
        grains = x.exponent, _grain(x.offset), *map(_grain, x.span)
        return np.asarray(np.min(np.broadcast_arrays(*grains), axis=0))
    _require(np.isfinite(x))
    fraction, exponent = np.frexp(x.astype(FLOAT64))
    digits = np.ldexp(fraction, 53).astype(INT64)
    return np.where(digits, exponent - 54 + np.frexp(digits & -digits)[1], 1024)


def _span(x: _Fixed | Array) -> tuple[Array, Array]:
    return x.span if isinstance(x, _Fixed) else (x, x)


class _Shifts:
    def __init__(self, wanted: Staircase, dtype: DType) -> None:
        self._wanted, self._dtype, self._rewrite = wanted, dtype, Rewrite(wanted)
        self._limit = 2.0 ** min(8 * dtype.itemsize - 2, _EXACT_BITS)

    def last_value(self) -> _Fixed:
        values: list[_Value] = []
        for step in self._wanted.formula.steps:
            with np.errstate(all="ignore"):
                value = self._step(step, [values[arg] for arg in step.args])
            if isinstance(value, _Fixed) and step.dtype.kind != "f":
                least, most = value.span
                _require(holds(step.dtype, (least.min(), most.max())) and _grain(value).min() >= 0)
            values.append(value)
        if not isinstance(values[-1], _Fixed):
            raise _NotShiftsError
        return values[-1]

    def giving(self, value: _Fixed, exponent: int) -> Staircase:
        return self._rewrite.giving(self._code(value, np.full(1, exponent, INT64)))

    def _step(self, step: Step, args: list[_Value]) -> _Value:
        if step.operator == "operand":
            return self._operand(int(step.value))
        if all(isinstance(arg, np.ndarray) for arg in args):
            own = [arg for arg in args if isinstance(arg, np.ndarray)]
            operands = (Step("operand", arg.dtype, value=n) for n, arg in enumerate(own))
            alone = Formula((*operands, replace(step, args=tuple(range(len(own))))))
            return np.atleast_1d(alone.evaluate(own))
        _require(step.dtype != FLOAT16)
        condition = args.pop(0) if step.operator == "select" else None
        numbers = [
            arg if isinstance(arg, _Fixed) else arg.astype(FLOAT64)
            for arg in args
            if not isinstance(arg, Formula)
        ]
        _require(len(numbers) == len(args) and not isinstance(condition, _Fixed | np.ndarray))
        if isinstance(condition, Formula):
            return self._combined("select", numbers[0], numbers[1], condition)
        _require(step.dtype.kind == "f" or step.operator != "div")
        _require(step.dtype.kind != "b" or step.operator in COMPARISONS)
        return self._arithmetic(step.operator, *numbers)

    def _operand(self, position: int) -> _Value:
        if position >= (inputs := len(self._wanted.types)):
            return self._wanted.constants[position - inputs]
        least, most = np.array(self._wanted.spans[position], FLOAT64)[:, None]
        code = self._rewrite.input(position).cast(self._dtype)
        return self._checked(_Fixed.of(code, np.zeros(1, INT64), least, most))

    def _checked(self, x: _Fixed) -> _Fixed:
        _require(np.ldexp(np.maximum(-x.least, x.most), -x.exponent) < self._limit)
        return x

    def _arithmetic(self, operator: str, *args: _Fixed | Array) -> _Value:
        match operator, args:
            case "cast", (x,):
                return x
            case "neg", (_Fixed() as x,):
                return self._scaled(x, np.full(1, -1.0))
            case "abs", (_Fixed() as x,):
                return self._combined("max", x, self._scaled(x, np.full(1, -1.0)))
            case "sub", (x, y):
                negated = self._arithmetic("neg", y) if isinstance(y, _Fixed) else -y
                assert not isinstance(negated, Formula)
                return self._arithmetic("add", x, negated)
            case "div", (_Fixed() as x, np.ndarray() as divisor):
                return self._scaled(x, 1 / divisor)
            case "add" | "mul" | "min" | "max", (np.ndarray(), _Fixed()):
                return self._arithmetic(operator, *reversed(args))
            case "mul", (_Fixed() as x, np.ndarray() as factor):
                return self._scaled(x, factor)
            case "add", (_Fixed() as x, np.ndarray() as c):
                _require(np.isfinite(c))
                return replace(x, offset=x.offset + c, low=x.low + c, high=x.high + c)
            case "min" | "max", (_Fixed() as x, np.ndarray() as c):
                _require(~np.isnan(c))
                return replace(
                    x, low=OPERATORS[operator](x.low, c), high=OPERATORS[operator](x.high, c)
                )
            case "add" | "min" | "max", (x, y):
                return self._combined(operator, x, y)
            case _, (x, y) if operator in COMPARISONS:
                exponent = np.minimum(_grain(x), _grain(y))
                return apply(operator, self._code(x, exponent), self._code(y, exponent))
            case _, (_Fixed() as x,) if operator in _ROUNDINGS:
                return self._rounded(x, operator)
        raise _NotShiftsError

    def _scaled(self, x: _Fixed, factor: Array) -> _Fixed:
        fraction, exponent = np.frexp(factor)
        _require(abs(fraction[0]) == 0.5 and np.all(fraction == fraction[0]))
        least, most, offset, low, high = (
            v * factor for v in (x.least, x.most, x.offset, x.low, x.high)
        )
        if fraction[0] > 0:
            return _Fixed(x.code, x.exponent + exponent - 1, least, most, offset, low, high)
        return _Fixed(
            apply("neg", x.code), x.exponent + exponent - 1, most, least, offset, high, low
        )

    def _combined(
        self, operator: str, x: _Fixed | Array, y: _Fixed | Array, *condition: Formula
    ) -> _Fixed:
        exponent = np.minimum(_grain(x), _grain(y))
        code = apply(operator, *condition, self._code(x, exponent), self._code(y, exponent))
        ends = ("min", "max") if condition else (operator, operator)
        least, most = (OPERATORS[end](a, b) for end, a, b in zip(ends, _span(x), _span(y)))
        return self._checked(_Fixed.of(code, exponent, least, most))

    def _rounded(self, x: _Fixed, operator: str) -> _Fixed:
        """Rounding keeps the order of values, so the clamp can follow it."""
        rounding = OPERATORS[operator]
        low, high = rounding(x.low), rounding(x.high)
        x = replace(x, low=-_UNBOUNDED, high=_UNBOUNDED)
        if _grain(x).min() >= 0:
            return replace(x, low=low, high=high)
        exponent, (least, most) = np.minimum(x.exponent, -1), x.span
        offset = np.ldexp(x.offset, -exponent)
        if np.any(offset % 1):
            # Of the offset's finer bits, it only matters whether any is set.
            offset, exponent = np.floor(offset) + np.ceil(offset), exponent - 1
        nudge = {"floor": 0, "ceil": 1 - 2.0**exponent, "rint": 0.5}[operator]
        total = self._code(replace(x, offset=np.ldexp(offset, exponent) + nudge), exponent)
        code = self._by("shr", total, -exponent)
        if operator == "rint":
            # A tie has gone up. If that made it odd, clearing the last bit takes it down again.
            fraction = self._by("and", total, 2.0**-exponent - 1)
            is_no_tie = apply("not", self._by("eq", fraction, _ZERO)).cast(self._dtype)
            pairs = self._by("shl", self._by("shr", code, _ZERO + 1), _ZERO + 1)
            code = apply("or", pairs, apply("and", code, is_no_tie))
        whole = _Fixed.of(code, np.zeros(1, INT64), rounding(least), rounding(most))
        return replace(whole, low=low, high=high)

    def _code(self, x: _Fixed | Array, exponent: Array) -> Formula:
        """A value in steps of `2**exponent`, which must be fine enough."""
        if not isinstance(x, _Fixed):
            return self._constant(np.ldexp(x, -exponent))
        least, most = x.least + x.offset, x.most + x.offset
        for end in (x.least, x.most, least, most):
            _require(abs(np.ldexp(end, -exponent)) < self._limit)
        _require(x.exponent - exponent < np.log2(self._limit))
        code = (
            self._by("shl", x.code, x.exponent - exponent)
            if np.any(x.exponent > exponent)
            else x.code
        )
        if np.any(x.offset):
            code = self._by("add", code, np.ldexp(x.offset, -exponent))
        for operator, bound, end, is_reached in (
            ("max", x.low, x.span[0], x.low > least),
            ("min", x.high, x.span[1], x.high < most),
        ):
            if is_reached.any():
                # A bound that is the same for all channels needs no memory.
                code = self._by(
                    operator, code, np.ldexp(end if np.ptp(bound) else bound, -exponent)
                )
        return code

    def _by(self, operator: str, code: Formula, numbers: Array) -> Formula:
        return apply(operator, code, self._constant(numbers))

    def _constant(self, numbers: Array) -> Formula:
        _require((abs(numbers) < self._limit) & (numbers % 1 == 0))
        return self._rewrite.constant(
            np.broadcast_to(numbers, self._wanted.channels).astype(INT64), self._dtype
        )
