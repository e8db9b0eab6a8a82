"""The files that join an exported design to the test bench, `bench.cpp`."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnx_fpga.codegen.program import Program
from onnx_fpga.codegen.verilog.dram import ADDRESS_BITS, BURST_BITS
from onnx_fpga.codegen.verilog.project import PORTS, RTL

TOP = "harness"
_UNIT_PORTS = "a", "b", "x", "addend", "result"


def harness_files(files: Mapping[str, bytes], program: Program, has_data: bool) -> dict[str, bytes]:
    """`files` are those of the export. Without `has_data`, nothing reads the outputs' words, so
    Verilator drops all the arithmetic that no handshake depends on."""
    ports = json.loads(files[PORTS])
    top = ports["top"]
    flags = [f"{c.name}_{flag}" for c in program.channels for flag in ("room", "ready")]
    served = {(k.buffer.is_output, k.buffer.tensor.name) for k in program.kernels if k.buffer}
    macros = {
        "INPUTS": ", ".join(_stream(p) for p in ports["inputs"] if (False, p["name"]) in served),
        "OUTPUTS": ", ".join(_stream(p) for p in ports["outputs"] if (True, p["name"]) in served),
        "CHANNELS": ", ".join(f"top.rootp->{TOP}__DOT__block__DOT__{flag}" for flag in flags),
        **({"MEMORY_BYTES": ports["memory"]["bytes"]} if "memory" in ports else {}),
    }
    settings = [f'public_flat_rd -module "{top}" -var "{flag}"' for flag in flags]
    # Kept whole, a large unit is compiled once, and not once for each of its many uses.
    for units in ("float_*", "dot_*_logic") if has_data else ():
        modules = f'-module "{top}_{units}"'
        settings.append(f"no_inline {modules}")
        settings += [f'public_flat_rw {modules} -var "{name}"' for name in _UNIT_PORTS]
    texts = {
        "ports.h": "".join(f"#define {key} {value}\n" for key, value in macros.items()),
        "bench.vlt": "\n".join(["`verilator_config", *settings, ""]),
        f"{TOP}.v": _wrapper(ports, has_data),
    }
    sources = {name.removeprefix(f"{RTL}/"): data for name, data in files.items() if "/" in name}
    return sources | {name: text.encode() for name, text in texts.items()}


def _word_bytes(port: Mapping[str, Any]) -> int:
    return int(port["lanes"] * np.dtype(port["dtype"]).itemsize)


def _stream(port: Mapping[str, Any]) -> str:
    name, words = port["port"], math.prod(port["shape"]) // port["lanes"]
    last = f"&top.{name}_tlast" if name.startswith("out") else "nullptr"
    wires = f"&top.{name}_tdata, top.{name}_tvalid, top.{name}_tready, {last}"
    return f'Stream{{"{name}", {_word_bytes(port)}, {words}, {wires}}}'


def _wrapper(ports: Mapping[str, Any], has_data: bool) -> str:
    inputs, outputs = {"clk": 1, "rst": 1}, dict[str, int]()
    for kind, source, sink in ("inputs", inputs, outputs), ("outputs", outputs, inputs):
        for port in ports[kind]:
            name = port["port"]
            source |= {f"{name}_tdata": 8 * _word_bytes(port), f"{name}_tvalid": 1}
            sink[f"{name}_tready"] = 1
    outputs |= {f"{port['port']}_tlast": 1 for port in ports["outputs"]}
    if "memory" in ports:
        bits = ports["memory"]["data_bits"]
        inputs |= {"mem_waitrequest": 1, "mem_readdatavalid": 1, "mem_readdata": bits}
        outputs |= {"mem_address": ADDRESS_BITS, "mem_burstcount": BURST_BITS}
        outputs |= {"mem_read": 1, "mem_write": 1, "mem_writedata": bits}
    unread = [name for name in outputs if name.endswith("data") and not has_data]
    declared = (
        f"{way} wire [{width - 1}:0] {name}"
        for way, wires in (("input", inputs), ("output", outputs))
        for name, width in wires.items()
    )
    joined = (f".{name}({'' if name in unread else name})" for name in inputs | outputs)
    lines = [
        f"module {TOP} ({', '.join(declared)});",
        f"{ports['top']} block ({', '.join(joined)});",
        *(f"assign {name} = 0;" for name in unread),
    ]
    return "\n".join([*lines, "endmodule", ""])
