"""Turns the outputs that only classifiers have, maps and strings, into tensors of numbers."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from onnx_fpga.frontend.model.structure import reads
from onnx_fpga.frontend.registry import ML, canonical_domain

# Exporters pass labels through these, as their first input.
_CARRIERS = frozenset(
    {"ArrayFeatureExtractor", "Flatten", "Gather", "Identity", "Reshape", "Squeeze"}
)
_NUMBERED_LABELS = {
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
}
_LABELS_SHOWN = 8
# An opset that every runtime has, for an Identity in a model that used no standard op.
_ANY_OPSET = 9


def with_numeric_outputs(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model itself, or else a copy in which a final ZipMap gives its array of scores, and a
    string label is its position in the list of labels. All that reads a model sees this form."""
    has_odd_output = any(_is_map(info) or _is_string(info) for info in model.graph.output)
    if not has_odd_output and not any(map(_string_labels, model.graph.node)):
        return model
    copy = deepcopy(model)
    graph, changed = copy.graph, set[str]()
    uses = Counter(name for node in graph.node for name in reads(node))
    uses.update(info.name for info in graph.output)
    for node in graph.node:
        if not any(uses[name] for name in node.output[:1]):
            _renumber(node)
    for info in graph.output:
        path = list(_carried(graph, info.name))
        # Any other reader would take the new form for the old.
        if any(uses[name] > 1 for name in path):
            continue
        if _is_map(info) and _unzip(copy, path[-1]):
            info.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, [None, None]))
            changed.update(path)
        elif _is_string(info) and (labels := _number_labels(graph, path[-1])):
            info.type.tensor_type.elem_type = TensorProto.INT64
            changed.update(path)
            names = [text.decode(errors="replace") for text in labels[:_LABELS_SHOWN]]
            more = f" and {len(labels) - len(names)} more" * (len(labels) > len(names))
            message = f"hardware has no strings, so {info.name!r} gives positions in {names}{more}"
            warnings.warn(message, stacklevel=4)
    kept = [info for info in graph.value_info if info.name not in changed]
    del graph.value_info[:]
    graph.value_info.extend(kept)
    return copy


def _is_map(info: onnx.ValueInfoProto) -> bool:
    return bool(info.type.sequence_type.elem_type.HasField("map_type"))


def _is_string(info: onnx.ValueInfoProto) -> bool:
    return bool(info.type.tensor_type.elem_type == TensorProto.STRING)


def _producer(graph: onnx.GraphProto, name: str) -> onnx.NodeProto | None:
    return next((node for node in graph.node if name in node.output[:1]), None)


def _carried(graph: onnx.GraphProto, name: str) -> Iterator[str]:
    """A tensor, and those that it was picked from."""
    for _ in range(len(graph.node) + 1):
        yield name
        node = _producer(graph, name)
        if node is None or node.op_type not in _CARRIERS or not node.input:
            return
        name = node.input[0]


def _unzip(model: onnx.ModelProto, name: str) -> bool:
    node = _producer(model.graph, name)
    if node is None or (node.domain, node.op_type) != (ML, "ZipMap"):
        return False
    node.domain, node.op_type = "", "Identity"
    del node.attribute[:]
    if all(canonical_domain(opset.domain) for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", _ANY_OPSET))
    return True


def _number_labels(graph: onnx.GraphProto, name: str) -> Sequence[bytes]:
    """Makes a classifier or a constant give positions. Gives the strings that they stand for."""
    for tensor in graph.initializer:
        if tensor.name == name and (labels := list(tensor.string_data)):
            positions = np.arange(len(labels), dtype=np.int64).reshape(tuple(tensor.dims))
            tensor.CopyFrom(numpy_helper.from_array(positions, name))
            return labels
    node = _producer(graph, name)
    return _renumber(node) if node else ()


def _string_labels(node: onnx.NodeProto) -> onnx.AttributeProto | None:
    if node.domain != ML or node.op_type not in _NUMBERED_LABELS:
        return None
    return next((a for a in node.attribute if a.name == "classlabels_strings" and a.strings), None)


def _renumber(node: onnx.NodeProto) -> Sequence[bytes]:
    if (attribute := _string_labels(node)) is None:
        return ()
    labels = list(attribute.strings)
    attribute.CopyFrom(helper.make_attribute(_NUMBERED_LABELS[node.op_type], range(len(labels))))
    return labels
