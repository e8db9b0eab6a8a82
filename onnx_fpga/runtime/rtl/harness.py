"""The files that join an exported design to the test bench, `bench.cpp`."""

from collections.abc import Mapping

from onnx_fpga.codegen.integration.block import Block, Stream
from onnx_fpga.codegen.program import Program
from onnx_fpga.codegen.verilog.project import rtl_files

TOP = "harness"
_UNIT_PORTS = "a", "b", "x", "addend", "result"


def harness_files(files: Mapping[str, bytes], program: Program, has_data: bool) -> dict[str, bytes]:
    """`files` are those of the export. Without `has_data`, nothing reads the outputs' words, so
    Verilator drops all the arithmetic that no handshake depends on."""
    block = Block.of(files)
    top = block.name
    flags = [f"{c.name}_{flag}" for c in program.channels for flag in ("room", "ready")]
    served = {(k.buffer.is_output, k.buffer.tensor.name) for k in program.kernels if k.buffer}
    macros = {
        "INPUTS": ", ".join(_stream(p) for p in block.inputs if (False, p.name) in served),
        "OUTPUTS": ", ".join(_stream(p) for p in block.outputs if (True, p.name) in served),
        "CHANNELS": ", ".join(f"top.rootp->{TOP}__DOT__block__DOT__{flag}" for flag in flags),
        "FAULT": "top.fault" if block.fault else "0u",
        **({"MEMORY_BYTES": block.memory["bytes"]} if block.memory else {}),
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
        f"{TOP}.v": _wrapper(block, has_data),
    }
    return rtl_files(files) | {name: text.encode() for name, text in texts.items()}


def _stream(stream: Stream) -> str:
    name = stream.port
    last = "nullptr" if stream.is_input else f"&top.{name}_tlast"
    wires = f"&top.{name}_tdata, top.{name}_tvalid, top.{name}_tready, {last}"
    return f'Stream{{"{name}", {stream.word_bytes}, {stream.words}, {wires}}}'


def _wrapper(block: Block, has_data: bool) -> str:
    signals = block.signals
    unread = [s.name for s in signals if not (has_data or s.is_input) and s.role.endswith("data")]
    declared = (f"{'input' if s.is_input else 'output'} [{s.bits - 1}:0] {s.name}" for s in signals)
    joined = (f".{s.name}({'' if s.name in unread else s.name})" for s in signals)
    lines = [
        f"module {TOP} (input clk, input rst, {', '.join(declared)});",
        f"{block.name} block (.clk(clk), .rst(rst), {', '.join(joined)});",
        *(f"assign {name} = 0;" for name in unread),
    ]
    return "\n".join([*lines, "endmodule", ""])
