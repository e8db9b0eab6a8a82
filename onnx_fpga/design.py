"""A compiled design."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from onnx_fpga.errors import FolderError, InputError, ModelError, RunnerError
from onnx_fpga.frontend import ModelSource
from onnx_fpga.ir.types import Array
from onnx_fpga.page.document import notebook_summary, report_page
from onnx_fpga.report import Report
from onnx_fpga.runtime.board import BoardRunner
from onnx_fpga.runtime.counting import Simulation, count_cycles
from onnx_fpga.runtime.emulator import Emulator, find_emulator
from onnx_fpga.runtime.program import Program, TensorSpec
from onnx_fpga.runtime.runner import Runner
from onnx_fpga.runtime.simulator import Simulator
from onnx_fpga.saving.folder import writing_to
from onnx_fpga.saving.format import SavedDesign, design_folder, read_design, write_design
from onnx_fpga.sycl.project import write_project
from onnx_fpga.synthesis.aoc import finished_builds, run_aoc
from onnx_fpga.synthesis.reader import read_synthesis
from onnx_fpga.synthesis.result import Synthesis
from onnx_fpga.verification.comparison import Verification

RUNNERS = ("emulator", "simulator", "board")


def default_runner() -> str:
    return "emulator" if find_emulator() else "simulator"


class Design:
    """What `onnx_fpga.compile` returns. Its source is generated when it is first needed."""

    def __init__(
        self,
        report: Report,
        schedule: Mapping[str, Any],
        make_program: Callable[[], Program],
        make_sdfg: Callable[[], Any],
        model: ModelSource | None = None,
    ) -> None:
        self._report, self._schedule, self._model = report, schedule, model
        self._make_program, self._make_sdfg = make_program, make_sdfg
        self._runners: dict[str, Runner] = {}
        self._folder: Path | None = None
        self._bitstream: Path | None = None

    @cached_property
    def _program(self) -> Program:
        return self._make_program()

    @cached_property
    def _sdfg_json(self) -> bytes:
        from onnx_fpga.codegen.sdfg_json import sdfg_to_json  # Importing DaCe takes a second.

        return sdfg_to_json(self._make_sdfg())

    @property
    def source(self) -> str:
        """The OpenCL that Intel's offline compiler takes."""
        return self._program.source

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """The `name`, `dtype` and `shape` of one frame of each input."""
        return self._program.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """The `name`, `dtype` and `shape` of one frame of each output."""
        return self._program.outputs

    @cached_property
    def sdfg(self) -> Any:
        """The design as a `dace.SDFG`, with a library node for each kernel."""
        return self._make_sdfg()

    @property
    def schedule(self) -> dict[str, Any]:
        """Every layer's parallelism. Edit any part, and pass it to `compile` as `schedule=`."""
        return copy.deepcopy(dict(self._schedule))

    def run(self, inputs: Mapping[str, ArrayLike], runner: str | None = None) -> dict[str, Array]:
        """Runs any number of frames, joined along axis 0, through the generated kernels.

        By default the runner is Intel's emulator where it is installed, else the simulator.
        "board" needs a design that has been saved and synthesised.
        """
        if runner is None:
            runner = default_runner()
        if runner not in RUNNERS:
            raise RunnerError(f"unknown runner {runner!r}: use one of {', '.join(RUNNERS)}")
        if runner not in self._runners:
            self._runners[runner] = self._new_runner(runner)
        return self._runners[runner].run(inputs)

    def __call__(self, *inputs: ArrayLike, runner: str | None = None) -> Array | tuple[Array, ...]:
        """`run` with the inputs in the model's order. Gives one array, or a tuple of several."""
        names = [spec.name for spec in self.inputs]
        if len(inputs) != len(names):
            raise InputError(f"the design takes the inputs {names}, but got {len(inputs)}")
        results = tuple(self.run(dict(zip(names, inputs)), runner).values())
        return results[0] if len(results) == 1 else results

    def report(self) -> Report:
        """Estimated cycles and resources."""
        return self._report

    def simulate(self) -> Simulation:
        """Cycles and FIFO use, counted while the generated kernels run."""
        return count_cycles(self._program)

    def verify(
        self,
        inputs: ArrayLike | Mapping[str, ArrayLike] | None = None,
        *,
        model: ModelSource | None = None,
        runner: str | None = None,
        tolerance: float | None = None,
    ) -> Verification:
        """Compares the outputs with a reference's, and raises `MismatchError` if any differs.

        `inputs` are as for `run`, or one array for a model with one input; by default they are
        seeded. A loaded design needs its ONNX `model`. `tolerance` is the error allowed, as a share
        of a tensor's largest magnitude: by default 1e-4 for float32, and none for integers.
        """
        from onnx_fpga.verification.verify import verify  # It compiles designs of its own.

        source = self._model if model is None else model
        if source is None:
            raise ModelError("a saved design does not hold its ONNX file; pass that as model=")
        return verify(self, source, inputs, runner or default_runner(), tolerance)

    def save_report(self, path: str | os.PathLike[str], count: bool = True) -> None:
        """Writes the report as one self-contained HTML page. `count` adds what `simulate` counts,
        which takes minutes for a large network."""
        if Path(path).suffix.lower() not in (".html", ".htm") or not Path(path).parent.is_dir():
            raise FolderError(
                f"cannot write the page to {path}: name an .html file in a folder that exists"
            )
        page = report_page(self._report, self._program, self.simulate() if count else None)
        with writing_to(Path(path)):
            Path(path).write_text(page, "utf-8")

    def _repr_html_(self) -> str:
        return notebook_summary(self._report)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a self-contained folder for `onnx_fpga.load`. It may be new, empty or an earlier
        design, whose builds and other files are kept."""
        saved = SavedDesign(self._program, self._report, self._schedule, self._sdfg_json)
        write_design(Path(folder), saved)
        self._folder = Path(folder).absolute()

    def synthesise(self, report_only: bool = False, seed: int = 1) -> Synthesis:
        """Runs Intel's offline compiler in the saved design's folder. A bitstream takes hours."""
        if self._folder is None:
            raise FolderError("aoc builds in the design's folder: call design.save(folder) first")
        if read_design(self._folder).program.source != self.source:
            raise FolderError(f"{self._folder} now holds another design; save this one again")
        with writing_to(self._folder):
            design_folder(self._folder).finish_save()
        self._runners.pop("board", None)  # It holds an earlier bitstream.
        board = self._report.board
        return read_synthesis(
            run_aoc(self._folder, self._program, board, None if report_only else seed)
        )

    def export_sycl(self, folder: str | os.PathLike[str]) -> None:
        """Writes the same kernels as a oneAPI project, with a C++ host and a Makefile."""
        write_project(Path(folder), self._program)

    def _new_runner(self, name: str) -> Runner:
        if name == "board":
            return BoardRunner(self._program, self._bitstream or self._latest_bitstream())
        return Emulator(self._program) if name == "emulator" else Simulator(self._program)

    def _latest_bitstream(self) -> Path:
        if self._folder:
            for build in finished_builds(self._folder, self._program, self._report.board):
                if (bitstream := build / "kernels.aocx").exists():
                    return bitstream
        raise RunnerError(
            "no bitstream has been built from this design's source. Save the design and run "
            "`onnx-fpga synth` on its folder, or name an .aocx when loading it"
        )


def load(folder: str | os.PathLike[str], bitstream: str | os.PathLike[str] | None = None) -> Design:
    """A design that `Design.save` wrote. The board runner takes `bitstream`, or else the latest
    build in the folder. A design is code: run only those that you trust."""
    saved = read_design(Path(folder))

    def make_sdfg() -> Any:
        from onnx_fpga.codegen.sdfg_json import sdfg_from_json  # Importing DaCe takes a second.

        return sdfg_from_json(saved.sdfg_json)

    design = Design(saved.report, saved.schedule, lambda: saved.program, make_sdfg)
    design._sdfg_json, design._folder = saved.sdfg_json, Path(folder).absolute()
    design._bitstream = Path(bitstream).absolute() if bitstream else None
    return design
