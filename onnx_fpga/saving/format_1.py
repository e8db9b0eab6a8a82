"""All that a design of format 1 needs. It holds only OpenCL text, so the other dialects of C come
from respelling that, and its SDFG's nodes hold text too."""

import re
from dataclasses import replace
from typing import Any, ClassVar

from onnx_fpga.codegen.program import Program
from onnx_fpga.codegen.simulator.language import (
    SOURCE,
    TASK_PARAMETERS,
    SimulatorC,
    simulator_source,
)
from onnx_fpga.codegen.sycl.language import CONSTANTS, DRAM_FENCE, KERNELS, PIPE_FENCE, pipe
from onnx_fpga.errors import UnsupportedError
from onnx_fpga.hardware.boards import BOARDS, Board

_OPENCL_AS_C = """\
#define __global
#define __constant static const
#define __fpga_reg(value) (value)
#define channel extern
#define mem_fence(flags)
#define read_channel_intel(name) RECEIVE(__typeof__(name), fifo_##name)
#define write_channel_intel(name, word) SEND(__typeof__(name), fifo_##name, word)"""
_SIMULATOR_SPELLINGS = (
    (r"^__kernel void (\w+)\(", rf"KERNEL \1({TASK_PARAMETERS}, "),
    (r"^( *for \(int step = .*\+\+step)\)", rf"\1{SimulatorC.step_suffix})"),
)
_SYCL_SPELLINGS = (
    (r"^__kernel void ", "static void "),
    (r"^__constant ", "static constexpr "),
    (r"__global volatile (\w+)\* restrict ", r"Uncached<\1> "),
    (r"__global (\w+)\* restrict ", r"\1 *"),
    (r"(\w+) __attribute__\(\((register|memory)\)\)", r"[[intel::fpga_\2]] \1"),
    (r"#pragma ivdep safelen\((\d+)\) array\((\w+)\)", r"[[intel::ivdep(\2, \1)]]"),
    (r"\bread_channel_intel\((\w+)\)", r"\1::read()"),
    (r"\bwrite_channel_intel\((\w+), ", r"\1::write("),
    (r"\b__fpga_reg\(", "sycl::ext::intel::fpga_reg("),
    (r"\bmem_fence\(CLK_CHANNEL_MEM_FENCE\);", PIPE_FENCE),
    (r"\bmem_fence\(.*\);", DRAM_FENCE),
    (r"\bas_(u?int|u?long|float|double)\(", r"sycl::bit_cast<\1>("),
)


def with_tool_names(board: Board) -> Board:
    """A built-in board was saved without its family, and the DE10-Nano without aoc's name."""
    known = BOARDS.get(board.name)
    if known is None or (known.alms, known.dsps) != (board.alms, board.dsps):
        return board
    return replace(
        board, aoc_name=board.aoc_name or known.aoc_name, family=known.family, part=known.part
    )


def respelled(source: str, program: Program, language: str) -> dict[str, str]:
    if language == "simulator":
        code = _OPENCL_AS_C, _spelled(source, _SIMULATOR_SPELLINGS)
        kernels = [(k.name, bool(k.dram_bytes_per_frame)) for k in program.kernels]
        return {SOURCE: simulator_source((c.name for c in program.channels), code, kernels)}
    if language != "sycl":
        raise UnsupportedError(f"a design of format 1 has no {language}; compile the model again")
    depths, constants, rest = {channel.name: channel.depth for channel in program.channels}, [], []
    for section in source.strip().split("\n\n")[1:]:
        if section.startswith("channel "):
            channels = re.findall(r"^channel (\w+) (\w+)", section, re.MULTILINE)
            rest.append("\n".join(pipe(name, word, depths[name]) for word, name in channels))
        elif section.startswith(("typedef ", "__constant ")):
            constants.append(_spelled(section, _SYCL_SPELLINGS[1:2]))
        else:
            rest.append(_spelled(section, _SYCL_SPELLINGS))
    return {CONSTANTS: "\n\n".join(constants), KERNELS: "\n\n".join(rest)}


def _spelled(text: str, spellings: tuple[tuple[str, str], ...]) -> str:
    """Comments, which hold names from the model, and the rows of ROMs are left as they are."""

    def respell(line: str) -> str:
        for pattern, spelling in () if line.lstrip().startswith(("//", "{{")) else spellings:
            line = re.sub(pattern, spelling, line)
        return line

    return "\n".join(map(respell, text.splitlines()))


def register_node() -> None:
    """Defines the library node that its SDFG names, `onnx_fpga.codegen.sdfg.EngineNode`."""
    import dace.library

    import onnx_fpga.codegen.sdfg as home

    if hasattr(home, "EngineNode"):
        return

    @dace.library.node
    class EngineNode(dace.nodes.LibraryNode):  # type: ignore[misc]
        __module__, __qualname__ = home.__name__, "EngineNode"
        implementations: ClassVar[dict[str, Any]] = {}
        default_implementation = None
        engine = dace.properties.Property(dtype=str, default="", desc="The kind of engine")
        loop = dace.properties.Property(dtype=str, default="", desc="The loop, in OpenCL")

    vars(home)["EngineNode"] = EngineNode
