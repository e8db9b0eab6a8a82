"""Spreads a sweep's points over an executor, and records each result as it comes."""

import json
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from importlib import metadata
from pathlib import Path

from onnx_fpga.errors import FolderError
from onnx_fpga.frontend.model.inputs import with_constants
from onnx_fpga.frontend.model.loading import ModelSource, load_model
from onnx_fpga.frontend.model.state import checked_state
from onnx_fpga.hardware.boards import Board
from onnx_fpga.options import Options, takes_options
from onnx_fpga.progress import progress
from onnx_fpga.saving.folder import checksum, replacing, writing_to
from onnx_fpga.saving.records import json_bytes, restore
from onnx_fpga.schedule.choices import schedule_content
from onnx_fpga.sweeps.grid import sweep_points
from onnx_fpga.sweeps.point import Point, Result, evaluate, evaluate_apart, failure
from onnx_fpga.sweeps.sweep import Sweep

_POINTS = "sweep-points"


@takes_options
def explore(
    model: ModelSource,
    folder: str | os.PathLike[str],
    boards: Sequence[str | Board] | None = None,
    dsps: Sequence[int] = (),
    cycles: Sequence[int] = (),
    seeds: Sequence[int] = (),
    shapes: Mapping[str, Sequence[int]] | None = None,
    executor: Executor | None = None,
    *,
    options: Options,
    tool: str | None = None,
) -> Sweep:
    """Compiles the model for each of `boards`, or for `board`, at each of `dsps` and of `cycles`.

    With no budget or goal, each board gets a ladder up to all of its DSPs. With a `tool` or
    `seeds`, every design that fits is synthesised, once for each seed. Results are kept in
    `folder`, so the same call resumes a stopped sweep and retries failed points. By default each
    point runs in a local process.
    """
    content, options = _self_contained(model, replace(options, shapes=shapes))
    boards = [options.board] if boards is None else boards
    points = sweep_points(options, boards, dsps, cycles, seeds, tool)
    root = _claim(Path(folder))
    recipe = f"{metadata.version('onnx_fpga')} {checksum(content)}"
    places = {root / checksum(f"{recipe} {asdict(p)}".encode())[:16]: p for p in points}
    # Nothing tells whether a pass still does what it did in an earlier call.
    results = {place: None if options.passes else _recall(place) for place in places}
    todo = [replace(places[place], folder=str(place)) for place in places if not results[place]]
    with ExitStack() as stack:
        work = evaluate if executor else evaluate_apart
        # One build can take tens of GB, and uses several cores by itself.
        workers = 1 if points[0].tool else os.cpu_count()
        pool = executor or stack.enter_context(ThreadPoolExecutor(workers))
        finished = stack.enter_context(closing(_evaluate_all(pool, work, content, todo)))
        for place, result in progress(finished, f"Sweeping {len(todo)} points", "points"):
            results[place] = result
            if result.error is None:
                _record(place, result)
    return Sweep(tuple(result for result in results.values() if result))


def _self_contained(model: ModelSource, options: Options) -> tuple[bytes, Options]:
    """The model and the options, checked, in a form that needs none of this machine's files."""
    proto = with_constants(load_model(model), options.constants)
    names = ([info.name for info in side] for side in (proto.graph.input, proto.graph.output))
    return proto.SerializeToString(), replace(
        options,
        constants=None,
        state=checked_state(options.state, *names),
        schedule=schedule_content(options.schedule),
    )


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
    with replacing(place.with_suffix(".json")) as draft:
        draft.write_bytes(json_bytes(result))
