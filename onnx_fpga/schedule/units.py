"""The parts of a design that have parallelism to choose, and their options."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import TypeVar

from onnx_fpga.errors import LimitError, ScheduleError
from onnx_fpga.expansions import engines_for
from onnx_fpga.expansions.dram import Reader, Writer
from onnx_fpga.hardware import costs
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.costs import Resources
from onnx_fpga.hardware.engine import Engine, Knobs
from onnx_fpga.hardware.layer import Feed, Layer, feeds_of, load_knob
from onnx_fpga.hardware.stage import Stage
from onnx_fpga.hardware.syntax import Word
from onnx_fpga.ir.graph import Graph, Node, Port, Tensor
from onnx_fpga.ir.ops import MatMul, Recurrent
from onnx_fpga.schedule.choices import require_known

# A kernel counts its steps in an int.
MAX_PERIOD = 2**30
# Only the narrowest engines that are fast enough are costed, each with its narrowest loads.
_ENGINES_TRIED = 12
_LOADS_TRIED = 3
_Candidate = TypeVar("_Candidate")


@dataclass(frozen=True, eq=False)
class Option:
    stage: Stage
    resources: Resources


def resources_of(stage: Stage, board: Board) -> Resources:
    """A stage with shallow channels after it."""
    channels = (costs.channel_cost(Word(s.dtype, s.lanes).bits, 2, board) for s in stage.outputs)
    return sum(channels, stage.build("", board).resources)


class Unit(ABC):
    """`inputs` are the run-time tensors, in the order of the stage's ports."""

    def __init__(
        self, name: str, role: Node | Port, inputs: Sequence[Tensor], output: Tensor | None
    ) -> None:
        self.name, self.role, self.inputs, self.output = name, role, inputs, output

    @abstractmethod
    def options(self, period: int) -> Sequence[Option]:
        """The options worth comparing that take at most `period` cycles a frame."""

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


class _PortUnit(Unit):
    def __init__(self, name: str, port: Port, reads: bool, board: Board, pins: Knobs) -> None:
        super().__init__(name, port, [] if reads else [port.tensor], port.tensor if reads else None)
        stages = (Reader if reads else Writer).candidates(port.tensor, board)
        self._stages = self._pinned({s: {"engine": s.kind, **s.knobs} for s in stages}, pins)
        self._options = {stage: Option(stage, resources_of(stage, board)) for stage in self._stages}

    def options(self, period: int) -> Sequence[Option]:
        fast = [stage for stage in self._stages if stage.period <= period]
        # Padding in DRAM costs bandwidth and a copy on the host, so it is a last resort.
        packed = [stage for stage in fast if stage.dram.payload == stage.dram.beat.lanes]
        return [self._options[stage] for stage in packed or fast]


class _NodeUnit(Unit):
    def __init__(self, name: str, node: Node, board: Board, pins: Knobs) -> None:
        super().__init__(name, node, [t for t in node.inputs if t.value is None], node.output)
        self._board = board
        self._engines = [engine for engine in engines_for(node) if engine.iterations < MAX_PERIOD]
        if not self._engines:
            raise LimitError(f"{node.origin} needs over {MAX_PERIOD:,} cycles a frame; shrink it")
        self._engines.sort(key=lambda engine: (engine.width, engine.iterations))
        self._feeds: dict[Engine, tuple[dict[int, Feed], list[list[int]]]] = {}
        self._options: dict[tuple[Engine, tuple[int, ...]], Option] = {}
        self._pins = pins
        if pins:
            self._pin(pins)

    def _pin(self, pins: Knobs) -> None:
        loads = {key: value for key, value in pins.items() if str(key).startswith("load")}
        others = {key: value for key, value in pins.items() if key not in loads}
        knobs = {e: {"engine": type(e).__name__, **e.knobs} for e in self._engines}
        self._engines = self._pinned(knobs, others)
        for key, value in loads.items():
            widths: dict[tuple[Engine, int], Knobs] = {
                (engine, lanes): {key: lanes}
                for engine in self._engines
                for number, choices in enumerate(self._loads(engine)[1])
                if load_knob(number) == key
                for lanes in choices
            }
            self._engines = [engine for engine, _ in self._pinned(widths, {key: value})]

    def _loads(self, engine: Engine) -> tuple[dict[int, Feed], list[list[int]]]:
        if engine not in self._feeds:
            feeds = feeds_of(engine)
            self._feeds[engine] = (
                feeds,
                [f.gather.load_widths() for f in feeds.values() if f.gather],
            )
        return self._feeds[engine]

    def _layers(self, engine: Engine, period: int) -> list[Option]:
        feeds, widths = self._loads(engine)
        sizes = [feed.tensor.shape.size for feed in feeds.values() if feed.gather]
        usable = []
        for number, (choices, size) in enumerate(zip(widths, sizes)):
            pinned = self._pins.get(load_knob(number))
            fast = [n for n in choices if size // n <= period and pinned in (None, n)]
            usable.append(fast[:_LOADS_TRIED])
        options = []
        for loads in product(*usable):
            if (engine, loads) not in self._options:
                layer = Layer(engine, feeds, loads)
                self._options[engine, loads] = Option(layer, resources_of(layer, self._board))
            options.append(self._options[engine, loads])
        return options

    def options(self, period: int) -> Sequence[Option]:
        fast = (self._layers(e, period) for e in self._engines if e.iterations <= period)
        return [option for group in islice(filter(None, fast), _ENGINES_TRIED) for option in group]


def units_of(graph: Graph, board: Board, pins: Mapping[str, Knobs]) -> list[Unit]:
    """The units in topological order."""
    inputs = [port for port in graph.inputs if graph.readers[port.tensor]]
    outputs = [port for port in graph.outputs if port.shape.size]
    names = _names(graph, inputs, outputs)
    require_known(pins, names, "the design has no layer")
    named = ((name, pins.get(name, {})) for name in names)
    return [
        *(_PortUnit(n, port, True, board, p) for port, (n, p) in zip(inputs, named)),
        *(_NodeUnit(n, node, board, p) for node, (n, p) in zip(graph.nodes, named)),
        *(_PortUnit(n, port, False, board, p) for port, (n, p) in zip(outputs, named)),
    ]


def _names(graph: Graph, inputs: Sequence[Port], outputs: Sequence[Port]) -> list[str]:
    """An ONNX node's only kernel, or its product, has its name. Its others add their kind."""
    kernels = Counter(node.origin.layer for node in graph.nodes)
    wanted = [f"read {port.name}" for port in inputs]
    for node in graph.nodes:
        is_main = kernels[node.origin.layer] == 1 or isinstance(node.op, MatMul | Recurrent)
        wanted.append(node.origin.layer + ("" if is_main else f"/{type(node.op).__name__.lower()}"))
    wanted += [f"write {port.name}" for port in outputs]
    uses: Counter[str] = Counter()
    names: dict[str, None] = {}
    for name in wanted:
        unique = name
        while unique in names:
            uses[name] += 1
            unique = f"{name}#{uses[name] + 1}"
        names[unique] = None
    return list(names)
