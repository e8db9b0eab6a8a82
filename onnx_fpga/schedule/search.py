"""Serves `dsps=` and `cycles=`: finds the frame time and the number of replicas."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral

from onnx_fpga.errors import ScheduleError
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.costs import Resources
from onnx_fpga.hardware.pipeline import Pipeline
from onnx_fpga.ir.graph import Graph
from onnx_fpga.schedule.choices import MAX_REPLICAS, Choices
from onnx_fpga.schedule.plan import Plan, Planner
from onnx_fpga.schedule.units import MAX_PERIOD, units_of

# Without a budget: this many DSPs, and no faster than this many input or output values a cycle.
DEFAULT_DSPS = 512
_DEFAULT_PORT_LANES = 4
# Forks and deep FIFOs are added after the search.
_USABLE_SHARE = 0.9
# Each replica repeats every kernel and ROM, so it must earn that.
_REPLICA_GAIN = 0.9
_MAX_REPLICATED_UNITS = 160
_MIN_REPLICATED_CYCLES = 16


def schedule_graph(
    graph: Graph, board: Board, dsps: int | None, cycles: int | None, choices: Choices
) -> Pipeline:
    for name, value, least in (("dsps", dsps, 0), ("cycles", cycles, 1)):
        is_whole = isinstance(value, Integral) and not isinstance(value, bool)
        if value is not None and not (is_whole and value >= least):
            raise ScheduleError(f"{name} is {value!r}: use a whole number, {least} or more")
    search = _Search(graph, board, dsps, dsps is None and cycles is None, choices)
    design = search.smallest(int(cycles)) if cycles else search.fastest()
    return design.plan.connect(design.replicas)


@dataclass(frozen=True)
class _Design:
    plan: Plan
    replicas: int
    cycles: float

    @property
    def resources(self) -> Resources:
        return self.plan.resources * self.replicas


class _Search:
    def __init__(
        self, graph: Graph, board: Board, dsps: int | None, is_default: bool, choices: Choices
    ) -> None:
        self._graph, self._board = graph, board
        self._is_default, self._pinned_replicas = is_default, choices.replicas
        asked = DEFAULT_DSPS if is_default else board.dsps if dsps is None else int(dsps)
        self._dsps: float = min(asked, board.dsps)
        self._planner = Planner(units_of(graph, board, choices.layers), board, int(self._dsps))
        slowest = self._design(MAX_PERIOD, choices.replicas or 1)
        assert slowest is not None
        self._slowest, least = slowest, slowest.resources
        if dsps is not None and least.dsps > dsps:
            given = " with this schedule" if choices != Choices() else ""
            raise ScheduleError(
                f"dsps={dsps} is too few: every layer has its own hardware, and the smallest "
                f"design{given} needs {math.ceil(least.dsps)} DSPs"
            )
        # A limit that even the smallest design breaks is lifted. The report then says so.
        if is_default and least.dsps > DEFAULT_DSPS / 2:
            self._dsps = min(least.dsps + DEFAULT_DSPS / 2, board.dsps)
        if least.dsps > board.dsps:
            self._dsps = least.dsps * 1.1 if dsps is None else dsps
        self._ram_blocks = _limit(least.ram_blocks, board.free_ram_blocks)
        self._aluts = _limit(least.aluts, board.free_aluts)

    def fastest(self) -> _Design:
        best = self._fastest_with(self._slowest.replicas, self._slowest)
        if self._is_default or self._pinned_replicas:
            return best
        for replicas in self._replica_counts()[1:]:
            goal = best.cycles * _REPLICA_GAIN
            if not self._graph.multiply_adds or goal < max(self._floor, _MIN_REPLICATED_CYCLES):
                break
            rival = self._design(math.floor(goal * replicas), replicas)
            if rival and rival.cycles <= goal and not self._shortage(rival):
                best = self._fastest_with(replicas, rival)
        return best

    def smallest(self, cycles: int) -> _Design:
        problem = self._bottleneck(cycles)
        for replicas in self._replica_counts():
            design = self._design(min(cycles * replicas, MAX_PERIOD), replicas)
            if design and not (problem := self._shortage(design) or self._traffic(design, cycles)):
                return design
        best = self.fastest()
        if best.cycles <= cycles:
            return best
        raise ScheduleError(
            f"cycles={cycles} is out of reach on {self._board.name}: {problem}. The fastest design "
            f"takes {math.ceil(best.cycles)} cycles a frame, with "
            f"{math.ceil(best.resources.dsps)} DSPs"
        )

    def _replica_counts(self) -> list[int]:
        if self._pinned_replicas:
            return [self._pinned_replicas]
        most = min(MAX_REPLICAS, _MAX_REPLICATED_UNITS // max(len(self._planner.units), 1))
        return [1, *range(2, most + 1)]

    @property
    def _floor(self) -> float:
        """Cycles per frame that no design within the limits is worth going below."""
        floor = self._slowest.plan.dram_bytes / self._board.dram_bytes_per_cycle
        if self._is_default:
            sizes = [port.shape.size for port in self._graph.inputs + self._graph.outputs]
            floor = max(floor, max(sizes) / _DEFAULT_PORT_LANES)
        return floor

    def _design(self, period: int, replicas: int) -> _Design | None:
        if (plan := self._planner.plan(period)) is None:
            return None
        traffic = plan.dram_bytes / self._board.dram_bytes_per_cycle
        return _Design(plan, replicas, max(plan.period / replicas, traffic))

    def _fastest_with(self, replicas: int, best: _Design) -> _Design:
        """Bisects on the period, from a design that is known to be within the limits."""
        low, high = max(math.ceil(self._floor * replicas), 1), best.plan.period
        while low < high * 0.995:
            period = min(math.isqrt(low * high), high - 1)
            design = self._design(period, replicas)
            if design and design.cycles <= best.cycles and not self._shortage(design):
                best, high = design, design.plan.period
            else:
                low = period + 1
        return best

    def _shortage(self, design: _Design) -> str | None:
        used = design.resources
        for name, needed, limit in (
            ("DSPs", used.dsps, self._dsps),
            ("RAM blocks", used.ram_blocks, self._ram_blocks),
            ("ALUTs of logic", used.aluts, self._aluts),
        ):
            if needed > limit:
                return f"it needs {math.ceil(needed):,} {name}, and {limit:,.0f} can be used"
        return None

    def _traffic(self, design: _Design, cycles: int) -> str | None:
        if design.cycles <= cycles:
            return None
        return f"DRAM bandwidth allows no fewer than {math.ceil(design.cycles)}"

    def _bottleneck(self, cycles: int) -> str | None:
        stuck = (unit for unit in self._planner.units if not unit.options(cycles))
        return next((f"layer {unit.name!r} cannot be made that fast" for unit in stuck), None)


def _limit(least: float, available: int) -> float:
    return max(least, available * _USABLE_SHARE) if least <= available else math.inf
