"""Makes new nodes and constants for an ONNX graph, under names that are not taken."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter

from onnx_fpga.frontend.lowering import opset_versions
from onnx_fpga.frontend.model.structure import label, needed_in_order, reads, subgraphs
from onnx_fpga.frontend.registry import canonical_domain
from onnx_fpga.ir.types import Array

PRODUCTS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
_PART_OF = "part of"


class Editor:
    """Collects the nodes that are to replace those of `model`, which it leaves as it is."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._model, self._taken = model, set(_names(model.graph))
        self._constants = list(model.graph.initializer)

    def fresh(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self._taken:
            name, number = f"{wanted}_{number}", number + 1
        self._taken.add(name)
        return name

    def constant(self, wanted: str, value: Array | np.generic) -> str:
        name = self.fresh(wanted)
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, op_type: str, inputs: Sequence[str], output: str, **attributes: Any) -> str:
        """Appends a node, and gives `output` back."""
        name = self.fresh(f"{output}/{op_type}")
        self.nodes.append(helper.make_node(op_type, inputs, [output], name, **attributes))
        return output

    def finished(self) -> onnx.ModelProto:
        """A model with the collected nodes, less whatever no output needs."""
        outputs = [info.name for info in self._model.graph.output]
        return self.with_nodes(needed_in_order(self.nodes, outputs))

    def with_nodes(self, nodes: Sequence[onnx.NodeProto]) -> onnx.ModelProto:
        """A model with just these nodes, and the constants that they need."""
        model = deepcopy(self._model)
        graph = model.graph
        used = {info.name for info in (*graph.input, *graph.output)}.union(*map(reads, nodes))
        del graph.node[:], graph.initializer[:], graph.value_info[:]
        graph.node.extend(nodes)
        graph.initializer.extend(tensor for tensor in self._constants if tensor.name in used)
        return model


def standard_op(node: onnx.NodeProto) -> str:
    """The node's op type, or nothing if it is of another domain."""
    return "" if canonical_domain(node.domain) else node.op_type


def part_of(node: onnx.NodeProto, layer: str) -> onnx.NodeProto:
    """Marks a new node as a part of the user's node `layer`, whose widths it takes."""
    node.metadata_props.add(key=_PART_OF, value=layer)
    return node


def layer_name(node: onnx.NodeProto) -> str:
    return next((x.value for x in node.metadata_props if x.key == _PART_OF), label(node))


def renamed(node: onnx.NodeProto, names: Mapping[str, str]) -> onnx.NodeProto:
    """A copy that reads and writes tensors under new names, in its subgraphs too."""
    copy = deepcopy(node)
    for side in copy.input, copy.output:
        side[:] = [names.get(name, name) for name in side]
    for graph in subgraphs(copy):
        for inner in graph.node:
            inner.CopyFrom(renamed(inner, names))
        for info in (*graph.input, *graph.output):
            info.name = names.get(info.name, info.name)
    return copy


def at_least_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """The model itself, if it is recent enough."""
    if opset_versions(model).get("", opset) >= opset:
        return model
    return version_converter.convert_version(model, opset)


def _names(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (item.name for item in (*graph.input, *graph.initializer))
    for node in graph.node:
        yield from (node.name, *node.output)
        for inner in subgraphs(node):
            yield from _names(inner)
