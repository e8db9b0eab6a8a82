"""The cheapest choice of options that takes at most a given number of cycles a frame."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from onnx_fpga.expansions.engine import SHALLOW, Engine
from onnx_fpga.expansions.fork import Fork
from onnx_fpga.expansions.gearbox import Gearbox
from onnx_fpga.hardware.blocks.feeds import word_type
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.graph import Tensor
from onnx_fpga.ir.stream import Stream
from onnx_fpga.ir.types import Array
from onnx_fpga.kernel.cost import Resources
from onnx_fpga.kernel.state import SAFE_DISTANCE
from onnx_fpga.schedule.layers import Layer
from onnx_fpga.schedule.pipeline import Channel, Instance
from onnx_fpga.schedule.solver import Edge, Knapsack


class Amounts(NamedTuple):
    """What one pipeline uses, may use, or pays for each. `in_logic` are the DSPs that it saves by
    moving products into logic."""

    dsps: float = math.inf
    ram_blocks: float = math.inf
    aluts: float = math.inf
    dram_bytes: float = math.inf
    in_logic: float = math.inf


@dataclass(frozen=True, eq=False)
class Plan:
    """An engine for every layer of one pipeline."""

    options: dict[Layer, Engine]
    used: Amounts

    @property
    def period(self) -> int:
        return max((option.period for option in self.options.values()), default=1)

    def connect(self) -> tuple[Instance, ...]:
        """The engines, with one channel for each tensor. Forks and gearboxes come later."""
        # An engine trails its ring's loader by a fixed margin of steps. With a tiny period, that
        # would be many frames for the ring to hold.
        min_period = min(self.period, 4 * SAFE_DISTANCE)
        channels: dict[Tensor, Channel] = {}
        instances = []
        for layer, chosen in self.options.items():
            engine, tensors = layer.own(chosen, min_period), iter(layer.inputs)
            outputs = tuple(map(Channel, engine.outputs))
            instance = Instance(
                layer.name, layer.label, engine, (), outputs, layer.role, choice=engine.choice
            )
            inputs: list[Channel] = []
            for port in range(len(engine.inputs)):
                suppliers = engine.suppliers.get(port, ())
                is_constant = suppliers and not suppliers[0].inputs
                arriving = [] if is_constant else [channels[next(tensors)]]
                for supplier in suppliers:
                    job = "weights" if is_constant else supplier.kind.lower()
                    sent = [Channel(supplier.outputs[0])]
                    instances.append(instance.helper(job, supplier, arriving, sent))
                    arriving = sent
                inputs += arriving
            instances.append(replace(instance, inputs=tuple(inputs)))
            if layer.output:
                channels[layer.output] = outputs[0]
        return tuple(instances)


@dataclass(frozen=True, eq=False)
class Menu:
    """Every layer's options for one frame time. With `streams`, more may lie in DRAM."""

    options: dict[Layer, list[Engine]]
    knapsack: Knapsack
    streams: bool

    def plan(
        self, prices: Amounts, limits: Amounts, is_final: bool = True, slack: float = 0
    ) -> Plan | None:
        """A large problem is first relaxed, with this share of the RAM, logic and DRAM to spare."""
        if not self.options:
            return Plan({}, Amounts(0, 0, 0, 0, 0))
        shares = np.array(Amounts(1, 1 - slack, 1 - slack, 1 - slack, 1))
        picks = self.knapsack.cheapest(np.array(prices), np.array(limits, float), is_final, shares)
        if picks is None:
            return None
        chosen = {layer: own[pick] for (layer, own), pick in zip(self.options.items(), picks)}
        return Plan(chosen, Amounts(*self.knapsack.total(picks).tolist()))

    def needs(self, limits: Amounts) -> Amounts:
        """For limits that no plan keeps: the least of each resource that will do while the others
        keep theirs. If no one limit is to blame, then the least that will do at all."""
        bounds = np.array(limits, float)
        needs = np.nan_to_num([self.knapsack.least(n, bounds) for n in range(len(limits))])
        if not (needs > bounds).any():
            needs = np.sum([usage.min(axis=0) for usage in self.knapsack.usage], axis=0)
        return Amounts(*needs)

    def usual(self, prices: Amounts) -> Amounts:
        """What is used if each layer takes its own cheapest option."""
        rows = (usage[(usage @ np.array(prices)).argmin()] for usage in self.knapsack.usage)
        return Amounts(*sum(rows, np.zeros(len(prices))))


