"""Turns a design's OpenCL into SYCL. The loops are C that both languages share, so only the
declarations and the FPGA extensions change."""

import re

from onnx_fpga.runtime.program import Program

_FENCE = "sycl::atomic_fence(sycl::memory_order::seq_cst, sycl::memory_scope::device);"
_SPELLINGS = [
    (re.compile(pattern), spelling)
    for pattern, spelling in (
        (r"^__kernel void ", "static void "),
        # C++ cannot copy a volatile struct.
        (r"__global volatile (\w+)\* restrict ", r"Volatile<\1> "),
        (r"__global (\w+)\* restrict ", r"\1 *"),
        (r"(\w+) __attribute__\(\((register|memory)\)\)", r"[[intel::fpga_\2]] \1"),
        (r"#pragma ivdep safelen\((\d+)\) array\((\w+)\)", r"[[intel::ivdep(\2, \1)]]"),
        (r"\bread_channel_intel\((\w+)\)", r"\1::read()"),
        (r"\bwrite_channel_intel\((\w+), ", r"\1::write("),
        (r"\b__fpga_reg\(", "sycl::ext::intel::fpga_reg("),
        (r"\bmem_fence\(.*\);", _FENCE),
        (r"\bas_(u?int|u?long|float|double)\(", r"sycl::bit_cast<\1>("),
    )
]


def translate(program: Program) -> tuple[str, str]:
    """The word types with the ROMs, and the helpers, pipes and kernels that use them."""
    depths = {channel.name: channel.depth for channel in program.channels}
    constants, code = [], []
    _preamble, *sections = program.source.strip().split("\n\n")
    for section in sections:
        if section.startswith(("typedef ", "__constant ")):
            constants.append(section.replace("__constant ", "static constexpr "))
        elif section.startswith("channel "):
            channels = re.findall(r"^channel (\w+) (\w+)", section, re.MULTILINE)
            pipes = (
                f"using {c} = Pipe<class {c}_id, {word}, {depths[c]}>;" for word, c in channels
            )
            code.append("\n".join(pipes))
        else:
            code.append("\n".join(map(_respell, section.splitlines())))
    return "\n\n".join(constants), "\n\n".join(code)


def _respell(line: str) -> str:
    if not line.lstrip().startswith("//"):
        for pattern, spelling in _SPELLINGS:
            line = pattern.sub(spelling, line)
    return line
