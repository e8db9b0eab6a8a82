"""Reads a model, and the tensors in it."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf import (  # type: ignore[import-untyped, unused-ignore]
    json_format,
    message,
    text_format,
)
from onnx import external_data_helper, helper, numpy_helper

from onnx_fpga.errors import ModelError, UnsupportedError
from onnx_fpga.frontend.model.label_outputs import with_numeric_outputs
from onnx_fpga.frontend.model.side_files import load_side_file, stored_tensors
from onnx_fpga.frontend.model.structure import subgraphs
from onnx_fpga.frontend.registry import canonical_domain
from onnx_fpga.frontend.values import limits
from onnx_fpga.ir.types import Array, DType

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto

_LFS_POINTER = b"version https://git-lfs"
# `onnx.save` writes these under any file name, so they are told by how they start.
_TEXT_FORMS = {
    "json": re.compile(rb"\s*\{"),
    "onnxtxt": re.compile(rb"\s*(#.*\s*)?<"),
    "textproto": re.compile(rb"\s*(#|[a-z_]+\s*[:{])"),
}
_PARSE_ERRORS = (
    message.DecodeError,
    json_format.ParseError,
    text_format.ParseError,
    onnx.parser.ParseError,
    IndexError,
    RuntimeError,
    ValueError,
)
# A later opset may change what an op means, whatever the installed onnx knows of it.
NEWEST_OPSET = 29


def load_model(source: ModelSource) -> onnx.ModelProto:
    """The model with its weights in memory, and with numbers for a classifier's maps and strings.
    A proto may come back as it is, and must not change."""
    return with_numeric_outputs(_read(source))


def _read(source: ModelSource) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return _checked(source, "the model")
    if isinstance(source, bytes):
        return _parse(source, "the model")
    if not isinstance(source, str | os.PathLike):
        raise ModelError(
            f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}; "
            "export it to ONNX first"
        )
    path = Path(source)
    try:
        limits.check(path.stat().st_size, limits.FILE_BYTES, f"the size in bytes of {path}")
        model = _parse(path.read_bytes(), str(path))
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}; check the path") from None
    for tensor in stored_tensors(model):
        if external_data_helper.uses_external_data(tensor):
            _check_size(tensor)
            load_side_file(tensor, path)
    return model


def _parse(data: bytes, name: str) -> onnx.ModelProto:
    if not data:
        raise ModelError(f"{name} is empty; export or download it again")
    if data.startswith(_LFS_POINTER):
        raise ModelError(f"{name} is a Git LFS pointer; run `git lfs pull` to fetch the model")
    form = next((form for form, start in _TEXT_FORMS.items() if start.match(data)), "protobuf")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # onnx calls its own text form experimental.
            model = onnx.load_model_from_string(data, form)
    except _PARSE_ERRORS:
        raise ModelError(f"{name} is cut short or not ONNX; export or download it again") from None
    return _checked(model, name)


def _names(nodes: Iterable[onnx.NodeProto]) -> Iterator[object]:
    for node in nodes:
        yield from (node.name, node.op_type, node.domain, *node.output)
        for graph in subgraphs(node):
            yield from _names(graph.node)


def _checked(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    if not model.graph.output or not model.opset_import:
        raise ModelError(
            f"{name} has no outputs or no opset, so it is cut short or not ONNX; "
            "export or download it again"
        )
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    ports = [info.name for info in (*model.graph.input, *model.graph.output)]
    # Protobuf hands over a name that is not UTF-8 as bytes.
    if not all(isinstance(text, str) for text in (*ports, *_names(nodes))):
        raise ModelError(f"{name} has a damaged name in it; export or download it again")
    newest = min(onnx.defs.onnx_opset_version(), NEWEST_OPSET)
    for opset in model.opset_import:
        if canonical_domain(opset.domain) == "" and opset.version > newest:
            other_way = ", or upgrade onnx" if opset.version <= NEWEST_OPSET else ""
            raise UnsupportedError(
                f"{name} uses opset {opset.version}; export it with opset {newest} or lower"
                + other_way
            )
    return model


def _check_size(tensor: onnx.TensorProto) -> None:
    limits.check_shape(tensor.dims, limits.CONSTANT_ELEMENTS, f"the constant {tensor.name!r}")


def element_type(code: int) -> DType:
    if code not in helper.get_all_tensor_dtypes():
        raise ModelError(f"{code} is not an ONNX element type; export the model again")
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


def read_tensor(tensor: onnx.TensorProto) -> Array:
    _check_size(tensor)
    if external_data_helper.uses_external_data(tensor):
        raise ModelError(
            f"the constant {tensor.name!r} is in a side file; pass the model's path, "
            "so that the file can be found"
        )
    try:
        return numpy_helper.to_array(tensor)
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"the constant {tensor.name!r} is damaged ({error}); export the model again"
        ) from None


def read_sparse_tensor(sparse: onnx.SparseTensorProto) -> Array:
    name = f"the constant {sparse.values.name!r}"
    limits.check_shape(sparse.dims, limits.CONSTANT_ELEMENTS, name)
    values, indices = read_tensor(sparse.values), read_tensor(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    try:
        if indices.ndim > 1:
            dense[tuple(indices.T)] = values
        else:
            dense.put(indices, values)
    except (IndexError, TypeError, ValueError) as error:
        raise ModelError(f"{name} is damaged ({error}); export the model again") from None
    return dense
