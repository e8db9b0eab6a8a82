"""Runs Intel's offline compiler on a saved design. `build.sh` holds its flags."""

import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path

from onnx_fpga.check import check_source
from onnx_fpga.codegen.code import Code
from onnx_fpga.codegen.opencl.script import build_script
from onnx_fpga.codegen.text import identifier
from onnx_fpga.errors import RunnerError, SynthesisError
from onnx_fpga.hardware.boards import Board
from onnx_fpga.processes import run_tool
from onnx_fpga.progress import waiting
from onnx_fpga.runtime.board import source_stamp

_VIOLATIONS_SHOWN = 5


def require_aoc() -> str:
    if path := shutil.which("aoc"):
        return path
    raise SynthesisError(
        "Intel's offline compiler, aoc, is not on PATH. Install Intel's FPGA SDK for OpenCL and "
        "the board's support package, and source its init_opencl.sh; or copy the design's folder "
        "to a machine that has them, and run build.sh"
    )


def _require_sound(code: Code) -> None:
    """aoc would take hours to build a kernel that then runs at a fraction of its reported speed."""
    with waiting("Checking the OpenCL"):
        violations = check_source(code.source)
    if not violations:
        return
    listed = "".join(f"\n  {violation}" for violation in violations[:_VIOLATIONS_SHOWN])
    problem = f"kernels.cl breaks rules of real hardware:{listed}\nCompile the model again"
    if code.blueprint.kernels:
        raise SynthesisError(
            f"{problem}. If that does not help, it is a fault in onnx_fpga. aoc was not started; "
            "build.sh starts it without this check"
        )
    # A design without typed kernels was printed before some of the rules were known.
    warnings.warn(problem, stacklevel=4)


@dataclass
class Builds:
    """The builds of a design, in the `folder` where it was last saved. `bitstream` is the user's
    own choice for the board."""

    code: Code
    board: Board
    folder: Path | None = None
    bitstream: Path | None = None

    def _place(self, goal: str) -> Path:
        """Where `build.sh` works. No build replaces one of other source, or for another board."""
        return Path(
            "builds", f"{source_stamp(self.code.source)}-{identifier(self.board.name)}-{goal}"
        )

    def finished(self) -> list[Path]:
        """The builds of this source: those with a bitstream first, and the newest first."""
        found = self.folder.glob(str(self._place("*") / "finished")) if self.folder else ()
        marks = sorted(found, key=lambda mark: -mark.stat().st_mtime)
        return sorted((mark.parent for mark in marks), key=lambda p: p.name.endswith("-report"))

    def latest_bitstream(self) -> Path:
        built = (build / "kernels.aocx" for build in self.finished())
        if bitstream := self.bitstream or next(filter(Path.exists, built), None):
            return bitstream
        raise RunnerError(
            "no bitstream has been built from this design's source. Save the design and run "
            "`onnx-fpga synth` on its folder, or name an .aocx when loading it"
        )

    def run_aoc(self, seed: int | None) -> Path:
        """Builds a bitstream, or with no seed only the reports. Gives the build's folder."""
        require_aoc()
        assert self.folder is not None
        if seed is not None:
            _require_sound(self.code)
        argument = "report" if seed is None else str(seed)
        # Our own text of the script runs, never the folder's copy.
        command = ["sh", "-c", build_script(self.code.program, self.board), "./build.sh", argument]
        result = run_tool(command, self.folder)
        if result.returncode:
            raise SynthesisError(result.stderr.strip() or f"the build in {self.folder} was stopped")
        if result.stderr:
            warnings.warn(result.stderr.strip(), stacklevel=3)
        return self.folder / self._place("report" if seed is None else f"seed{seed}")
