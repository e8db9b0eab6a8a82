"""What can be told from how ONNX nodes are joined, without lowering them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import networkx as nx
import numpy as np
import onnx
from onnx import helper

from onnx_fpga.errors import ModelError
from onnx_fpga.frontend.registry import canonical_domain
from onnx_fpga.frontend.values import limits

# A model's own functions, by domain, name and overload.
Functions: TypeAlias = Mapping[tuple[str, str, str], onnx.FunctionProto]


def local_functions(model: onnx.ModelProto) -> Functions:
    return {(canonical_domain(f.domain), f.name, f.overload): f for f in model.functions}


def called_function(node: onnx.NodeProto, functions: Functions) -> onnx.FunctionProto | None:
    return functions.get((canonical_domain(node.domain), node.op_type, node.overload))


def selects_boxes(model: onnx.ModelProto) -> bool:
    """Whether it has a NonMaxSuppression, at any depth."""
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    while nodes and nodes[-1].op_type != "NonMaxSuppression":
        nodes += [inner for graph in subgraphs(nodes.pop()) for inner in graph.node]
    return bool(nodes)


def label(node: onnx.NodeProto) -> str:
    """A node's name. One without is named after its op and its first output."""
    return node.name or "_".join([node.op_type, *node.output[:1]])


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    return {name: x.decode() if isinstance(x, bytes) else x for name, x in values.items()}


def graph_of_node(node: onnx.NodeProto, feeds: Mapping[str, object]) -> onnx.GraphProto:
    """A graph of one node. An input that is fed an array is declared with its type and shape."""

    def declared(name: str) -> onnx.ValueInfoProto:
        if not isinstance(x := feeds[name], np.ndarray):
            return helper.make_empty_tensor_value_info(name)
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )

    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    return helper.make_graph([node], "node", list(map(declared, sorted(feeds))), outputs)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def reads(node: onnx.NodeProto) -> set[str]:
    """The node's inputs, and the outer tensors that its subgraphs use."""
    names = set(node.input)
    for graph in subgraphs(node):
        used = {info.name for info in graph.output}.union(*map(reads, graph.node))
        made = {name for inner in graph.node for name in inner.output}
        made |= {info.name for info in graph.input} | {t.name for t in graph.initializer}
        names |= used - made
    return names - {""}


def needed_in_order(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]
) -> list[onnx.NodeProto]:
    """The nodes that `outputs` need, in topological order, and in the file's where that is one."""
    producers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, number) != number:
                raise ModelError(
                    f"node {label(node)!r} writes {name!r}, and so does another node; "
                    "export the model again"
                )
    flow = nx.DiGraph()
    pending, seen = [producers[name] for name in outputs if name in producers], set[int]()
    while pending:
        if (number := pending.pop()) not in seen:
            seen.add(number)
            sources = [producers[name] for name in reads(nodes[number]) if name in producers]
            flow.add_node(number)
            flow.add_edges_from((source, number) for source in sources)
            pending += sources
    try:
        return [nodes[number] for number in nx.lexicographical_topological_sort(flow)]
    except nx.NetworkXUnfeasible:
        first = nodes[min(number for number, _ in nx.find_cycle(flow))]
        raise ModelError(
            f"the graph has a cycle through node {label(first)!r}; export the model again"
        ) from None


def check_expanded_size(nodes: Sequence[onnx.NodeProto], functions: Functions) -> None:
    """Refuses a graph whose functions would expand past the limit, without expanding them."""
    sizes: dict[int, int] = {}

    def size(body: Sequence[onnx.NodeProto], depth: int) -> int:
        limits.check_nesting(depth)
        total = len(body)
        for node in body:
            total += sum(size(graph.node, depth + 1) for graph in subgraphs(node))
            if (function := called_function(node, functions)) is not None:
                if id(function) not in sizes:
                    sizes[id(function)] = size(function.node, depth + 1)
                total += sizes[id(function)]
        return total

    limits.check_nodes(size(nodes, 0))
