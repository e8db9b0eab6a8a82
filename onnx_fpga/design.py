"""A compiled design."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from numpy.typing import ArrayLike

from onnx_fpga.errors import InputError, RunnerError
from onnx_fpga.ir.types import Array
from onnx_fpga.report import Report
from onnx_fpga.runtime.counting import Simulation, count_cycles
from onnx_fpga.runtime.emulator import Emulator, find_emulator
from onnx_fpga.runtime.program import Program
from onnx_fpga.runtime.runner import Runner
from onnx_fpga.runtime.simulator import Simulator

RUNNERS: dict[str, Callable[[Program], Runner]] = {"emulator": Emulator, "simulator": Simulator}


class Design:
    """What `onnx_fpga.compile` returns. Its source is generated when it is first needed."""

    def __init__(
        self,
        report: Report,
        schedule: Mapping[str, Any],
        make_program: Callable[[], Program],
        make_sdfg: Callable[[], Any],
    ) -> None:
        self._report, self._schedule = report, schedule
        self._make_program, self._make_sdfg = make_program, make_sdfg
        self._runners: dict[str, Runner] = {}

    @cached_property
    def _program(self) -> Program:
        return self._make_program()

    @property
    def source(self) -> str:
        """The OpenCL that Intel's offline compiler takes."""
        return self._program.source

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
        """
        if runner is None:
            runner = "emulator" if find_emulator() else "simulator"
        if runner not in RUNNERS:
            raise RunnerError(f"unknown runner {runner!r}: use one of {', '.join(RUNNERS)}")
        if runner not in self._runners:
            self._runners[runner] = RUNNERS[runner](self._program)
        return self._runners[runner].run(inputs)

    def __call__(self, *inputs: ArrayLike, runner: str | None = None) -> Array | tuple[Array, ...]:
        """`run` with the inputs in the model's order. Gives one array, or a tuple of several."""
        names = [spec.name for spec in self._program.inputs]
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
