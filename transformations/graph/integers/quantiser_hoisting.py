"""Moves quantisers up to the integers that they come from, so that no stream between is float."""

from dataclasses import replace

import numpy as np

from onnx_fpga.ir.formula import Formula
from onnx_fpga.ir.graph import Graph, Node, Origin, Tensor
from onnx_fpga.ir.ops import Concat, Map, Reduce
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.view import View
from onnx_fpga.transformations.graph.integers.requantisation import is_quantiser, reads_integers

_ORDER_KEEPING = frozenset({"add", "min", "max", "rint", "floor", "ceil", "cast"})
_MAX_DISTANCE = 32


def hoist_quantisers(graph: Graph) -> Graph:
    """A quantiser with one scale goes before views, joins, minima and maxima, if that takes it to
    a Map that reads integers. Elsewhere it stays, since it would only have more to divide."""
    nodes: list[Node] = []
    aliases: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if isinstance(node.op, Map) and is_quantiser(node) and len(node.inputs) == 1:
            source = node.inputs[0]
            hoist = _Hoist(graph, node.op.formula, node.origin)
            if source.dtype.kind == "f" and (result := hoist.quantised(source, _MAX_DISTANCE)):
                nodes += hoist.nodes
                aliases[node.output] = result
        nodes.append(node)
    return graph.rebuilt(nodes, aliases)


class _Hoist:
    def __init__(self, graph: Graph, formula: Formula, origin: Origin) -> None:
        self.nodes: list[Node] = []
        self._graph, self._formula, self._origin = graph, formula, origin

    def quantised(self, tensor: Tensor, distance: int) -> Tensor | None:
        if tensor.value is not None:
            return Tensor.constant(self._formula.evaluate([tensor.value]))
        if (source := self._graph.producers.get(tensor)) is None or not distance:
            return None
        if isinstance(op := source.op, Map):
            quantiser = Map(self._formula, (Shape([tensor.shape.size]),))
            node = Node.create(quantiser, [tensor], self._origin)
            return self._added(node) if reads_integers(source) else None
        is_extreme = isinstance(op, Reduce) and op.combiner in ("min", "max")
        commutes = isinstance(op, View | Concat) or (is_extreme and _keeps_order(self._formula))
        if not commutes or len(self._graph.readers[tensor]) > 1:
            return None
        inputs = [x for t in source.inputs if (x := self.quantised(t, distance - 1))]
        if len(inputs) < len(source.inputs):
            return None
        if isinstance(op, View):
            op = replace(op, fill=self._formula.evaluate([np.array(op.fill, tensor.dtype)]).item())
        return self._added(Node.create(op, inputs, source.origin))

    def _added(self, node: Node) -> Tensor:
        self.nodes.append(node)
        return node.output


def _keeps_order(formula: Formula) -> bool:
    """Whether a larger input never gives a smaller result."""
    steps = formula.steps
    for step in steps:
        last = steps[step.args[-1]] if step.args else step
        if step.operator == "cast" and step.dtype.kind != "f":
            # Only a clamped value cannot wrap.
            keeps = last.operator == "min" and steps[last.args[0]].operator == "max"
        elif step.operator in ("mul", "div", "sub"):
            keeps = last.operator == "literal" and (last.value > 0 or step.operator == "sub")
        else:
            keeps = not step.args or step.operator in _ORDER_KEEPING
        if not keeps:
            return False
    return True
