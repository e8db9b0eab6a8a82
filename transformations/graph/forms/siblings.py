"""Makes one node of the like nodes whose results a Concat stacks.

A traced loop slices its inputs step by step, and stacks what each step gives. Once its steps share
a loop, that would still leave a few kernels for each of them.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import groupby

import numpy as np

from onnx_fpga.ir.graph import Graph, Node, Origin, Tensor
from onnx_fpga.ir.ops import Concat, Map, Reduce
from onnx_fpga.ir.stacking import stacked
from onnx_fpga.ir.view import Index, View


def stack_siblings(graph: Graph) -> Graph:
    stacker, aliases = _Stacker(graph), {}
    for node in graph.nodes:
        is_stack = isinstance(node.op, Concat) and node.op.outer == graph.rounds[node.output] == 1
        if is_stack and len(parts := stacker.merged(node.inputs)) < len(node.inputs):
            aliases[node.output] = stacker.joined(parts, node.origin)
    rebuilt = graph.rebuilt([*graph.nodes, *stacker.nodes], aliases)
    return rebuilt.reordered(rebuilt.nodes)


class _Stacker:
    def __init__(self, graph: Graph) -> None:
        self._graph, self.nodes = graph, list[Node]()

    def merged(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The same elements in the same order, in fewer tensors if neighbours are alike."""
        runs = ([*run] for _, run in groupby(tensors, self._likeness))
        return [x for run in runs for x in (self._as_one(run) if run[1:] else run)]

    def joined(self, parts: Sequence[Tensor], origin: Origin) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        sizes = [part.shape.size for part in parts]
        inner = int(np.gcd.reduce(sizes))
        return self._add(
            Node.create(Concat(1, tuple(n // inner for n in sizes), inner), parts, origin)
        )

    def _add(self, node: Node) -> Tensor:
        self.nodes.append(node)
        return node.output

    def _likeness(self, tensor: Tensor) -> Hashable:
        node = self._graph.producers.get(tensor)
        if node and isinstance(op := node.op, View) and not op.guards:
            return node.inputs, op.source, op.result, *(x.terms for x in op.coordinates)
        is_private = len(self._graph.readers[tensor]) == 1
        if node and isinstance(node.op, Map | Reduce) and is_private and not node.windows:
            return node.op, *((x.dtype, x.value is None or x.value.tobytes()) for x in node.inputs)
        return object()

    def _as_one(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        nodes = [self._graph.producers[tensor] for tensor in tensors]
        if views := [node.op for node in nodes if isinstance(node.op, View)]:
            view = _as_one_view(views)
            return (
                [self._add(Node.create(view, nodes[0].inputs, nodes[0].origin))]
                if view
                else tensors
            )
        first, columns = nodes[0], [*zip(*(node.inputs for node in nodes))]
        varies = [x[0].value is None and len(set(x)) > 1 for x in columns]
        if not any(varies) or not (op := stacked(first.op, len(nodes), varies)):
            return tensors
        inputs = (
            self.joined(self.merged(column), first.origin) if own else column[0]
            for column, own in zip(columns, varies)
        )
        return [self._add(Node.create(op, [*inputs], first.origin))]


def _as_one_view(views: Sequence[View]) -> View | None:
    """Views that differ only in where they start, if they start evenly apart."""
    steps = np.diff([[index.offset for index in view.coordinates] for view in views], axis=0)
    if (steps != steps[0]).any():
        return None
    first = views[0].reordered(
        range(len(steps[0])), [n for n, size in enumerate(views[0].result) if size > 1]
    )
    coordinates = (
        Index.of({0: int(step)} | {axis + 1: term for axis, term in index.terms}, index.offset)
        for index, step in zip(first.coordinates, steps[0])
    )
    return View.of(first.source, (len(views), *first.result), [*coordinates])
