"""An SDFG as JSON, with the same bytes for the same design."""

import json
from typing import Any

import dace

from onnx_fpga.codegen.sdfg import _WordType
from onnx_fpga.hardware.syntax import Word

# Random, or a record of the files and lines that built the SDFG.
_INCIDENTAL = frozenset({"guid", "hash", "debuginfo"})


def sdfg_to_json(sdfg: Any) -> bytes:
    content = json.loads(
        dace.serialize.dumps(sdfg.to_json()),
        object_hook=lambda found: {k: v for k, v in found.items() if k not in _INCIDENTAL},
    )
    return json.dumps(content, sort_keys=True).encode() + b"\n"


def sdfg_from_json(data: bytes) -> Any:
    """DaCe imports and evaluates names that it finds in the JSON."""
    sdfg = dace.SDFG.from_json(json.loads(data))
    # Words are stored as DaCe's own vectors, which would not print as our structs.
    for array in sdfg.arrays.values():
        if isinstance(array.dtype, dace.vector):
            array.dtype = _as_word(array.dtype)
    for node, _ in sdfg.all_nodes_recursive():
        if isinstance(node, dace.nodes.LibraryNode):
            for connectors in (node.in_connectors, node.out_connectors):
                for name, kind in connectors.items():
                    if isinstance(kind, dace.pointer):
                        connectors[name] = dace.pointer(_as_word(kind.base_type))
    return sdfg


def _as_word(vector: Any) -> Any:
    return _WordType(Word(vector.vtype.as_numpy_dtype(), int(vector.veclen)))
