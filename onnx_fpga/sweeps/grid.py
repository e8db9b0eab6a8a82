"""Checks what a sweep is asked for, and lists its points."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import index

from onnx_fpga.errors import ScheduleError
from onnx_fpga.hardware.boards import Board, find_board
from onnx_fpga.options import Options
from onnx_fpga.sweeps.point import Point
from onnx_fpga.synthesis.tools import TOOLS, chosen_tool

_UNSEEDED: Sequence[int | None] = (None,)


def sweep_points(
    options: Options,
    boards: Sequence[str | Board],
    dsps: Sequence[int],
    cycles: Sequence[int],
    seeds: Sequence[int],
    tool: str | None,
) -> list[Point]:
    for name, values in {"boards": boards, "dsps": dsps, "cycles": cycles, "seeds": seeds}.items():
        if isinstance(values, str | int | Board):
            raise ScheduleError(f"a sweep takes a list of {name}, such as [{values!r}]")
    try:
        dsps, cycles, seeds = ([*map(index, values)] for values in (dsps, cycles, seeds))
        shapes = {name: [*map(index, shape)] for name, shape in (options.shapes or {}).items()}
    except (TypeError, AttributeError):
        raise ScheduleError(
            "a sweep's dsps, cycles and seeds are lists of whole numbers, and its shapes map input "
            "names to such lists"
        ) from None
    if not boards:
        raise ScheduleError("a sweep needs at least one board")
    options = replace(options, shapes=shapes, target=options.target or TOOLS.get(str(tool)))
    return [
        Point(budget, _tool(budget, tool) if seeds or tool is not None else None, seed)
        for board in map(find_board, boards)
        for budget in _budgets(replace(options, board=board), dsps, cycles)
        for seed in seeds or _UNSEEDED
    ]


def _budgets(options: Options, dsps: Sequence[int], cycles: Sequence[int]) -> Iterator[Options]:
    yield from (replace(options, cycles=n) for n in cycles)
    yield from (replace(options, dsps=n) for n in dsps)
    if dsps or cycles:
        return
    if options.fps or options.latency_ns:
        yield options
    else:
        most = find_board(options.board).dsps
        ladder = [most >> n for n in range(6, -1, -1) if most >> n >= 16] or [most]
        yield from (replace(options, dsps=n) for n in ladder)


def _tool(options: Options, tool: str | None) -> str:
    target = options.chosen_target.name
    tool = chosen_tool(tool, target, False, False, None)
    if tool != "aoc" and target != "verilog":
        raise ScheduleError(f'{tool} synthesises Verilog, so it needs the target "verilog"')
    return tool
