"""Spreads a sweep's points over an executor, and records each result as it comes."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib import metadata
from operator import index
from pathlib import Path

from numpy.typing import ArrayLike

from onnx_fpga.errors import FolderError, ScheduleError
from onnx_fpga.frontend.model.inputs import with_constants
from onnx_fpga.frontend.model.loading import ModelSource, load_model
from onnx_fpga.frontend.model.state import checked_state
from onnx_fpga.hardware.boards import Board, find_board
from onnx_fpga.hardware.targets import find_target
from onnx_fpga.progress import progress
from onnx_fpga.saving.folder import checksum, writing_to
from onnx_fpga.saving.records import json_bytes, restore
from onnx_fpga.sweeps.point import Point, Result, evaluate, evaluate_apart, failure
from onnx_fpga.sweeps.sweep import Sweep
from onnx_fpga.synthesis.tools import chosen_tool

_POINTS = "sweep-points"


def explore(
    model: ModelSource,
    folder: str | os.PathLike[str],
    boards: Sequence[str | Board] = ("pac_s10",),
    dsps: Sequence[int] = (),
    cycles: Sequence[int] = (),
    seeds: Sequence[int] = (),
    shapes: Mapping[str, Sequence[int]] | None = None,
    executor: Executor | None = None,
    *,
    constants: Mapping[str, ArrayLike] | None = None,
    state: Mapping[str, str] | None = None,
    target: str = "opencl",
    tool: str | None = None,
) -> Sweep:
    """Compiles the model for each board at each budget in `dsps` and in `cycles`.

    With no budgets, each board gets a ladder up to all of its DSPs. With a `tool` or `seeds`, every
    design that fits is synthesised, once for each seed. Results are kept in `folder`, so the same
    call resumes a stopped sweep and retries failed points. By default each point runs in a local
    process.
    """
    find_target(target, "pac_s10")  # Refuses an unknown one before any point runs.
    graph = (proto := with_constants(load_model(model), constants)).graph
    names = ([info.name for info in side] for side in (graph.input, graph.output))
    content, pairs = proto.SerializeToString(), checked_state(state, *names) or None
    recipe = f"{metadata.version('onnx_fpga')} {checksum(content)}".encode()
    try:
        wanted = list(_points(boards, dsps, cycles, seeds, shapes))
    except (TypeError, AttributeError):
        raise ScheduleError(
            "a sweep's dsps, cycles and seeds are lists of whole numbers, and its shapes map input "
            "names to such lists"
        ) from None
    if not wanted:
        raise ScheduleError("a sweep needs at least one board")
    if tool is not None or len(seeds):
        tool = chosen_tool(tool, target, False, False, None)
        if tool != "aoc" and target != "verilog":
            raise ScheduleError(f'{tool} synthesises Verilog, so it needs the target "verilog"')
    points = dict.fromkeys(
        json_bytes(replace(p, target=target, tool=tool, state=pairs)) for p in wanted
    )
    root = _claim(Path(folder))
    places = {root / checksum(recipe + point)[:16]: point for point in points}
    results = {place: _recall(place) for place in places}
    todo = [
        replace(restore(Point, json.loads(places[place])), folder=str(place))
        for place, result in results.items()
        if result is None
    ]
    with ExitStack() as stack:
        work = evaluate if executor else evaluate_apart
        # One build can take tens of GB, and uses several cores by itself.
        pool = executor or stack.enter_context(ThreadPoolExecutor(1 if tool else os.cpu_count()))
        finished = stack.enter_context(closing(_evaluate_all(pool, work, content, todo)))
        for place, result in progress(finished, f"Sweeping {len(todo)} points", "points"):
            results[place] = result
            if result.error is None:
                _record(place, result)
    return Sweep(tuple(result for result in results.values() if result))


def _points(
    boards: Sequence[str | Board],
    dsps: Sequence[int],
    cycles: Sequence[int],
    seeds: Sequence[int],
    shapes: Mapping[str, Sequence[int]] | None,
) -> Iterator[Point]:
    for name, values in {"boards": boards, "dsps": dsps, "cycles": cycles, "seeds": seeds}.items():
        if isinstance(values, str | int | Board):
            raise ScheduleError(f"a sweep takes a list of {name}, such as [{values!r}]")
    sizes = {name: list(map(index, shape)) for name, shape in shapes.items()} if shapes else None
    for board in map(find_board, boards):
        ladder = [board.dsps >> n for n in range(6, -1, -1) if board.dsps >> n >= 16] or [
            board.dsps
        ]
        budgets: list[tuple[int | None, int | None]] = [(None, index(n)) for n in cycles]
        budgets += [(index(n), None) for n in (dsps if len(dsps) or budgets else ladder)]
        for budget in budgets:
            for seed in map(index, seeds) if len(seeds) else [None]:
                yield Point(board, *budget, seed, sizes, folder="")


def _evaluate_all(
    executor: Executor,
    work: Callable[[bytes, Point], Result],
    model: bytes,
    points: Sequence[Point],
) -> Generator[tuple[Path, Result], None, None]:
    futures = {}
    try:
        for point in points:
            futures[executor.submit(work, model, point)] = point
        for future in as_completed(futures):
            point = futures[future]
            try:
                result = future.result()
            except Exception as error:
                result = failure(point, error)
            yield Path(point.folder), result
    finally:
        for future in futures:
            future.cancel()


def _claim(folder: Path) -> Path:
    points = folder.absolute() / _POINTS
    with writing_to(folder):
        if folder.exists() and not points.is_dir() and any(folder.iterdir()):
            raise FolderError(
                f"{folder} holds files and is not a sweep, so it is left as it is; choose a new or "
                "empty folder"
            )
        points.mkdir(parents=True, exist_ok=True)
    return points


def _recall(place: Path) -> Result | None:
    """A record that is missing, or was cut short, is evaluated again."""
    try:
        return restore(Result, json.loads(place.with_suffix(".json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _record(place: Path, result: Result) -> None:
    with writing_to(place.parent):
        place.with_suffix(".json").write_bytes(json_bytes(result))
