"""Finds where in an ONNX graph a difference starts."""

from collections.abc import Callable, Collection

import networkx as nx
import onnx

from onnx_fpga.frontend.model.structure import needed_in_order, reads


def first_difference(
    graph: onnx.GraphProto,
    inputs: Collection[str],
    output: str,
    differs: Callable[[str], bool | None],
) -> str:
    """A tensor that differs although what it is made from does not, given that `output` differs.

    `differs` builds a design, so it is asked about as few tensors as can be. It gives None for one
    that cannot be seen.
    """
    flow = _dataflow(graph, inputs, output)
    order = [tensor for tensor in flow if tensor not in inputs]
    culprit, agreeing, hidden = output, set(inputs), set[str]()
    while True:
        cleared = agreeing.union(hidden, *(nx.ancestors(flow, tensor) for tensor in agreeing))
        suspects = nx.ancestors(flow, culprit) - cleared
        # A Relu or a maximum can hide a difference, so the culprit's own sources are always seen.
        suspects = suspects or _visible_sources(flow, culprit, hidden) - agreeing
        if not suspects:
            return culprit
        tensor = [tensor for tensor in order if tensor in suspects][len(suspects) // 2]
        if verdict := differs(tensor):
            culprit = tensor
        else:
            (hidden if verdict is None else agreeing).add(tensor)


def _dataflow(graph: onnx.GraphProto, inputs: Collection[str], output: str) -> nx.DiGraph:
    """The tensors on the way from the inputs to `output`, in the order that they are made."""
    flow = nx.DiGraph()
    flow.add_nodes_from(inputs)
    for node in needed_in_order(graph.node, [output]):
        sources = [name for name in reads(node) if name in flow]
        flow.add_edges_from((source, made) for made in node.output if made for source in sources)
    flow.add_node(output)
    return flow


def _visible_sources(flow: nx.DiGraph, tensor: str, hidden: set[str]) -> set[str]:
    unseen = flow.subgraph({tensor, *hidden})
    behind = {tensor, *nx.ancestors(unseen, tensor)}
    return {source for made in behind for source in flow.predecessors(made)} - hidden
