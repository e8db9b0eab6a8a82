"""One point of a sweep, and the work of evaluating it."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from onnx_fpga.design import compile
from onnx_fpga.hardware.boards import Board
from onnx_fpga.tools.saving.records import json_bytes, restore


@dataclass(frozen=True)
class Point:
    """What to compile. With a seed, aoc then builds it in `folder`."""

    board: Board
    dsps: int | None
    cycles: int | None
    seed: int | None
    shapes: dict[str, list[int]] | None
    folder: str


@dataclass(frozen=True)
class Result:
    """The figures are estimates, at the middle of the board's clock range. With a seed, the DSPs,
    RAM blocks and clock are the fit's. RAM blocks leave out the board's shell."""

    board: str
    dsp_budget: int | None
    cycle_budget: int | None
    seed: int | None
    cycles_per_frame: int | None = None
    clock_mhz: float | None = None
    frames_per_second: int = 0
    dsps: int = 0
    ram_blocks: int = 0
    fits: bool = False
    build: str | None = None
    error: str | None = None


def failure(point: Point, error: BaseException) -> Result:
    cause = str(error) or type(error).__name__
    return Result(point.board.name, point.dsps, point.cycles, point.seed, error=cause)


def evaluate(model: bytes, point: Point) -> Result:
    with warnings.catch_warnings(action="ignore"):  # The result says whether it fits.
        design = compile(model, point.board, point.shapes, point.dsps, point.cycles)
    report, board = design.report(), point.board
    clock = sum(board.clock_mhz) / 2
    result = Result(
        board.name, point.dsps, point.cycles, point.seed, report.cycles_per_frame,
        dsps=report.dsps, ram_blocks=report.ram_blocks, fits=report.fits,
    )  # fmt: skip
    if point.seed is not None and report.fits:
        design.save(point.folder)
        fit = design.synthesise(seed=point.seed)
        clock, ram_blocks = fit.clock_mhz or clock, round(fit.ram_blocks) - board.shell_ram_blocks
        result = replace(result, dsps=round(fit.dsps), ram_blocks=ram_blocks, build=fit.folder)
    rate = round(clock * 1e6 / report.cycles_per_frame)
    return replace(result, clock_mhz=clock, frames_per_second=rate)


def evaluate_apart(model: bytes, point: Point) -> Result:
    """`evaluate` in a new interpreter. In a process pool, one crash would fail every point, and
    the user's script would need a main guard."""
    with tempfile.TemporaryDirectory() as scratch:
        exchange = Path(scratch) / "point.json"
        exchange.write_bytes(json_bytes(asdict(point)))
        script = f"import {__name__} as point; point.serve()"
        command = [sys.executable, "-P", "-c", script, str(exchange)]
        child = subprocess.run(command, input=model, capture_output=True)
        if child.returncode:
            output = child.stderr.decode(errors="replace").strip()[-300:]
            raise ChildProcessError(f"its process ended with status {child.returncode}. {output}")
        return restore(Result, json.loads(exchange.read_bytes()))


def serve() -> None:
    """The other side of `evaluate_apart`."""
    exchange = Path(sys.argv[1])
    point = restore(Point, json.loads(exchange.read_bytes()))
    try:
        result = evaluate(sys.stdin.buffer.read(), point)
    except Exception as error:
        result = failure(point, error)
    exchange.write_bytes(json_bytes(result))
