"""The interface of an engine: the hardware for one kind of primitive."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.dram import DramAccess
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.stream import Walk
from onnx_fpga.ir.view import View

Knobs: TypeAlias = dict[str, int | bool | str]


@dataclass(frozen=True)
class Ports:
    """An engine's view of the kernel around it.

    Each of `reads` gives the next word of an input, be it from a channel, a buffer or a ROM. Call
    it in one place, which must run at the iterations of that input's walk. `filling` is false
    while the engine drains the last frame.
    """

    reads: Sequence[Callable[[], str]]
    write: Callable[[str], None]
    filling: str


@dataclass(frozen=True, eq=False)
class Engine(ABC):
    """One way to build a node, at one choice of parallelism."""

    node: Node

    @classmethod
    @abstractmethod
    def candidates(cls, node: Node) -> Iterator[Engine]:
        """Every legal parallelism for a node; nothing if this engine cannot build it."""

    @property
    @abstractmethod
    def knobs(self) -> Knobs:
        """The choices that set this candidate apart, as `schedule.json` names them."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The operations per cycle: a first guess at cost."""

    @property
    @abstractmethod
    def iterations(self) -> int:
        """The iterations per frame."""

    @property
    @abstractmethod
    def inputs(self) -> Sequence[Walk | None]:
        """How each input is read. None stands for a constant that the engine holds itself."""

    @property
    @abstractmethod
    def output(self) -> Walk:
        """How the result is written. It must be in row-major order."""

    @abstractmethod
    def expand(self, kernel: KernelBuilder, ports: Ports) -> None:
        """Writes one iteration."""

    @property
    def windows(self) -> Mapping[int, View]:
        """The views through which inputs are read, by position."""
        return self.node.windows

    @property
    def family(self) -> int | None:
        """The search tries a few candidates of each family, since width alone cannot rank them."""
        return None

    @property
    def dram(self) -> DramAccess | None:
        """DRAM that the engine reads itself."""
        return None

    @property
    def drain(self) -> int:
        """The iterations that the last frame's results need after the frame's own."""
        return 0

    @property
    def latency(self) -> int:
        """The cycles that the arithmetic takes."""
        return 0
