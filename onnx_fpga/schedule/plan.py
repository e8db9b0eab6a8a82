"""The cheapest choice of options that takes at most a given number of cycles a frame."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnx_fpga.expansions.engine import Engine
from onnx_fpga.expansions.gearbox import Gearbox
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.graph import Node, Tensor
from onnx_fpga.ir.stream import Stream
from onnx_fpga.kernel.cost import Resources
from onnx_fpga.kernel.state import SAFE_DISTANCE
from onnx_fpga.schedule.layers import Layer
from onnx_fpga.schedule.pipeline import Channel, Instance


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
    """An engine for every layer of one pipeline."""

    options: dict[Layer, Engine]
    resources: Resources

    @property
    def period(self) -> int:
        return max((option.period for option in self.options.values()), default=1)

    @property
    def dram_bytes(self) -> float:
        return sum(option.footprint[1] for option in self.options.values())

    def with_fewer_dsps(self, excess: float, most: float) -> Plan:
        """Moves whole layers' products into logic, to free `excess` DSPs but no more than `most`.
        It takes the largest layer that frees no more than is still needed or, failing that, the
        smallest that frees more."""
        freed: dict[Layer, tuple[float, Engine]] = {}
        for layer, engine in self.options.items():
            if moved := layer.in_logic(engine):
                freed[layer] = engine.footprint[0].dsps - moved.footprint[0].dsps, moved
        options, used = dict(self.options), self.resources
        while excess > 0 and (useful := [x for x in freed if 0 < freed[x][0] <= most]):
            fitting = [layer for layer in useful if freed[layer][0] <= excess]
            layer = (max if fitting else min)(fitting or useful, key=lambda x: freed[x][0])
            dsps, moved = freed.pop(layer)
            used += moved.footprint[0] + options[layer].footprint[0] * -1
            options[layer], excess, most = moved, excess - dsps, most - dsps
        return Plan(options, used)

    def connect(self) -> tuple[Instance, ...]:
        """The engines, with one channel for each tensor. Forks and gearboxes come later."""
        # An engine trails its ring's loader by a fixed margin of steps. With a tiny period, that
        # would be many frames for the ring to hold.
        min_period = min(self.period, 4 * SAFE_DISTANCE)
        channels: dict[Tensor, Channel] = {}
        instances = []
        for layer, chosen in self.options.items():
            engine, inputs = layer.own(chosen, min_period), [channels[t] for t in layer.inputs]
            outputs = tuple(map(Channel, engine.outputs))
            instance = Instance(layer.name, layer.label, engine, (), outputs, layer.role)
            if reader := engine.weight_reader:
                instances.append(
                    instance.helper("weights", reader, [], [Channel(reader.outputs[0])])
                )
                # Weights are the second operand, so they follow the first if that is a stream.
                inputs.insert(
                    isinstance(layer.role, Node) and layer.role.inputs[0].value is None,
                    *instances[-1].outputs,
                )
            instances.append(replace(instance, inputs=tuple(inputs)))
            if layer.output:
                channels[layer.output] = outputs[0]
        return tuple(instances)


class Planner:
    """Weighs each option together with the gearboxes that it would need. The choice is exact for a
    chain, and close for branches."""

    def __init__(self, layers: Sequence[Layer], target: Target) -> None:
        self.layers, self._target = layers, target
        self._readers = Counter(tensor for layer in layers for tensor in layer.inputs)
        self._gearboxes: dict[tuple[Stream, Stream], Resources] = {}

    def plan(self, period: int, prices: Prices, streams: bool) -> Plan | None:
        # For each layer and each stream that it could write: the least price up to there.
        best: dict[Layer, dict[Stream | None, tuple[float, Engine]]] = {}
        offers: dict[Tensor, list[tuple[Stream, float]]] = {}
        for layer in self.layers:
            if not (options := layer.options(period, streams)):
                return None
            best[layer] = self._cheapest(layer, options, offers, prices)
            if layer.output:
                share = self._readers[layer.output]
                offers[layer.output] = [(s, v[0] / share) for s, v in best[layer].items() if s]
        wanted: dict[Tensor | None, list[Stream]] = defaultdict(list)
        chosen, total = {}, Resources()
        for layer in reversed(self.layers):
            choices = []
            for stream, (price, option) in best[layer].items():
                gearboxes = (self._gearbox(stream, to) for to in wanted[layer.output] if stream)
                extra = sum(gearboxes, Resources())
                choices.append((price + prices.of(extra), option, extra))
            _, chosen[layer], extra = min(choices, key=lambda choice: choice[0])
            total += chosen[layer].footprint[0] + extra
            for tensor, stream in zip(layer.inputs, chosen[layer].tensor_inputs):
                wanted[tensor].append(stream)
        return Plan(dict(reversed(chosen.items())), total)

    def _gearbox(self, source: Stream, result: Stream) -> Resources:
        if (cost := self._gearboxes.get((source, result))) is None:
            cost = (
                Gearbox(self._target, source, result).resources()
                if source != result
                else Resources()
            )
            self._gearboxes[source, result] = cost
        return cost

    def _cheapest(
        self,
        layer: Layer,
        options: Sequence[Engine],
        offers: dict[Tensor, list[tuple[Stream, float]]],
        prices: Prices,
    ) -> dict[Stream | None, tuple[float, Engine]]:
        supply: dict[tuple[Tensor, Stream], float] = {}
        best: dict[Stream | None, tuple[float, Engine]] = {}
        for option in options:
            price = prices.of(*option.footprint)
            for need in zip(layer.inputs, option.tensor_inputs):
                if need not in supply:
                    supply[need] = min(
                        cost + prices.of(self._gearbox(offer, need[1]))
                        for offer, cost in offers[need[0]]
                    )
                price += supply[need]
            output = next(iter(option.outputs), None)
            if output not in best or price < best[output][0]:
                best[output] = price, option
        return best
