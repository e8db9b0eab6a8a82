"""A design's SDFG as a file for DaCe's viewers, with the same bytes for the same design."""

import json
from dataclasses import replace

import dace

from onnx_fpga.codegen.blueprint import Blueprint
from onnx_fpga.codegen.sdfg.construction import build_sdfg

# Random, or a record of the files and lines that built the SDFG.
_INCIDENTAL = frozenset({"guid", "hash", "debuginfo"})


def sdfg_file(blueprint: Blueprint) -> bytes:
    """It shows how the kernels are connected, and leaves out what is inside them."""
    content = json.loads(
        dace.serialize.dumps(build_sdfg(replace(blueprint, kernels={})).to_json()),
        object_hook=lambda found: {k: v for k, v in found.items() if k not in _INCIDENTAL},
    )
    return json.dumps(content, sort_keys=True).encode() + b"\n"
