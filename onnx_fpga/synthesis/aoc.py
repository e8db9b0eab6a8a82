"""Runs Intel's offline compiler on a saved design. `build.sh` holds its flags."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from onnx_fpga.errors import SynthesisError
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.syntax import identifier
from onnx_fpga.runtime.board import source_stamp
from onnx_fpga.runtime.program import Program

SOURCE, REPORT = "kernels.cl", "report.json"


def require_aoc() -> str:
    if path := shutil.which("aoc"):
        return path
    raise SynthesisError(
        "Intel's offline compiler, aoc, is not on PATH. Install Intel's FPGA SDK for OpenCL and "
        "the board's support package, and source its init_opencl.sh; or copy the design's folder "
        "to a machine that has them, and run build.sh"
    )


def build_script(program: Program, board: Board) -> str:
    values = {
        "BOARD": board.aoc_name or board.name,
        "LABEL": identifier(board.name),
        "KERNEL": program.kernels[0].name if program.kernels else "none",
    }
    template = Path(__file__).with_name("build.sh").read_text("utf-8")
    return re.sub(r"@([A-Z]+)@", lambda match: shlex.quote(values[match[1]]), template)


def build_folder(folder: Path, program: Program, board: Board, goal: str) -> Path:
    """Where `build.sh` works. No build replaces one of other source, or for another board."""
    return folder / "builds" / f"{source_stamp(program)}-{identifier(board.name)}-{goal}"


def finished_builds(folder: Path, program: Program, board: Board) -> list[Path]:
    """The builds of this source: those with a bitstream first, and the newest first."""
    pattern = build_folder(Path(), program, board, "*") / "finished"
    marks = sorted(folder.glob(str(pattern)), key=lambda mark: -mark.stat().st_mtime)
    return sorted((mark.parent for mark in marks), key=lambda p: p.name.endswith("-report"))


def run_aoc(folder: Path, program: Program, board: Board, seed: int | None) -> Path:
    """Builds a bitstream, or with no seed only the reports. Gives the build's folder."""
    require_aoc()
    if seed is not None and (type(seed) is not int or seed < 0):
        raise SynthesisError(f"the seed is {seed!r}: use a whole number, 0 or more")
    argument = "report" if seed is None else str(seed)
    # Our own text of the script runs, never the folder's copy.
    command = ["sh", "-c", build_script(program, board), "./build.sh", argument]
    result = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if result.returncode:
        raise SynthesisError(result.stderr.strip() or f"the build in {folder} was stopped")
    return build_folder(folder, program, board, "report" if seed is None else f"seed{seed}")
