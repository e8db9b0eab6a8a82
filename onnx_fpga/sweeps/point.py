"""One point of a sweep, and the work of evaluating it."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from onnx_fpga.design import Design, compile
from onnx_fpga.errors import SynthesisError
from onnx_fpga.hardware.boards import Board
from onnx_fpga.saving.records import json_bytes, restore


@dataclass(frozen=True)
class Point:
    """What to compile. A `tool` then builds it in `folder`."""

    board: Board
    dsps: int | None
    cycles: int | None
    seed: int | None
    shapes: dict[str, list[int]] | None
    folder: str
    target: str = "opencl"
    tool: str | None = None
    state: dict[str, str] | None = None


@dataclass(frozen=True)
class Result:
    """The figures are estimates, at the middle of the board's clock range. With a `tool`, the
    DSPs, RAM blocks and any clock that it finds are its own. RAM blocks leave out the board's
    shell."""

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
    tool: str | None = None
    timing_met: bool | None = None


def failure(point: Point, error: BaseException) -> Result:
    cause = str(error) or type(error).__name__
    return Result(point.board.name, point.dsps, point.cycles, point.seed, error=cause)


def evaluate(model: bytes, point: Point) -> Result:
    with warnings.catch_warnings(action="ignore"):  # The result says whether it fits.
        design = compile(
            model,
            point.board,
            point.shapes,
            point.dsps,
            point.cycles,
            target=point.target,
            state=point.state,
        )
    report, board = design.report(), point.board
    result = Result(
        board.name, point.dsps, point.cycles, point.seed, report.cycles_per_frame,
        sum(board.clock_mhz) / 2, dsps=report.dsps, ram_blocks=report.ram_blocks, fits=report.fits,
    )  # fmt: skip
    if point.tool and report.fits:
        result = _synthesised(design, point, replace(result, tool=point.tool))
    assert result.clock_mhz is not None
    return replace(
        result, frames_per_second=round(result.clock_mhz * 1e6 / report.cycles_per_frame)
    )


def _synthesised(design: Design, point: Point, result: Result) -> Result:
    design.save(point.folder)
    # Yosys's seed matters only to a route.
    route = point.tool == "yosys" and point.seed is not None
    fit = design.synthesise(
        seed=1 if point.seed is None else point.seed, tool=point.tool, route=route
    )
    figures = fit.to_dict()
    if figures["dsps"] is None or figures["ram_blocks"] is None:
        raise SynthesisError(f"the reports in {point.folder} give no DSPs or RAM blocks")
    shell = point.board.shell_ram_blocks if point.tool == "aoc" else 0
    return replace(
        result,
        dsps=round(figures["dsps"]),
        ram_blocks=round(figures["ram_blocks"]) - shell,
        clock_mhz=figures.get("clock_mhz") or figures.get("ecp5_mhz") or result.clock_mhz,
        build=figures.get("folder"),
        timing_met=figures.get("timing_met"),
    )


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
