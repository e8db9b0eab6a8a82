"""Turns what a loop takes from a constant into a constant with a version for each round."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onnx_fpga.ir.feedback import Unstack
from onnx_fpga.ir.graph import Graph, Node, Tensor
from onnx_fpga.ir.types import Array


def version_constants(graph: Graph) -> Graph:
    """No other pass knows of versions, so this one runs after all of them."""
    if not any(isinstance(node.op, Unstack) for node in graph.nodes):
        return graph
    constants: dict[Tensor, Tensor] = {}
    nodes = []
    for node in graph.nodes:
        inputs = [constants.get(tensor, tensor) for tensor in node.inputs]
        if isinstance(node.op, Unstack) and (values := inputs[0].value) is not None:
            constants[node.output] = versioned(values.reshape(node.op.stacked))
        elif graph.rounds[node.output] > 1 and all(x.value is not None for x in inputs):
            constants[node.output] = _folded(node.evaluate, inputs)
        else:
            nodes.append(_without_constant_windows(node, inputs))
    return graph.rebuilt(nodes)


def versioned(values: Array) -> Tensor:
    """The constant whose versions lie along the first axis."""
    return replace(Tensor.constant(values[0, ...]), value=values, versions=len(values))


def _folded(function: Callable[[Sequence[Array]], Array], inputs: Sequence[Tensor]) -> Tensor:
    rounds = range(max(tensor.versions for tensor in inputs))
    return versioned(np.stack([function([x.version(n) for x in inputs]) for n in rounds]))


def _without_constant_windows(node: Node, inputs: list[Tensor]) -> Node:
    windows = dict(node.windows)
    for position in node.windows:
        if inputs[position].value is not None:
            picking = Node.create(windows.pop(position), [inputs[position]], node.origin)
            inputs[position] = _folded(picking.evaluate, picking.inputs)
    return replace(node, inputs=tuple(inputs), windows=windows)
