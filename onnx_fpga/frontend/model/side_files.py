"""Reads the weights that a model keeps in files beside it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx

from onnx_fpga.errors import ModelError
from onnx_fpga.frontend.values import limits


def stored_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from _in_graph(model.graph)
    for function in model.functions:
        yield from _in_nodes(function.node)


def _in_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _in_nodes(graph.node)


def _in_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        yield from attribute.tensors
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _in_graph(attribute.g)


def load_side_file(tensor: onnx.TensorProto, model: Path) -> None:
    """Moves a tensor's data from its side file into the tensor."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    try:
        path = _located(entries.get("location", ""), model)
        size, offset = path.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", 0)) or size - offset
        if min(offset, length) < 0 or offset + length > size:
            raise ValueError(f"{path} has {size:,} bytes, not {length:,} from {offset:,} on")
        limits.check(length, limits.FILE_BYTES, f"the size in bytes of {tensor.name!r}")
        with path.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(
            f"cannot read the weights of {model} from their side file, which must be a whole, "
            f"regular file within the model's folder: {error}"
        ) from None
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]


def _located(location: str, model: Path) -> Path:
    """Links are followed as far as the folder where the model itself really is. In the Hugging
    Face cache, a model and its side file are both links into one folder of blobs."""
    relative = Path(os.path.normpath(location))
    if relative.anchor or relative.parts[:1] == ("..",):
        raise ValueError(f"{location!r} is outside it")
    path = (model.parent / relative).resolve(strict=True)
    if not any(map(path.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise ValueError(f"{location!r} is a link that leads out of it")
    if not path.is_file():
        raise ValueError(f"{location!r} is not a regular file")
    return path
