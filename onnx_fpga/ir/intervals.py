"""Interval arithmetic on formulas: bounds that hold for every value of the operands."""

from collections.abc import Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from onnx_fpga.ir.formula import OPERATORS, Formula, Step
from onnx_fpga.ir.types import BOOL, FLOAT64, Array, extremes

# The lowest and the highest value, as float64 arrays that broadcast. NaN is not tracked.
Interval: TypeAlias = tuple[Array, Array]

# These round correctly, so their results are in the order of their arguments.
_RISING = frozenset({"add", "min", "max", "floor", "ceil", "rint"})
# These give one of their arguments, so they cannot wrap.
_CHOOSING = frozenset({"min", "max", "select", "check"})
_EXACT_IN_FLOAT64 = 2.0**53


def interval(low: object, high: object) -> Interval:
    return np.asarray(low, FLOAT64), np.asarray(high, FLOAT64)


def step_intervals(formula: Formula, operands: Sequence[Interval] | None = None) -> list[Interval]:
    """Bounds on every step. Without `operands`, each may have any value of its type."""
    results: list[Interval] = []
    with np.errstate(all="ignore"):
        for step in formula.steps:
            if step.operator == "operand":
                known = operands[int(step.value)] if operands else interval(*extremes(step.dtype))
                results.append(known)
            else:
                bounds = _unrounded(step, [results[arg] for arg in step.args])
                results.append(_stored(bounds, step))
    return results


def _stored(bounds: Interval, step: Step) -> Interval:
    """The bounds once the step's type holds them. An integer that may wrap may be anything."""
    (low, high), dtype = bounds, step.dtype
    lowest, highest = extremes(dtype)
    if dtype.kind == "f":
        low, high = low.astype(dtype), high.astype(dtype)
        known = low <= high
    elif step.operator in _CHOOSING:  # An int64 may have only one end that is known.
        ends = zip(bounds, (float(lowest), float(highest)))
        return interval(*(np.where(abs(end) < _EXACT_IN_FLOAT64, end, far) for end, far in ends))
    else:
        low, high = np.trunc(low), np.trunc(high)
        known = (low >= max(lowest, -_EXACT_IN_FLOAT64)) & (high <= min(highest, _EXACT_IN_FLOAT64))
    if known.all():
        return interval(low, high)
    return interval(np.where(known, low, float(lowest)), np.where(known, high, float(highest)))


def _unrounded(step: Step, args: Sequence[Interval]) -> Interval:
    operator = step.operator
    if operator == "literal":
        return interval(step.value, step.value)
    if operator == "table":
        return interval(np.min(step.entries), np.max(step.entries))
    (low, high), (last_low, last_high) = args[0], args[-1]
    if operator in _RISING:
        return interval(*(OPERATORS[operator](*ends) for ends in zip(*args)))
    match operator:
        case "cast" if step.dtype != BOOL:
            return low, high
        case "check":
            return last_low, last_high
        case "sub":
            return interval(low - last_high, high - last_low)
        case "neg":
            return interval(-high, -low)
        case "abs":
            return interval(np.maximum(np.maximum(low, -high), 0), np.maximum(high, -low))
        case "mul" | "div":
            return _product(operator, args[0], args[1])
        case "rem":
            most = np.maximum(np.maximum(last_high, -last_low) - (step.dtype.kind != "f"), 0)
            return interval(np.clip(low, -most, 0), np.clip(high, 0, most))
        case "shr":
            low, high = _product("mul", args[0], interval(0.5**last_high, 0.5**last_low))
            return interval(np.floor(low), np.where(last_low >= 0, np.floor(high), np.nan))
        case "lt" | "le":
            # Wide integers that differ may be one float64.
            exact = np.maximum(abs(last_low), abs(last_high)) < _EXACT_IN_FLOAT64
            compare = OPERATORS[operator]
            return interval(compare(high, last_low) & exact, compare(low, last_high) | ~exact)
        case "and":
            return interval(0, np.where(last_low >= 0, last_high, np.nan))
        case "select":
            lows = np.where(high, args[1][0], np.inf), np.where(low, np.inf, last_low)
            highs = np.where(high, args[1][1], -np.inf), np.where(low, -np.inf, last_high)
            return interval(np.minimum(*lows), np.maximum(*highs))
    return interval(-np.inf, np.inf)


def _product(operator: str, left: Interval, right: Interval) -> Interval:
    corners = [OPERATORS[operator](a, b) for a in left for b in right]
    low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
    if operator == "div":
        low = np.where((right[0] > 0) | (right[1] < 0), low, np.nan)
    return interval(low, high)
