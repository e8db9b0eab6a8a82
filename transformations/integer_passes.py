"""The passes that put a quantised model on integer datapaths."""

from collections.abc import Callable
from dataclasses import replace

from onnx_fpga.ir.graph import Graph, Node, Tensor
from onnx_fpga.ir.ops import Map
from onnx_fpga.transformations.affine_folding import fold_affine
from onnx_fpga.transformations.elementwise_fusion import fuse_elementwise
from onnx_fpga.transformations.on_chip_constants import constants_to_chip
from onnx_fpga.transformations.quantiser_hoisting import hoist_quantisers
from onnx_fpga.transformations.requantisation import (
    is_quantiser,
    reads_integers,
    requantise_in_integers,
)
from onnx_fpga.transformations.stream_order import choose_stream_order


def lower_to_integers(graph: Graph) -> Graph:
    """Gathers all that lies between two integer tensors into one Map, and rewrites it."""
    if not any(map(is_quantiser, graph.nodes)):
        return graph
    # Transposes keep a product apart from its requantiser until streams have their order.
    graph = fold_affine(constants_to_chip(choose_stream_order(graph)))
    graph = _gathered(hoist_quantisers(_gathered(graph)))
    return requantise_in_integers(graph)


def _gathered(graph: Graph) -> Graph:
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


INTEGER_PASSES: tuple[Callable[[Graph], Graph], ...] = (lower_to_integers,)
