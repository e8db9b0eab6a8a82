"""Multiplies by keys and values that several heads share, without copying them for each."""

from dataclasses import replace

import numpy as np

from onnx_fpga.ir.graph import Graph, Node, Tensor
from onnx_fpga.ir.ops import Map, MatMul, Transpose
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import Array
from onnx_fpga.ir.view import View

# The pass lists where each element of the operand comes from.
_MOST_ELEMENTS = 2**24


def share_heads(graph: Graph) -> Graph:
    """Where neighbouring batches of a product have the same right operand, they become its rows.
    Elementwise ops on the copies are applied once, before the product."""
    nodes: list[Node] = []
    for node in graph.nodes:
        nodes += _without_copies(graph, node) or [node]
    return graph.rebuilt(nodes)


def _chain(graph: Graph, tensor: Tensor) -> list[Node]:
    """The nodes that lead to a tensor from a view that repeats its source, if there is one. Each
    only moves elements, or changes them all alike."""
    chain: list[Node] = []
    while (node := graph.producers.get(tensor)) and len(graph.readers[tensor]) == 1:
        op, tensor, chain = node.op, node.inputs[0], [node, *chain]
        if isinstance(op, View) and not op.guards and op.shape.size > op.source.size:
            return chain
        is_uniform = all(x.value is not None and x.shape.size == 1 for x in node.inputs[1:])
        if not (isinstance(op, Transpose) or (isinstance(op, Map) and is_uniform)):
            break
    return []


def _without_copies(graph: Graph, node: Node) -> list[Node] | None:
    if not isinstance(op := node.op, MatMul) or op.groups > 1:
        return None
    if node.inputs[1].shape.size > _MOST_ELEMENTS or not (chain := _chain(graph, node.inputs[1])):
        return None
    source = chain[0].inputs[0]
    copies, matrix = node.inputs[1].shape.size // source.shape.size, op.depth * op.columns
    if op.batch % copies or source.shape.size != op.batch // copies * matrix:
        return None
    places = np.arange(source.shape.size)
    origins: Array = places
    for step in chain:
        origins = origins if isinstance(step.op, Map) else step.evaluate([origins])
    origins, batch = origins.reshape(-1, copies, matrix), op.batch // copies
    turn = Transpose(Shape((batch, op.columns, op.depth)), (0, 2, 1))
    is_turned = (origins == turn.evaluate(places.reshape(turn.source)).reshape(-1, 1, matrix)).all()
    if not (is_turned or (origins == places.reshape(-1, 1, matrix)).all()):
        return None
    nodes = []
    for step in chain:
        if isinstance(step.op, Map):
            shapes = Shape([source.shape.size]), *[Shape([1])] * len(step.inputs[1:])
            change = Map(step.op.formula, shapes)
            nodes.append(Node.create(change, [source, *step.inputs[1:]], step.origin))
            source = nodes[-1].output
    if is_turned:
        nodes.append(Node.create(turn, [source], node.origin))
        source = nodes[-1].output
    product = replace(op, batch=batch, rows=copies * op.rows)
    return [*nodes, replace(node, op=product, inputs=(node.inputs[0], source, *node.inputs[2:]))]
