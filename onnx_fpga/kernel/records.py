"""A kernel as JSON: a list of its nodes, each of which names earlier ones by position."""

from __future__ import annotations

import base64
import dataclasses
from functools import partial
from typing import Any

import numpy as np

from onnx_fpga.kernel.kernel import Kernel
from onnx_fpga.kernel.nodes import Node, Place, in_order
from onnx_fpga.kernel.scalars import FALSE, TRUE, ZERO
from onnx_fpga.kernel.state import Rom
from onnx_fpga.kernel.types import Type, WordType

# Code compares these with `is`, so loading must give back the same objects.
_SHARED = TRUE, FALSE, ZERO


def kernel_to_json(kernel: Kernel) -> list[dict[str, Any]]:
    numbers: dict[Node, int] = {}
    records: list[dict[str, Any]] = []

    def add(root: Node) -> None:
        for node in in_order([root]):
            if node not in numbers and node not in _SHARED:
                fields = {f.name: getattr(node, f.name) for f in dataclasses.fields(node)}
                if isinstance(node, Rom):
                    content = node.content.astype(node.word.element.dtype.newbyteorder("<"))
                    fields["values"] = base64.b64encode(content.tobytes()).decode()
                record = {name: plain(value) for name, value in fields.items()}
                numbers[node] = len(records)
                records.append({"kind": type(node).__name__, **record})

    def plain(value: Any) -> Any:
        match value:
            case Node() if value in _SHARED:
                return {"shared": _SHARED.index(value)}
            case Node():
                if value not in numbers:
                    add(value)
                return {"node": numbers[value]}
            case Type():
                return {"type": [value.dtype.name, value.low, value.high]}
            case WordType():
                return {"word": [plain(value.element), value.lanes]}
            case Place():
                return {"place": [int(value.offset), plain(value.terms)]}
            case tuple():
                return list(map(plain, value))
            case float():
                return {"float": value.hex()}  # JSON has no infinity or NaN.
        return value.item() if isinstance(value, np.generic) else value

    add(kernel)
    return records


def kernel_from_json(records: list[dict[str, Any]]) -> Kernel:
    kinds, nodes = _kinds(Node), list[Node]()

    def restored(value: Any) -> Any:
        match value:
            case {"shared": number}:
                return _SHARED[number]
            case {"node": number}:
                return nodes[number]
            case {"type": [dtype, low, high]}:
                return Type(np.dtype(dtype), low, high)
            case {"word": fields}:
                return WordType(*restored(fields))
            case {"place": fields}:
                return Place(*restored(fields))
            case {"float": text}:
                return float.fromhex(text)
        return tuple(map(restored, value)) if isinstance(value, list) else value

    for record in records:
        fields = {name: restored(value) for name, value in record.items() if name != "kind"}
        if (kind := kinds[record["kind"]]) is Rom:
            dtype = fields["word"].element.dtype.newbyteorder("<")
            fields["values"] = partial(np.frombuffer, base64.b64decode(fields["values"]), dtype)
        nodes.append(kind(**fields))
    assert isinstance(nodes[-1], Kernel)
    return nodes[-1]


def _kinds(base: type[Node]) -> dict[str, type[Node]]:
    below = (_kinds(kind) for kind in base.__subclasses__())
    return {base.__name__: base} | {name: kind for found in below for name, kind in found.items()}
