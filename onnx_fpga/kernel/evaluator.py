"""Runs a kernel's control without any data, many steps at a time."""

import math
from collections import Counter
from functools import reduce

import numpy as np

from onnx_fpga.ir.formula import OPERATORS
from onnx_fpga.ir.types import INT64, Array
from onnx_fpga.kernel import control
from onnx_fpga.kernel.nodes import Axis, Node, Place
from onnx_fpga.kernel.scalars import Constant, Linear, Op, Scalar
from onnx_fpga.kernel.state import Load, Rom
from onnx_fpga.kernel.words import Lane


class DependsOnData(Exception):
    """A value cannot be known without data."""


class Evaluator:
    """Evaluates a run one stretch of steps at a time. Within the current stretch, `steps(scope)`
    are the steps in which a scope runs, and `value` gives a node's value at each of them."""

    def __init__(self, nests: list[control.Nest]) -> None:
        self._nests = nests
        self._visits_before: Counter[control.Nest] = Counter()
        self._stretch = range(0)
        self._steps: dict[control.Scope, Array] = {}
        self._visits: dict[tuple[control.Nest, control.Scope], Array] = {}
        self._values: dict[tuple[Node, control.Scope], Array] = {}

    def move_to(self, stop: int) -> None:
        """Starts the stretch from the end of the last one to `stop`."""
        if self._stretch:
            moved = {nest: int(self._enabled(nest).sum()) for nest in self._nests}
            self._visits_before.update(moved)
        self._stretch = range(self._stretch.stop, stop)
        self._steps, self._visits, self._values = {}, {}, {}

    def steps(self, scope: control.Scope) -> Array:
        if scope not in self._steps:
            if isinstance(scope, control.When):
                outer = self.steps(scope.parent)
                holds = np.broadcast_to(self.value(scope.condition, scope.parent), outer.shape)
                self._steps[scope] = outer[holds.astype(bool, copy=False)]
            else:
                first = max(scope.part.start, self._stretch.start)
                self._steps[scope] = np.arange(first, self._stretch.stop)
        return self._steps[scope]

    def value(
        self, node: Scalar, scope: control.Scope, lanes: dict[Axis, int] | None = None
    ) -> Array:
        """`lanes` picks one copy of a node that has several."""
        if node.axes:
            return self._compute(node, scope, lanes or {})
        if (node, scope) not in self._values:
            self._values[node, scope] = self._compute(node, scope, {})
        return self._values[node, scope]

    def _enabled(self, nest: control.Nest) -> Array:
        return np.broadcast_to(self.value(nest.enable, nest.scope), self.steps(nest.scope).shape)

    def _visit(self, nest: control.Nest, scope: control.Scope) -> Array:
        """How often a nest has moved before each step of a scope within its own."""
        if (nest, scope) not in self._visits:
            own = self.steps(nest.scope)
            if scope is not nest.scope:
                visits = self._visit(nest, nest.scope)[np.searchsorted(own, self.steps(scope))]
            elif isinstance(nest.enable, Constant):
                visits = np.arange(len(own)) * int(nest.enable.value) + self._visits_before[nest]
            else:
                enabled = self._enabled(nest)
                visits = np.cumsum(enabled) - enabled + self._visits_before[nest]
            self._visits[nest, scope] = visits
        return self._visits[nest, scope]

    def _compute(self, node: Scalar, scope: control.Scope, lanes: dict[Axis, int]) -> Array:
        def of(operand: Scalar) -> Array:
            return self.value(operand, scope, lanes)

        def placed(place: Place) -> int:
            return place.offset + sum(lanes[axis] * factor for axis, factor in place.terms)

        match node:
            case Constant():
                return np.asarray(node.value, node.type.dtype)
            case control.Position(nest=nest):
                inner = math.prod(nest.counts[node.level + 1 :])
                return _modulo(self._visit(nest, scope) // inner, nest.counts[node.level])
            case control.Stepper():
                return _stepped(node, self._visit(node.nest, scope))
            case control.Within():
                return np.asarray((of(node.value) >= node.start) & (of(node.value) < node.stop))
            case control.All():
                return reduce(np.logical_and, map(of, node.conditions))
            case control.Not():
                return np.asarray(np.logical_not(of(node.condition)))
            case control.Since():
                return self.steps(scope) >= node.part.start + node.steps
            case control.Until():
                return np.asarray(True)
            case Linear():
                terms = (of(x).astype(INT64) * n for x, n in zip(node.terms, node.factors))
                return sum(terms, np.asarray(placed(node.place)))
            case Op(operator="cast"):
                return of(node.args[0])
            case Op():
                return np.asarray(OPERATORS[node.operator](*map(of, node.args)))
            case Lane(word=Load(memory=Rom() as rom) as load):
                return np.asarray(rom.content[of(load.address), placed(node.place)])
        raise DependsOnData


def _modulo(values: Array, modulus: int) -> Array:
    """numpy divides by a scalar several times as fast as it takes a remainder."""
    return np.asarray(values - values // modulus * modulus)


def _stepped(stepper: control.Stepper, visits: Array) -> Array:
    total: Array = np.asarray(stepper.offset)
    for count, stride in reversed(list(zip(stepper.nest.counts, stepper.strides))):
        if count > 1:
            outer = visits // count
            total, visits = total + (visits - outer * count) * stride, outer
    total = total + visits * stepper.drift
    return _modulo(total, stepper.modulus) if stepper.modulus else total
