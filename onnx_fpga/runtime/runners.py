"""A design's runners, each started when it is first used."""

from collections.abc import Callable, Mapping
from pathlib import Path

from numpy.typing import ArrayLike

from onnx_fpga.codegen.code import Code
from onnx_fpga.errors import RunnerError
from onnx_fpga.ir.types import Array
from onnx_fpga.runtime.board import BoardRunner
from onnx_fpga.runtime.emulator import Emulator, find_emulator
from onnx_fpga.runtime.runner import Runner
from onnx_fpga.runtime.simulator import Simulator

RUNNERS = ("emulator", "simulator", "board")


def default_runner() -> str:
    return "emulator" if find_emulator() else "simulator"


class Runners:
    """`find_bitstream` is asked when the board is first needed."""

    def __init__(self, code: Code, find_bitstream: Callable[[], Path] | None = None) -> None:
        self.code, self._find_bitstream = code, find_bitstream
        self._started: dict[str, Runner] = {}

    def run(self, inputs: Mapping[str, ArrayLike], name: str | None = None) -> dict[str, Array]:
        name = default_runner() if name is None else name
        if name not in RUNNERS:
            raise RunnerError(f"unknown runner {name!r}: use one of {', '.join(RUNNERS)}")
        if name not in self._started:
            self._started[name] = self._start(name)
        return self._started[name].run(inputs)

    def forget(self, name: str) -> None:
        self._started.pop(name, None)

    def _start(self, name: str) -> Runner:
        code = self.code
        if name == "board":
            assert self._find_bitstream is not None
            return BoardRunner(code.program, code.source, self._find_bitstream())
        if name == "emulator":
            return Emulator(code.program, code.source)
        return Simulator(code.program, code.simulator_source)
