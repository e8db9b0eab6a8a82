"""Reshape elimination."""

from onnx_fpga.ir.graph import Graph, Tensor
from onnx_fpga.ir.ops import Reshape


def eliminate_reshapes(graph: Graph) -> Graph:
    """Lets every reader of a Reshape read its source instead.

    A reshape moves no element, and each op and port holds the shape that it wants. So this also
    covers chains of reshapes, a Reshape with several readers, and one that is an output.
    """
    sources: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if isinstance(node.op, Reshape):
            sources[node.output] = sources.get(node.inputs[0], node.inputs[0])
    return graph.rebuilt(graph.nodes, sources)
