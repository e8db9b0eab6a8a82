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
from onnx_fpga.ir.graph import Tensor
from onnx_fpga.ir.stream import Stream
from onnx_fpga.schedule.units import Option, Unit


@dataclass(frozen=True)
class Prices:
    dsp: float
    ram_block: float
    alut: float
    dram_byte: float

    def of(self, used: Resources, dram_bytes: float = 0) -> float:
        on_chip = used.dsps * self.dsp + used.ram_blocks * self.ram_block + used.aluts * self.alut
        return on_chip + dram_bytes * self.dram_byte


@dataclass(frozen=True, eq=False)
class Plan:
    """An option for every unit of one pipeline."""

    options: dict[Unit, Option]
    resources: Resources

    @property
    def period(self) -> int:
        return max((option.stage.period for option in self.options.values()), default=1)

    @property
    def dram_bytes(self) -> float:
        return sum(option.dram_bytes for option in self.options.values())

    def connect(self, replicas: int) -> Pipeline:
        """The kernels, with one channel for each tensor. Forks and gearboxes come later."""
        # A buffer trails its loader by a few steps. For a tiny tensor those would be whole frames.
        min_period = min(self.period, 4 * SAFE_DISTANCE)
        channels: dict[Tensor, Channel] = {}
        kernels = []
        for unit, chosen in self.options.items():
            option = unit.own(chosen)
            stage, inputs = option.stage, [channels[tensor] for tensor in unit.inputs]
            if isinstance(stage, Layer):
                stage = replace(stage, min_period=min_period)
                if reader := option.weights:
                    weights = Channel(reader.outputs[0])
                    kernels.append(Kernel(f"{unit.name}/weights", reader, (), (weights,)))
                    inputs.insert(list(stage.feeds).index(1), weights)
            outputs = tuple(map(Channel, stage.outputs))
            kernels.append(Kernel(unit.name, stage, tuple(inputs), outputs, unit.role))
            if unit.output:
                channels[unit.output] = outputs[0]
        return Pipeline(tuple(kernels), replicas)


class Planner:
    """Weighs each option together with the gearboxes that it would need. The choice is exact for a
    chain, and close for branches."""

    def __init__(self, units: Sequence[Unit], board: Board) -> None:
        self.units, self._board = units, board
        self._readers = Counter(tensor for unit in units for tensor in unit.inputs)
        self._gearboxes: dict[tuple[Stream, Stream], Resources] = {}

    def plan(self, period: int, prices: Prices, streams: bool) -> Plan | None:
        # For each unit and each stream that it could write: the least price up to there.
        best: dict[Unit, dict[Stream | None, tuple[float, Option]]] = {}
        offers: dict[Tensor, list[tuple[Stream, float]]] = {}
        for unit in self.units:
            if not (options := unit.options(period, streams)):
                return None
            best[unit] = self._cheapest(unit, options, offers, prices)
            if unit.output:
                share = self._readers[unit.output]
                offers[unit.output] = [(s, v[0] / share) for s, v in best[unit].items() if s]
        wanted: dict[Tensor | None, list[Stream]] = defaultdict(list)
        chosen, total = {}, Resources()
        for unit in reversed(self.units):
            choices = []
            for stream, (price, option) in best[unit].items():
                gearboxes = (self._gearbox(stream, to) for to in wanted[unit.output] if stream)
                extra = sum(gearboxes, Resources())
                choices.append((price + prices.of(extra), option, extra))
            _, chosen[unit], extra = min(choices, key=lambda choice: choice[0])
            total += chosen[unit].resources + extra
            for tensor, stream in zip(unit.inputs, chosen[unit].streams):
                wanted[tensor].append(stream)
        return Plan(dict(reversed(chosen.items())), total)

    def _gearbox(self, source: Stream, target: Stream) -> Resources:
        if (cost := self._gearboxes.get((source, target))) is None:
            cost = (
                Gearbox(source, target).resources(self._board) if source != target else Resources()
            )
            self._gearboxes[source, target] = cost
        return cost

    def _cheapest(
        self,
        unit: Unit,
        options: Sequence[Option],
        offers: dict[Tensor, list[tuple[Stream, float]]],
        prices: Prices,
    ) -> dict[Stream | None, tuple[float, Option]]:
        supply: dict[tuple[Tensor, Stream], float] = {}
        best: dict[Stream | None, tuple[float, Option]] = {}
        for option in options:
            price = prices.of(option.resources, option.dram_bytes)
            for need in zip(unit.inputs, option.streams):
                if need not in supply:
                    supply[need] = min(
                        cost + prices.of(self._gearbox(offer, need[1]))
                        for offer, cost in offers[need[0]]
                    )
                price += supply[need]
            output = next(iter(option.stage.outputs), None)
            if output not in best or price < best[output][0]:
                best[output] = price, option
        return best
