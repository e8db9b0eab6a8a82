"""Turns the OpenCL of a format 1 design, which has no typed kernels, into other dialects of C."""

import re
from collections.abc import Mapping
from typing import Any

from onnx_fpga.codegen.simulator.language import TASK_PARAMETERS, SimulatorC, simulator_source
from onnx_fpga.codegen.sycl.language import CONSTANTS, DRAM_FENCE, KERNELS, PIPE_FENCE, pipe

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
    (r"^( *for \(int step = .*\+\+step)\)", rf"\1{SimulatorC.dialect.step_suffix})"),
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


def as_simulator_c(source: str, program: Mapping[str, Any]) -> str:
    code = _OPENCL_AS_C, _spelled(source, _SIMULATOR_SPELLINGS)
    kernels = [(k["name"], bool(k["dram_bytes_per_frame"])) for k in program["kernels"]]
    return simulator_source((channel["name"] for channel in program["channels"]), code, kernels)


def as_sycl(source: str, program: Mapping[str, Any]) -> dict[str, str]:
    depths = {channel["name"]: channel["depth"] for channel in program["channels"]}
    constants, rest = [], []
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
