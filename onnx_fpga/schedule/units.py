"""The parts of a design that have parallelism to choose, and their options."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, product, zip_longest
from typing import TypeVar

from onnx_fpga.errors import LimitError, ScheduleError
from onnx_fpga.expansions import engines_for
from onnx_fpga.expansions.weights import WeightReader
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.costs import Resources
from onnx_fpga.hardware.engine import Engine, Knobs
from onnx_fpga.hardware.layer import Feed, Layer, feeds_of, load_knob
from onnx_fpga.hardware.stage import Stage
from onnx_fpga.ir.graph import Node, Port, Tensor
from onnx_fpga.ir.ops import Lookup, MatMul
from onnx_fpga.ir.stream import Stream
from onnx_fpga.schedule.choices import require_known

# A kernel counts its steps in an int.
MAX_PERIOD = 2**30
# A larger ROM would make the source too slow to build. A smaller stream is not worth its port.
MAX_ROM_VALUES = 2**21
_MIN_STREAMED_VALUES = 2**12
# Only the narrowest engines that are fast enough are costed, each with its narrowest loads.
_ENGINES_TRIED = 12
_ENGINES_TRIED_PER_FAMILY = 4
_LOADS_TRIED = 3
_Candidate = TypeVar("_Candidate")


@dataclass(frozen=True, eq=False)
class Option:
    """A stage, and the kernel that streams its weights if they are in DRAM."""

    stage: Stage
    board: Board
    weights: WeightReader | None = None

    @cached_property
    def resources(self) -> Resources:
        own = self.stage.resources(self.board)
        return own + self.weights.resources(self.board) if self.weights else own

    @cached_property
    def streams(self) -> Sequence[Stream]:
        """What the stage wants from the unit's inputs."""
        if not isinstance(stage := self.stage, Layer):
            return stage.inputs
        return [s for s, f in zip(stage.inputs, stage.feeds.values()) if f.tensor.value is None]

    @cached_property
    def dram_bytes(self) -> float:
        return sum(s.dram.bytes_per_frame for s in (self.stage, self.weights) if s and s.dram)


class Unit(ABC):
    """`inputs` are the run-time tensors, in the order of the stage's ports."""

    def __init__(
        self, name: str, role: Node | Port, inputs: Sequence[Tensor], output: Tensor | None
    ) -> None:
        self.name, self.role, self.inputs, self.output = name, role, inputs, output

    @abstractmethod
    def options(self, period: int, streams: bool) -> Sequence[Option]:
        """The options worth comparing that take at most `period` cycles a frame. `streams` allows
        weights in DRAM that could be on chip."""

    def _pinned(self, candidates: Mapping[_Candidate, Knobs], pins: Knobs) -> list[_Candidate]:
        """The candidates that agree with the user's choices."""
        known = dict.fromkeys(key for knobs in candidates.values() for key in knobs)
        require_known(pins, known, f"layer {self.name!r} of the schedule has no key")
        agreed: list[str] = []
        for key, value in pins.items():
            legal = sorted({knobs[key] for knobs in candidates.values() if key in knobs})
            if value not in legal or not isinstance(value, type(legal[0])):
                given = f" with {', '.join(agreed)}" if agreed else ""
                raise ScheduleError(
                    f"layer {self.name!r} cannot have {key}={value!r}{given}; it can have "
                    f"{', '.join(map(repr, legal)) or 'no such key then'}"
                )
            candidates = {c: knobs for c, knobs in candidates.items() if knobs.get(key) == value}
            agreed.append(f"{key}={value!r}")
        return list(candidates)


class DramUnit(Unit):
    """A reader, a writer or a spilled transpose."""

    def __init__(
        self,
        name: str,
        role: Node | Port,
        inputs: Sequence[Tensor],
        output: Tensor | None,
        stages: Iterable[Stage],
        board: Board,
        pins: Knobs,
    ) -> None:
        super().__init__(name, role, inputs, output)
        pinned = self._pinned({s: {"engine": s.kind, **s.knobs} for s in stages}, pins)
        self._options = [Option(stage, board) for stage in pinned]

    def options(self, period: int, streams: bool) -> Sequence[Option]:
        fast = [option for option in self._options if option.stage.period <= period]
        # Padding in DRAM costs bandwidth and a copy on the host, so it is a last resort.
        least = min((option.dram_bytes for option in fast), default=0)
        return [option for option in fast if math.isclose(option.dram_bytes, least)]


class LayerUnit(Unit):
    """A node that an engine computes."""

    def __init__(self, name: str, node: Node, board: Board, pins: Knobs) -> None:
        super().__init__(name, node, [t for t in node.inputs if t.value is None], node.output)
        self._node, self._board, self._pins = node, board, pins
        self._families: dict[bool, list[list[Engine]]] = {}
        self._feeds: dict[Engine, tuple[dict[int, Feed], list[list[int]]]] = {}
        self._options: dict[tuple[Engine, tuple[int, ...]], Option] = {}

    def options(self, period: int, streams: bool) -> Sequence[Option]:
        if streams not in self._families:
            families: dict[Hashable, list[Engine]] = defaultdict(list)
            for engine in self._engines(streams):
                families[type(engine), engine.node.in_dram, engine.family].append(engine)
            self._families[streams] = list(families.values())
        options = []
        for family in self._families[streams]:
            tried = _ENGINES_TRIED if family[0].family is None else _ENGINES_TRIED_PER_FAMILY
            fast = (
                self._layers(engine, period) for engine in family if engine.iterations <= period
            )
            options += [option for group in islice(filter(None, fast), tried) for option in group]
        return options

    def placements(self, least_streamed: float) -> list[Node]:
        """The node with its weights on chip and, if it has that many, in DRAM."""
        node, op = self._node, self._node.op
        is_product = isinstance(op, MatMul) and op.batch == 1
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
        every = (engine for node in self.placements(least) for engine in engines_for(node))
        engines = [engine for engine in every if engine.iterations < MAX_PERIOD]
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
        options = []
        for loads in product(*usable):
            if (engine, loads) not in self._options:
                layer = Layer(engine, feeds, loads)
                self._options[engine, loads] = Option(layer, self._board, self._reader(feeds))
            options.append(self._options[engine, loads])
        return options

    def _reader(self, feeds: Mapping[int, Feed]) -> WeightReader | None:
        for feed in feeds.values():
            if feed.tensor.value is not None:
                return WeightReader(feed.tensor.value, feed.walk, self._board.dram_port_bits)
        return None
