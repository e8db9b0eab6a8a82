"""The options for a node that an engine computes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import chain, islice, product, zip_longest

from onnx_fpga.errors import LimitError, ScheduleError
from onnx_fpga.expansions import engines_for
from onnx_fpga.expansions.weights import WeightReader
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.engine import Engine, Knobs
from onnx_fpga.hardware.layer import Feed, Layer, feeds_of, load_knob
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.ops import Lookup, MatMul, Recurrent
from onnx_fpga.schedule.choices import require_known
from onnx_fpga.schedule.units import MAX_PERIOD, Option, Unit

# A larger ROM would make the source too slow to build. A smaller stream is not worth its port.
MAX_ROM_VALUES = 2**21
_MIN_STREAMED_VALUES = 2**12
# Only the narrowest engines that are fast enough are costed, each with its narrowest loads.
_ENGINES_TRIED = 12
_ENGINES_TRIED_PER_FAMILY = 3
_LOADS_TRIED = 3


def signature(node: Node) -> str:
    """Nodes with one signature differ only in their weights' values, so they cost the same."""
    inputs = [
        (t.dtype, t.shape.size, t.bits, t.dtype.kind == "f" or t.span[0] < 0, t.value is None)
        for t in node.inputs
    ]
    return repr((node.op, node.windows, inputs))


class LayerUnit(Unit):
    """Networks repeat their layers, so a unit borrows the options of a `twin` if it has one."""

    def __init__(
        self, name: str, node: Node, board: Board, pins: Knobs, twin: LayerUnit | None = None
    ) -> None:
        super().__init__(name, node, [t for t in node.inputs if t.value is None], node.output)
        self._node, self._board, self._pins, self._twin = node, board, pins, twin
        self._families: dict[bool, list[list[tuple[int, Engine]]]] = {}
        self._shortlists: dict[tuple[int, bool], list[Option]] = {}
        self._feeds: dict[Engine, tuple[dict[int, Feed], list[list[int]]]] = {}
        self._options: dict[tuple[Engine, tuple[int, ...]], Option] = {}
        self._placed: dict[int | None, list[Engine]] = {}

    def options(self, period: int, streams: bool) -> Sequence[Option]:
        if self._twin:
            return self._twin.options(period, streams)
        if streams not in self._families:
            families: dict[Hashable, list[tuple[int, Engine]]] = defaultdict(list)
            for engine in self._engines(streams):
                key = type(engine), engine.node.in_dram, engine.family
                families[key].append((engine.iterations, engine))
            self._families[streams] = list(families.values())
        if (period, streams) not in self._shortlists:
            options = self._shortlists[period, streams] = []
            for family in self._families[streams]:
                tried = _ENGINES_TRIED_PER_FAMILY if family[0][1].family else _ENGINES_TRIED
                fast = (
                    self._layers(engine, period) for cycles, engine in family if cycles <= period
                )
                options += chain(*islice(filter(None, fast), tried))
        return self._shortlists[period, streams]

    def own(self, option: Option) -> Option:
        layer = option.stage
        assert isinstance(layer, Layer)
        node = replace(self._node, in_dram=layer.engine.node.in_dram)
        return self._option(replace(layer.engine, node=node), layer.loads)

    def placements(self, least_streamed: float) -> list[Node]:
        """The node with its weights on chip and, if it has that many, in DRAM."""
        node, op = self._node, self._node.op
        is_product = isinstance(op, MatMul | Recurrent)
        position = 1 if is_product else 0 if isinstance(op, Lookup) else None
        if position is None or node.inputs[position].value is None:
            return [node]
        size, streamed = node.inputs[position].shape.size, replace(node, in_dram=position)
        if size > MAX_ROM_VALUES:
            return [streamed]
        return [node, streamed] if size >= least_streamed else [node]

    def _engines(self, streams: bool) -> list[Engine]:
        """The engines that agree with the user's choices, the narrowest first."""
        least = 0 if "weights" in self._pins else _MIN_STREAMED_VALUES if streams else math.inf
        engines = []
        for node in self.placements(least):
            if node.in_dram not in self._placed:
                self._placed[node.in_dram] = [
                    e for e in engines_for(node) if e.iterations < MAX_PERIOD
                ]
            engines += self._placed[node.in_dram]
        if not engines:
            raise LimitError(
                f"{self._node.origin} needs over {MAX_PERIOD:,} cycles a frame; make it smaller"
            )
        engines.sort(key=lambda engine: (engine.width, engine.iterations))
        if not self._pins:
            return engines
        knobs: dict[tuple[Engine, tuple[int, ...]], Knobs] = {}
        # Listing every engine's loads is slow, so the other keys narrow the field first.
        others = {k: v for k, v in self._pins.items() if not str(k).startswith("load")}
        named = {e: {"engine": type(e).__name__, **Layer(e, {}).knobs} for e in engines}
        keys = {key: None for knobs in named.values() for key in (*knobs, "load", "load2")}
        require_known(others, keys, f"layer {self.name!r} of the schedule has no key")
        for engine in self._pinned(named, others):
            for loads in product(*self._loads(engine)[1]):
                knobs[engine, loads] = named[engine] | {
                    load_knob(n): v for n, v in enumerate(loads)
                }
        if not knobs:
            raise ScheduleError(f"layer {self.name!r} cannot read its inputs with {others}")
        return list(dict.fromkeys(engine for engine, _ in self._pinned(knobs, self._pins)))

    def _loads(self, engine: Engine) -> tuple[dict[int, Feed], list[list[int]]]:
        """An engine's feeds, and the legal widths for each buffer."""
        if engine not in self._feeds:
            feeds = feeds_of(engine)
            widths = [feed.gather.load_widths() for feed in (feeds or {}).values() if feed.gather]
            self._feeds[engine] = ({}, [[]]) if feeds is None else (feeds, widths)
        return self._feeds[engine]

    def _layers(self, engine: Engine, period: int) -> list[Option]:
        feeds, widths = self._loads(engine)
        sizes = [feed.tensor.shape.size for feed in feeds.values() if feed.gather]
        usable = []
        for number, (choices, size) in enumerate(zip_longest(widths, sizes)):
            pinned = self._pins.get(load_knob(number))
            fast = [n for n in choices if size // n <= period and pinned in (None, n)]
            usable.append(fast[: _LOADS_TRIED if len(widths) == 1 else _LOADS_TRIED - 1])
        return [self._option(engine, loads) for loads in product(*usable)]

    def _option(self, engine: Engine, loads: tuple[int, ...]) -> Option:
        if (engine, loads) not in self._options:
            feeds, reader = self._loads(engine)[0], None
            for feed in feeds.values():
                if feed.tensor.value is not None:
                    reader = WeightReader(feed.tensor.value, feed.walk, self._board.dram_port_bits)
            self._options[engine, loads] = Option(Layer(engine, feeds, loads), self._board, reader)
        return self._options[engine, loads]
