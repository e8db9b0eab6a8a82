"""The cheapest choice of options that takes at most a given number of cycles a frame."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnx_fpga.expansions.gearbox import Gearbox
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.costs import SAFE_DISTANCE, Resources
from onnx_fpga.hardware.layer import Layer
from onnx_fpga.hardware.pipeline import Channel, Kernel, Pipeline
from onnx_fpga.hardware.stage import Stage
from onnx_fpga.ir.graph import Tensor
from onnx_fpga.ir.stream import Stream
from onnx_fpga.schedule.units import Option, Unit, resources_of


@dataclass(frozen=True, eq=False)
class Plan:
    """A stage for every unit of one pipeline."""

    stages: dict[Unit, Stage]
    resources: Resources

    @property
    def period(self) -> int:
        return max((stage.period for stage in self.stages.values()), default=1)

    @property
    def dram_bytes(self) -> float:
        return sum(stage.dram.bytes_per_frame for stage in self.stages.values() if stage.dram)

    def connect(self, replicas: int) -> Pipeline:
        """The kernels, with one channel for each tensor. Forks and gearboxes come later."""
        # A buffer trails its loader by a few steps. For a tiny tensor those would be whole frames.
        min_period = min(self.period, 4 * SAFE_DISTANCE)
        channels: dict[Tensor, Channel] = {}
        kernels = []
        for unit, stage in self.stages.items():
            if isinstance(stage, Layer):
                stage = replace(stage, min_period=min_period)
            outputs = tuple(map(Channel, stage.outputs))
            inputs = tuple(channels[tensor] for tensor in unit.inputs)
            kernels.append(Kernel(unit.name, stage, inputs, outputs, unit.role))
            if unit.output:
                channels[unit.output] = outputs[0]
        return Pipeline(tuple(kernels), replicas)


class Planner:
    """Prices hardware by its share of the budget, and weighs each option with the gearboxes that
    it would need. The choice is exact for a chain, and close for branches."""

    def __init__(self, units: Sequence[Unit], board: Board, dsps: int) -> None:
        self.units = units
        self._board, self._dsps = board, max(dsps, 1)
        self._readers = Counter(tensor for unit in units for tensor in unit.inputs)
        self._gearboxes: dict[tuple[Stream, Stream], tuple[float, Resources]] = {}
        self._plans: dict[int, Plan | None] = {}

    def plan(self, period: int) -> Plan | None:
        if period not in self._plans:
            self._plans[period] = self._search(period)
        return self._plans[period]

    def _price(self, resources: Resources) -> float:
        return (
            resources.dsps / self._dsps
            + resources.ram_blocks / self._board.free_ram_blocks
            + resources.aluts / self._board.free_aluts
        )

    def _gearbox(self, source: Stream, target: Stream) -> tuple[float, Resources]:
        if (known := self._gearboxes.get((source, target))) is None:
            is_needed = source != target
            cost = resources_of(Gearbox(source, target), self._board) if is_needed else Resources()
            known = self._gearboxes[source, target] = self._price(cost), cost
        return known

    def _search(self, period: int) -> Plan | None:
        # For each unit and each stream that it could write: the least price up to there.
        best: dict[Unit, dict[Stream | None, tuple[float, Option]]] = {}
        offers: dict[Tensor, list[tuple[Stream, float]]] = {}
        for unit in self.units:
            if not (options := unit.options(period)):
                return None
            best[unit] = self._cheapest(unit, options, offers)
            if unit.output:
                share = self._readers[unit.output]
                offers[unit.output] = [(s, v[0] / share) for s, v in best[unit].items() if s]
        wanted: dict[Tensor | None, list[Stream]] = defaultdict(list)
        stages, total = {}, Resources()
        for unit in reversed(self.units):
            choices = []
            for stream, (price, option) in best[unit].items():
                gearboxes = [self._gearbox(stream, to) for to in wanted[unit.output] if stream]
                choices.append((price + sum(g[0] for g in gearboxes), option, gearboxes))
            _, option, gearboxes = min(choices, key=lambda choice: choice[0])
            stages[unit] = option.stage
            total = sum((cost for _, cost in gearboxes), total + option.resources)
            for tensor, stream in zip(unit.inputs, option.stage.inputs):
                wanted[tensor].append(stream)
        return Plan(dict(reversed(stages.items())), total)

    def _cheapest(
        self,
        unit: Unit,
        options: Sequence[Option],
        offers: dict[Tensor, list[tuple[Stream, float]]],
    ) -> dict[Stream | None, tuple[float, Option]]:
        supply: dict[tuple[Tensor, Stream], float] = {}
        best: dict[Stream | None, tuple[float, Option]] = {}
        for option in options:
            price = self._price(option.resources)
            for tensor, stream in zip(unit.inputs, option.stage.inputs):
                if (tensor, stream) not in supply:
                    supply[tensor, stream] = min(
                        cost + self._gearbox(offer, stream)[0] for offer, cost in offers[tensor]
                    )
                price += supply[tensor, stream]
            output = next(iter(option.stage.outputs), None)
            if output not in best or price < best[output][0]:
                best[output] = price, option
        return best
