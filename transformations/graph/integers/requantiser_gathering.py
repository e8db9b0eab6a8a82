"""Gathers all that lies between two integer tensors into one Map."""

from dataclasses import replace

from onnx_fpga.ir.graph import Graph, Node, Tensor
from onnx_fpga.ir.ops import Map
from onnx_fpga.transformations.graph.fusion.elementwise_fusion import fuse_elementwise
from onnx_fpga.transformations.graph.integers.requantisation import is_quantiser, reads_integers


def gather_requantisers(graph: Graph) -> Graph:
    """`requantise_in_integers` can then take the floats out of each."""
    graph = _dequantise_at_each_reader(fuse_elementwise(graph, across_integers=False))
    return fuse_elementwise(graph, across_integers=False)


def _dequantise_at_each_reader(graph: Graph) -> Graph:
    """Forks the integers, not the floats that they become."""
    nodes: list[Node] = []
    for node in graph.nodes:
        copies: dict[Tensor, Tensor] = {}
        for tensor in dict.fromkeys(node.inputs) if is_quantiser(node) else ():
            source = graph.producers.get(tensor)
            is_float_map = source and isinstance(source.op, Map) and tensor.dtype.kind == "f"
            if source and is_float_map and reads_integers(source):
                nodes.append(replace(source, output=replace(tensor)))
                copies[tensor] = nodes[-1].output
        nodes.append(replace(node, inputs=tuple(copies.get(t, t) for t in node.inputs)))
    return graph.rebuilt(nodes)
