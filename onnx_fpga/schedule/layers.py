"""Layers: the nodes and ports that have parallelism to choose, and their options."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from onnx_fpga.errors import ScheduleError
from onnx_fpga.expansions.cache import Cache
from onnx_fpga.expansions.engine import Engine, Knobs
from onnx_fpga.expansions.ports import Reader, Writer
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.graph import Node, Port, Tensor
from onnx_fpga.schedule.choices import require_known
from onnx_fpga.schedule.placement import Placement

# A kernel counts its steps in a 32-bit int.
MAX_PERIOD = 2**30
_Candidate = TypeVar("_Candidate")


class Naming(NamedTuple):
    """A layer's name in a schedule, and its short label for people."""

    name: str
    label: str


class Layer(ABC):
    """`inputs` are the run-time tensors, in the order of an engine's `tensor_inputs`."""

    def __init__(
        self, naming: Naming, role: Node | Port, inputs: Sequence[Tensor], output: Tensor | None
    ) -> None:
        (self.name, self.label), self.role, self.inputs, self.output = naming, role, inputs, output

    @abstractmethod
    def options(self, period: int, streams: bool) -> Sequence[Engine]:
        """Engines that take at most `period` cycles a frame, among them one with the fewest DSPs
        of all that do. `streams` allows DRAM for what could be on the chip."""

    def more_options(self, period: int, streams: bool) -> Sequence[Engine]:
        """Those, and others that may save RAM, logic or bandwidth."""
        return self.options(period, streams)

    def least_dsps(self, period: int) -> float:
        return min((x.footprint[0].dsps for x in self.options(period, False)), default=math.inf)

    def dsp_bound(self, period: int) -> float:
        """No more than `least_dsps`, and found without pricing any engine."""
        return 0

    def own(self, option: Engine, min_period: int) -> Engine:
        """One of `options`, bound to this layer's node. It may have come from a twin layer."""
        return option

    def in_logic(self, option: Engine) -> Engine | None:
        """The same option with its products in logic, if it can and may have them there."""
        return None

    def _pinned(self, candidates: Mapping[_Candidate, Knobs], pins: Knobs) -> list[_Candidate]:
        """The candidates that agree with the user's choices."""
        known = dict.fromkeys(key for knobs in candidates.values() for key in knobs)
        require_known(pins, known, f"layer {self.name!r} of the schedule has no key")
        agreed: list[str] = []
        for key, value in pins.items():
            legal = sorted({knobs[key] for knobs in candidates.values() if key in knobs})
            if value not in legal or isinstance(value, bool) != isinstance(legal[0], bool):
                given = f" with {', '.join(agreed)}" if agreed else ""
                raise ScheduleError(
                    f"layer {self.name!r} cannot have {key}={value!r}{given}; it can have "
                    f"{', '.join(map(repr, legal)) or 'no such key then'}"
                )
            candidates = {c: knobs for c, knobs in candidates.items() if knobs.get(key) == value}
            agreed.append(f"{key}={value!r}")
        return list(candidates)


class PortLayer(Layer):
    """An input or an output of the model."""

    def __init__(
        self, naming: Naming, port: Port, target: Target, is_input: bool, pins: Knobs
    ) -> None:
        tensor = port.tensor
        super().__init__(naming, port, [tensor] * (not is_input), tensor if is_input else None)
        engines = (Reader if is_input else Writer).candidates(target, tensor)
        self._options = self._pinned({e: e.choice for e in engines}, pins)

    def options(self, period: int, streams: bool) -> Sequence[Engine]:
        fast = [engine for engine in self._options if engine.period <= period]
        # Keep those with the narrowest beat, and then the least traffic: a wider beat takes more
        # DRAM ports, which cost much RAM, and padding costs bandwidth.
        ranks = [(engine.dram.beat.lanes, round(engine.dram_bytes)) for engine in fast]
        return [engine for engine, rank in zip(fast, ranks) if rank == min(ranks)]


class CacheLayer(Layer):
    def __init__(self, naming: Naming, node: Node, target: Target, pins: Knobs) -> None:
        super().__init__(naming, node, node.inputs, node.output)
        self._placement = placement = Placement(self.name, node, pins)
        caches = (x for own in placement.nodes(True) for x in Cache.candidates(target, own))
        self._options = self._pinned({e: e.choice for e in caches}, placement.other_pins)

    def options(self, period: int, streams: bool) -> Sequence[Engine]:
        places = [node.in_dram for node in self._placement.nodes(streams)]
        return [x for x in self._options if x.node.in_dram in places and x.period <= period]
