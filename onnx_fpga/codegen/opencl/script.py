"""The script that builds a design's OpenCL with Intel's offline compiler."""

import re
import shlex
from pathlib import Path

from onnx_fpga.codegen.program import Program
from onnx_fpga.codegen.text import identifier
from onnx_fpga.hardware.boards import Board


def build_script(program: Program, board: Board) -> str:
    values = {
        "BOARD": board.aoc_name or board.name,
        "LABEL": identifier(board.name),
        "KERNEL": program.kernels[0].name if program.kernels else "none",
    }
    template = Path(__file__).with_name("build.sh").read_text("utf-8")
    return re.sub(r"@([A-Z]+)@", lambda match: shlex.quote(values[match[1]]), template)
