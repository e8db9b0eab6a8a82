"""Keeps a check on state from failing for a frame that has not come."""

from dataclasses import replace

from onnx_fpga.ir.feedback import Delay, Unstack
from onnx_fpga.ir.graph import Graph, Node, Tensor
from onnx_fpga.ir.ops import Map
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.view import Index, View


def hold_back_checks(graph: Graph) -> Graph:
    """Streams have no frame count, so a kernel that reads only state starts on the next frame at
    once. When a cache has just been filled, that frame's index is past its end. So each check on
    state also takes an element of an input, which it does not use but must wait for."""
    inputs = [port.tensor for port in graph.inputs if not port.link and port.shape.size]
    from_state: set[Tensor] = set()
    nodes: list[Node] = []
    for node in graph.nodes:
        if isinstance(op := node.op, Delay) or not from_state.isdisjoint(node.inputs):
            from_state.add(node.output)
            if inputs and isinstance(op, Map) and op.formula.checks:
                smallest = min(inputs, key=lambda tensor: tensor.shape.size)
                nodes += _first_element(smallest, graph.rounds[node.output], node)
                op = Map(op.formula, (*op.operands, Shape([1] * len(op.shape))))
                node = replace(node, op=op, inputs=(*node.inputs, nodes[-1].output))
        nodes.append(node)
    return graph.rebuilt(nodes)


def _first_element(source: Tensor, rounds: int, reader: Node) -> list[Node]:
    """The nodes that give it once in each round."""
    view = View.of([source.shape.size], [rounds], [Index.of({})])
    first = Node.create(view, [source], reader.origin)
    if rounds == 1:
        return [first]
    return [first, Node.create(Unstack(rounds, Shape([1])), [first.output], reader.origin)]
