"""The parts of a design that have parallelism to choose, and their options."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from onnx_fpga.errors import ScheduleError
from onnx_fpga.expansions.weights import WeightReader
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.costs import Resources
from onnx_fpga.hardware.engine import Knobs
from onnx_fpga.hardware.layer import Layer
from onnx_fpga.hardware.stage import Stage
from onnx_fpga.ir.graph import Node, Port, Tensor
from onnx_fpga.ir.stream import Stream
from onnx_fpga.schedule.choices import require_known

# A kernel counts its steps in an int.
MAX_PERIOD = 2**30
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

    def own(self, option: Option) -> Option:
        """One of `options`, built around this unit's own node."""
        return option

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
        # A second port costs much RAM, and padding costs bandwidth, so each is a last resort.
        ranks = [(o.stage.dram.beat.lanes, round(o.dram_bytes)) for o in fast if o.stage.dram]
        return [option for option, rank in zip(fast, ranks) if rank == min(ranks)]
