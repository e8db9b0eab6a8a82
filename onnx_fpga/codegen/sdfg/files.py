"""An SDFG as JSON, with the same bytes for the same design."""

import json
from typing import Any

import dace

import onnx_fpga.codegen.sdfg.generator  # noqa: F401  It registers our nodes and target.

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
    return dace.SDFG.from_json(json.loads(data))
