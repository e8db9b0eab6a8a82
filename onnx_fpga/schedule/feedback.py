"""Shows loops and cycles to the search as plain layers.

The search gives every layer the same frame time. A layer in a loop must fit all of its rounds into
that time, and the layers on a cycle work one after another, so they share it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import networkx as nx

from onnx_fpga.expansions.engine import Engine
from onnx_fpga.expansions.feedback import LinkEnd
from onnx_fpga.expansions.repeated import Repeated, repeated
from onnx_fpga.hardware.blocks.feeds import stream_of, word_type
from onnx_fpga.hardware.blocks.space import tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.feedback import Stack, Unstack
from onnx_fpga.ir.graph import Graph, Node, Port, Tensor
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.schedule.layers import MAX_PERIOD, Layer, Naming

# A guess at the cycles that a word takes through one kernel. The timetable has the real ones.
_LATENCY = 16
# Layers are not made faster than this share of their latencies, since little would be gained.
_LEAST_WORK = 0.25
# Layers that share DRAM overlap only in part, so each may be this much faster than it feeds all.
_FED = 1 / 2
# Layers are of one leg while none trails the first by more than this share of its time.
_MOST_WAIT = 1 / 4
_ALUTS_PER_BIT = 2
_WIDER = 32
_HALVINGS = 16


class LinkLayer(Layer):
    """One end of a link, which takes any lanes."""

    def __init__(self, naming: Naming, port: Port, target: Target, is_source: bool) -> None:
        tensor = port.tensor
        super().__init__(naming, port, [tensor] * (not is_source), tensor if is_source else None)
        streams = (stream_of(tensor, lanes) for (lanes,) in tiles([tensor.shape.size]))
        self._ends = [LinkEnd(target, stream, is_source) for stream in streams]

    def options(self, period: int, streams: bool) -> Sequence[Engine]:
        return [end for end in self._ends if end.period <= period]


class _Share(NamedTuple):
    """`part` gives a layer's part of the time that its cycle's `latency` leaves. DRAM cannot feed
    it in fewer cycles than `fed`."""

    part: Callable[[int], float] = lambda _: 1
    latency: int = 0
    fed: float = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class _Offer(Repeated):
    """An option whose `period` is the frame time that it leads to."""

    frame_time: int

    @property
    def period(self) -> int:
        return self.frame_time


class _SharingLayer(Layer):
    def __init__(self, layer: Layer, rounds: int, share: _Share | None) -> None:
        super().__init__(Naming(layer.name, layer.label), layer.role, layer.inputs, layer.output)
        self._layer, self._rounds, self._is_cyclic = layer, rounds, share is not None
        self._share = share or _Share()
        self._offers: dict[tuple[Engine, int], _Offer] = {}

    def options(self, period: int, streams: bool) -> Sequence[Engine]:
        return self._shared(self._layer.options, period, streams)

    def more_options(self, period: int, streams: bool) -> Sequence[Engine]:
        return self._shared(self._layer.more_options, period, streams)

    def _shared(
        self, own: Callable[[int, bool], Sequence[Engine]], period: int, streams: bool
    ) -> Sequence[Engine]:
        (part_of, latency, fed), rounds = self._share, self._rounds
        least = math.ceil(latency * (1 + _LEAST_WORK))
        if period < least:
            return []
        part = part_of(period - latency)
        most, allowed = period // rounds, int(max((period - latency) * part, fed) / rounds)

        def suits(options: Sequence[Engine]) -> bool:
            return any(option.period * rounds >= fed for option in options)

        # A layer that cannot keep to its share must not hold the others back.
        while not suits(options := own(min(allowed, most) or 1, streams)) and allowed < most:
            allowed += allowed // 4 + 1
        if fed and options:
            # The fewest lanes seldom fill their beats, and DRAM would then be slower than they are.
            slowest = min(x.period for x in self._layer.options(MAX_PERIOD, False))
            doublings = (ceil_div(slowest, min(allowed, most) or 1) - 1).bit_length()
            options = [*dict.fromkeys([*options, *own(ceil_div(slowest, 1 << doublings), streams)])]
        times = (math.ceil(option.period * rounds / part) + latency for option in options)
        return [self._offer(x, min(max(time, least), period)) for x, time in zip(options, times)]

    def _offer(self, option: Engine, time: int) -> _Offer:
        if (option, time) not in self._offers:
            offer = _Offer(option.target, option, self._rounds, frame_time=time)
            self._offers[option, time] = offer
        return self._offers[option, time]

    def own(self, option: Engine, min_period: int) -> Engine:
        assert isinstance(option, _Offer)
        min_period = 1 if self._is_cyclic else max(min_period // self._rounds, 1)
        return repeated(self._layer.own(option.engine, min_period), self._rounds)

    def in_logic(self, option: Engine) -> Engine | None:
        assert isinstance(option, _Offer)
        moved = self._layer.in_logic(option.engine)
        return moved and self._offer(moved, option.frame_time)


def with_feedback(graph: Graph, layers: Sequence[Layer]) -> list[Layer]:
    """The layers as the search must see them. They are joined across the ends of loops."""
    sources: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if isinstance(node.op, Stack | Unstack):
            sources[node.output] = sources.get(node.inputs[0], node.inputs[0])
    for layer in layers:
        layer.inputs = [sources.get(tensor, tensor) for tensor in layer.inputs]
    rounds = {x: graph.rounds[x.role.output] if isinstance(x.role, Node) else 1 for x in layers}
    # Where a loop has state, as in a language model, the next input often waits for the result.
    is_serial = bool(graph.state) and max(rounds.values(), default=1) > 1
    shares = _shares(layers, rounds, is_serial) if graph.links else {}
    return [
        _SharingLayer(x, rounds[x], shares.get(x)) if rounds[x] > 1 or x in shares else x
        for x in layers
    ]


def _shares(
    layers: Sequence[Layer], rounds: Mapping[Layer, int], is_serial: bool
) -> dict[Layer, _Share]:
    """The legs of a cycle take turns. With `is_serial`, all legs do."""
    makers = {layer.output: layer for layer in layers}
    forwards = nx.DiGraph((makers[tensor], layer) for layer in layers for tensor in layer.inputs)
    ends = [(x, x.role.link) for x in layers if isinstance(x.role, Port) and x.role.link]
    sources = {link: layer for layer, link in ends if layer.output}
    closed = nx.DiGraph([*forwards.edges, *((x, sources[link]) for x, link in ends if x.inputs)])
    shares: dict[Layer, _Share] = {}
    for cycle in [set(layers)] if is_serial else nx.strongly_connected_components(closed):
        if len(cycle) > 1:
            own = {x: rounds[x] for x in layers if x in cycle and not isinstance(x, LinkLayer)}
            shares |= _shares_of_cycle(forwards, own)
    return shares


def _shares_of_cycle(flow: nx.DiGraph, rounds: Mapping[Layer, int]) -> dict[Layer, _Share]:
    typical = {x: _typical(x) for x in rounds}
    depths, legs = _legs(flow, typical, rounds)
    order = nx.DiGraph((legs[x], legs[y]) for x, y in flow.subgraph(rounds).edges)
    order.add_nodes_from(legs.values())
    order.remove_edges_from([*nx.selfloop_edges(order)])
    work = dict.fromkeys(sorted(order, key=depths.__getitem__), 0.0)
    feeding = {x: _feeding_time(x) * n for x, n in rounds.items()}
    # Legs at one depth work at the same time, and so share DRAM.
    fed: dict[int, float] = defaultdict(float)
    for x, engine in typical.items():
        work[legs[x]] += engine.period * _price(engine) * rounds[x]
        fed[depths[x]] += feeding[x]
    floors = {legs[x]: fed[depths[x]] for x in rounds if feeding[x]}
    parts = cache(partial(_parts, order, work, floors))
    latency = max(_longest_paths(flow, {x: _LATENCY * n for x, n in rounds.items()}).values())

    def share(x: Layer) -> _Share:
        least = _FED * fed[depths[x]] * bool(feeding[x])
        return _Share(lambda time: parts(time)[legs[x]], int(latency), least)

    return {x: share(x) for x in rounds}


def _parts(
    order: nx.DiGraph, work: Mapping[Layer, float], floors: Mapping[Layer, float], time: int
) -> dict[Layer, float]:
    """A time in proportion to the root of each leg's work gives the least total for the DSPs.
    Legs that DRAM holds to their `floors` leave less for the others."""

    def times(scale: float) -> dict[Layer, float]:
        return {x: max(math.sqrt(own) * scale, floors.get(x, 0)) for x, own in work.items()}

    low, high = 0.0, time / math.sqrt(max(work.values()))
    for _ in range(_HALVINGS if floors else 0):
        middle = (low + high) / 2
        is_short = max(_longest_paths(order, times(middle)).values()) <= time
        low, high = (middle, high) if is_short else (low, middle)
    paths = _longest_paths(order, own := times(high))
    return {x: own[x] / paths[x] for x in own}


def _legs(
    flow: nx.DiGraph, engines: Mapping[Layer, Engine], rounds: Mapping[Layer, int]
) -> tuple[dict[Layer, int], dict[Layer, Layer]]:
    """A leg is layers that stream into each other, and so work at the same time. A layer that
    must wait for much of another's work starts a new one. Gives the number of legs before each
    layer, and the layer that stands for its leg."""
    # The share of its leg's time by which a layer's results trail the leg's start.
    trailing: dict[Layer, float] = {}
    depths: dict[Layer, int] = {}
    together = nx.utils.UnionFind(engines)
    for x, engine in engines.items():
        early = min((engine.read_pattern(n).earliest for n in range(len(engine.inputs))), default=0)
        before = [y for y in flow.predecessors(x) if y in depths] if x in flow else []
        waits = {y: trailing[y] - early / engine.period for y in before}
        starts = (
            (depths[y] + 1, 0) if wait > _MOST_WAIT or rounds[y] != rounds[x] else (depths[y], wait)
            for y, wait in waits.items()
        )
        depths[x], wait = max(starts, default=(0, 0))
        trailing[x] = wait + engine.write_pattern(0).latest / engine.period
        together.union(x, *(y for y in before if depths[y] == depths[x]))
    return depths, {x: together[x] for x in engines}


def _narrow_and_wide(layer: Layer) -> tuple[Sequence[Engine], Sequence[Engine]]:
    narrow = layer.options(MAX_PERIOD, False)
    return narrow, layer.options(max(min(x.period for x in narrow) // _WIDER, 1), False) or narrow


def _typical(layer: Layer) -> Engine:
    """The option with the least work, in DSP-cycles. Part of a kernel does not grow with its lanes,
    so a wide one shows that best."""
    return min(chain(*_narrow_and_wide(layer)), key=lambda x: x.period * _price(x))


def _feeding_time(layer: Layer) -> float:
    """The cycles that DRAM takes for a layer, unless a wider engine reuses what it loads."""
    kinds = _narrow_and_wide(layer)
    narrow, wide = (min(x.footprint[1] for x in options) for options in kinds)
    return min(narrow, wide) * (wide > narrow / 2) / kinds[0][0].target.dram_bytes_per_cycle


def _price(engine: Engine) -> float:
    """In DSPs, with logic at its worth on this board. A wide word takes gearboxes and FIFOs."""
    used, room = engine.footprint[0], engine.target.room
    bits = max(word_type(stream).bits for stream in (*engine.tensor_inputs, *engine.outputs))
    return used.dsps + (used.aluts + _ALUTS_PER_BIT * bits) * max(room.dsps, 1) / room.aluts


def _longest_paths(flow: nx.DiGraph, weights: Mapping[Layer, float]) -> dict[Layer, float]:
    """The heaviest path through each of some layers, which are in topological order."""
    before: dict[Layer, float] = {}
    after: dict[Layer, float] = {}
    for x in weights:
        before[x] = weights[x] + max((before.get(y, 0) for y in flow.predecessors(x)), default=0)
    for x in reversed([*weights]):
        after[x] = weights[x] + max((after.get(y, 0) for y in flow.successors(x)), default=0)
    return {x: before[x] + after[x] - weights[x] for x in weights}