class Planner:
    """Weighs each option together with the forks and gearboxes that it would need."""

    def __init__(self, layers: Sequence[Layer], target: Target) -> None:
        self.layers, self._target = layers, target
        self._readers = Counter(tensor for layer in layers for tensor in layer.inputs)
        self._writers = {layer.output: number for number, layer in enumerate(layers)}
        self._gearboxes: dict[tuple[Stream, Stream, bool], tuple[float, ...]] = {}
        self._forks: dict[tuple[Stream, int, bool], Resources] = {}
        self._menus: dict[tuple[int, bool, bool], Menu | None] = {}

    def least_dsps(self, period: int, most: float = math.inf) -> float:
        """Forks and gearboxes take none, so the layers' least add up. It stops past `most`."""
        bounds = [layer.dsp_bound(period) for layer in self.layers]
        total = sum(bounds, 0.0)
        for layer, bound in zip(self.layers, bounds):
            if total > most or total == math.inf:
                break
            total += layer.least_dsps(period) - bound
        return total

    def menu(self, period: int, is_wide: bool = False, streams: bool = False) -> Menu | None:
        """Of the options with the fewest DSPs or, if it `is_wide`, of more. None if a layer has
        none that is fast enough. A wide one counts on small engines to be guests, as they are if
        logic is short."""
        if (key := (period, is_wide, streams)) not in self._menus:
            self._menus[key] = self._menu(*key)
        return self._menus[key]

    def _menu(self, period: int, is_wide: bool, streams: bool) -> Menu | None:
        options, usage = {}, []
        for layer in self.layers:
            if not (own := (layer.more_options if is_wide else layer.options)(period, streams)):
                return None
            saved = dict.fromkeys(own, 0.0)
            for option in own:
                moved = layer.in_logic(option)
                if moved and (dsps := option.footprint[0].dsps - moved.footprint[0].dsps) > 0:
                    saved[moved] = dsps
            options[layer] = list(saved)
            usage.append(
                np.array([(*self._usage(layer, x, is_wide), dsps) for x, dsps in saved.items()])
            )
        every = list(options.values())
        edges = [
            self._edge(self._writers[tensor], number, port, every, is_wide)
            for number, layer in enumerate(self.layers)
            for port, tensor in enumerate(layer.inputs)
        ]
        return Menu(options, Knapsack(usage, edges), streams)

    def _usage(self, layer: Layer, option: Engine, hosts: bool) -> tuple[float, ...]:
        used, dram_bytes = option.footprint
        for engine in (option, *chain(*option.suppliers.values())):
            used += self._saving(engine, hosts)
        if layer.output and (copies := self._readers[layer.output]) > 1:
            if (key := (_any_size(option.outputs[0]), copies, hosts)) not in self._forks:
                fork = Fork(self._target, option.outputs[0], copies)
                self._forks[key] = fork.resources([SHALLOW] * copies) + self._saving(fork, hosts)
            used += self._forks[key]
        return (*used, dram_bytes)

    def _saving(self, engine: Engine, hosts: bool) -> Resources:
        """As a guest, it needs neither a kernel nor the FIFO to its host."""
        target = self._target
        if hosts and target.guest_saving:
            for stream in filter(engine.is_paced_by, (*engine.inputs, *engine.outputs)):
                fifo = target.channel_cost(word_type(stream), SHALLOW)
                return (fifo + Resources(aluts=target.guest_saving)) * -1
        return Resources()

    def _edge(
        self, source: int, reader: int, port: int, options: list[list[Engine]], hosts: bool
    ) -> Edge:
        written, writes = _numbered([option.outputs[0] for option in options[source]])
        read, reads = _numbered([option.tensor_inputs[port] for option in options[reader]])
        usage = np.array([[self._gearbox(start, end, hosts) for end in reads] for start in writes])
        return Edge(source, reader, written, read, usage)

    def _gearbox(self, source: Stream, result: Stream, hosts: bool) -> tuple[float, ...]:
        if (cost := self._gearboxes.get((source, result, hosts))) is None:
            size, used = math.lcm(source.row, result.row), Resources()
            if source != result:
                gearbox = Gearbox(self._target, *(replace(x, size=size) for x in (source, result)))
                used = gearbox.resources() + self._saving(gearbox, hosts)
            cost = self._gearboxes[source, result, hosts] = *used, 0, 0
        return cost


def _any_size(stream: Stream) -> Stream:
    """What a fork or a gearbox costs does not depend on the size of a frame."""
    return replace(stream, size=0)


def _numbered(streams: Sequence[Stream]) -> tuple[Array, list[Stream]]:
    """Each stream's place among the distinct ones, and those."""
    places: dict[Stream, int] = {}
    numbers = np.array([places.setdefault(stream, len(places)) for stream in streams])
    return numbers, [*map(_any_size, places)]
