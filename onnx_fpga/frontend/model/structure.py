"""What can be told from how ONNX nodes are joined, without lowering them."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import onnx

from onnx_fpga.errors import ModelError
from onnx_fpga.frontend.registry import canonical_domain
from onnx_fpga.frontend.values import limits

# A model's own functions, by domain, name and overload.
Functions: TypeAlias = Mapping[tuple[str, str, str], onnx.FunctionProto]


def local_functions(model: onnx.ModelProto) -> Functions:
    return {(canonical_domain(f.domain), f.name, f.overload): f for f in model.functions}


def called_function(node: onnx.NodeProto, functions: Functions) -> onnx.FunctionProto | None:
    return functions.get((canonical_domain(node.domain), node.op_type, node.overload))


def label(node: onnx.NodeProto) -> str:
    """A node's name. One without is named after its op and its first output."""
    return node.name or "_".join([node.op_type, *node.output[:1]])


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
    waits: dict[int, set[int]] = {}
    readers: dict[int, list[int]] = defaultdict(list)
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        if (number := pending.pop()) not in waits:
            waits[number] = {producers[name] for name in reads(nodes[number]) if name in producers}
            pending += waits[number]
            for source in waits[number]:
                readers[source].append(number)
    ready, order = sorted(number for number, sources in waits.items() if not sources), []
    while ready:
        order.append(number := heapq.heappop(ready))
        for reader in readers[number]:
            waits[reader].remove(number)
            if not waits[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(waits):
        raise ModelError(
            f"the graph has a cycle through node {label(nodes[_on_cycle(waits)])!r}; "
            "export the model again"
        )
    return [nodes[number] for number in order]


def _on_cycle(waits: Mapping[int, set[int]]) -> int:
    number, seen = next(number for number, sources in waits.items() if sources), set()
    while number not in seen:
        seen.add(number)
        number = min(waits[number])
    return number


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
