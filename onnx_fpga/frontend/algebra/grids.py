"""Finds fixed point that a model writes by hand, with a Round, a Floor or a Ceil.

What follows from a rounding by sums, choices and powers of two lies on a grid: it is a multiple of
some power of two, whatever the floats round away. Once it is bounded too, it has integer codes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnx_fpga.frontend.algebra.integers import grid_step, per_tensor
from onnx_fpga.frontend.values import checks
from onnx_fpga.frontend.values.builder import current
from onnx_fpga.frontend.values.value import Scaled, Value, clamp
from onnx_fpga.ir.graph import Node, Tensor
from onnx_fpga.ir.ops import Map, Reshape, Transpose
from onnx_fpga.ir.types import FLOAT32, narrowest_integer
from onnx_fpga.ir.view import View

# The least and the most that each rounding adds.
_ROUNDINGS = {"rint": (-0.5, 0.5), "floor": (-1.0, 0.0), "ceil": (0.0, 1.0)}
_MOST_CODES = 2**16


class Grid(NamedTuple):
    """A tensor's values are multiples of `step`. They also exceed a sum of other tensors, each
    times its factor in `terms`, by `low` to `high`. Where a value wraps, that sum cancels."""

    step: float
    terms: Mapping[Tensor, float]
    low: float = 0
    high: float = 0

    def times(self, factor: float) -> Grid:
        low, high = sorted((self.low * factor, self.high * factor))
        terms = {x: own * factor for x, own in self.terms.items()}
        return Grid(self.step * abs(factor), terms, low, high)

    def plus(self, other: Grid) -> Grid:
        terms = {
            x: self.terms.get(x, 0) + other.terms.get(x, 0) for x in {*self.terms, *other.terms}
        }
        kept = {x: factor for x, factor in terms.items() if factor}
        return Grid(min(self.step, other.step), kept, self.low + other.low, self.high + other.high)


def with_codes(result: Value, inputs: Sequence[Value], made: Sequence[Node]) -> Value:
    """An op's result, with its codes if it lies on a grid. `made` are the op's primitives."""
    grids = _followed(made)
    result = _rescaled(result, inputs) if grids else result
    if result.scaled or result.dtype != FLOAT32 or (grid := grids.get(result.tensor)) is None:
        return result
    low, high = result.tensor.span if grid.terms else (grid.low, grid.high)
    if not max(high, 0) - min(low, 0) < _MOST_CODES * grid.step:
        return result
    span, count = (
        (math.ceil(low / grid.step), math.floor(high / grid.step)),
        len(current().producers),
    )
    whole = result if grid.step == 1 else result * (1 / grid.step)
    codes = (whole if grid.terms else clamp(whole, *span)).cast(narrowest_integer(span))
    is_number = _follows_from_integers(result.tensor)
    codes = codes if is_number else checks.not_nan(codes, result)
    grids[codes.tensor] = Grid(1, {codes.tensor: 1})
    scaled = Scaled(codes, Value.of(grid.step, FLOAT32), 0, FLOAT32)
    # Whatever reads the floats themselves still gets any NaN.
    coded = scaled.dequantised() if is_number else Value(result.tensor, scaled)
    _followed(current().made_since(count))
    return coded


def _rescaled(result: Value, inputs: Sequence[Value]) -> Value:
    """Any positive factor keeps the codes, and changes only their scale."""
    node = current().producers.get(result.tensor)
    if result.scaled or not (node and isinstance(op := node.op, Map) and len(node.inputs) == 2):
        return result
    swaps = op.applies("mul") and node.inputs[0].value is not None
    x, factor = node.inputs[::-1] if swaps else node.inputs
    scaled = next((per_tensor(own) for own in inputs if own.tensor is x), None)
    if not scaled or scaled.codes.tensor not in current().grids or factor.value is None:
        return result
    if factor.shape.size > 1 or not 0 < factor.value.item() < math.inf:
        return result
    if not (op.applies("mul") or op.applies("div")):
        return result
    scale = op.formula.evaluate([scaled.scale.require_constant("scale"), factor.value.reshape(())])
    return Value(result.tensor, replace(scaled, scale=Value.of(scale)))


def _followed(nodes: Sequence[Node]) -> dict[Tensor, Grid]:
    grids = current().grids
    for node in nodes:
        if (grid := _grid_of(node, grids)) is not None and grid.step > 0:
            grids.setdefault(node.output, grid)
    return grids


def _grid_of(node: Node, grids: Mapping[Tensor, Grid]) -> Grid | None:
    op, itself = node.op, {node.output: 1.0}
    operator = op.formula.steps[-1].operator if isinstance(op, Map) else None
    is_rounding = operator in _ROUNDINGS
    if not (is_rounding or any(tensor in grids for tensor in node.inputs)):
        return None
    operands = [_constant_grid(x) if x.value is not None else grids.get(x) for x in node.inputs]
    if isinstance(op, Reshape | Transpose) or (isinstance(op, View) and op.fill == 0):
        return operands[0] and Grid(operands[0].step, itself)
    if not (isinstance(op, Map) and operator and op.applies(operator)):
        return None
    if is_rounding:
        if (before := operands[0]) is None:
            return Grid(1, itself)
        # It cannot add a whole 1, but only one step less.
        least, most = np.clip(
            _ROUNDINGS[operator], min(before.step - 1, 0), max(1 - before.step, 0)
        )
        return before.plus(Grid(1, {}, least, most))._replace(step=1)
    known = [grid for grid in operands[operator == "select" :] if grid]
    if len(known) < len(operands) - (operator == "select"):
        return None
    match operator, known:
        case "add" | "sub", [left, right]:
            return left.plus(right if operator == "add" else right.times(-1))
        case "mul", [left, right]:
            factor, other = (left, right) if _is_power_of_two(left) else (right, left)
            return (
                other.times(factor.low)
                if _is_power_of_two(factor)
                else Grid(left.step * right.step, itself)
            )
        case "min" | "max" | "select" | "rem" | "neg" | "abs" | "cast", _ if (
            node.output.dtype == FLOAT32
        ):
            return Grid(min(grid.step for grid in known), itself)
    return None


def _constant_grid(constant: Tensor) -> Grid:
    assert constant.value is not None
    return Grid(grid_step(constant.value), {}, *constant.span)


def _is_power_of_two(grid: Grid) -> bool:
    return not grid.terms and grid.low == grid.high and abs(grid.low) == grid.step


def _follows_from_integers(tensor: Tensor) -> bool:
    """Whether only bounded floats lie between it and some integers, so that it is no NaN."""
    producers, waiting, seen = current().producers, [tensor], set[Tensor]()
    while waiting:
        if (x := waiting.pop()) in seen or x.dtype.kind != "f":
            continue
        seen.add(x)
        if x.value is None and (x not in producers or not np.isfinite(x.span).all()):
            return False
        waiting += producers[x].inputs if x.value is None else ()
    return True
