"""The scheduled design: kernels joined by channels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.costs import Resources
from onnx_fpga.hardware.stage import Stage
from onnx_fpga.hardware.syntax import Word
from onnx_fpga.ir.graph import Node, Port
from onnx_fpga.ir.stream import Stream


@dataclass(frozen=True, eq=False)
class Channel:
    """Channels compare by identity."""

    stream: Stream

    @property
    def word(self) -> Word:
        return Word(self.stream.dtype, self.stream.lanes)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A stage in its place. `name` is its key in schedules and reports, and `role` is the node
    that it computes or the port that it serves."""

    name: str
    stage: Stage
    inputs: tuple[Channel, ...]
    outputs: tuple[Channel, ...]
    role: Node | Port | None = None


@dataclass(frozen=True, eq=False)
class Pipeline:
    """Kernels in topological order. The design holds `replicas` copies, which share the frames.

    A FIFO holds at most its depth and, in the steady state, at least its backlog. `limit` is what
    kept the search from a faster design.
    """

    kernels: tuple[Kernel, ...]
    replicas: int = 1
    depths: Mapping[Channel, int] = field(default_factory=dict)
    backlogs: Mapping[Channel, int] = field(default_factory=dict)
    limit: str = ""

    @property
    def dram_bytes(self) -> float:
        """The traffic of one frame."""
        return sum(k.stage.dram.bytes_per_frame for k in self.kernels if k.stage.dram)

    def resources(self, board: Board) -> Resources:
        each = (k.stage.resources(board, [self.depths[c] for c in k.outputs]) for k in self.kernels)
        return sum(each, Resources()) * self.replicas

    @cached_property
    def readers(self) -> Mapping[Channel, Sequence[tuple[Kernel, int]]]:
        """The kernels that read each channel, and at which port."""
        readers: dict[Channel, list[tuple[Kernel, int]]] = defaultdict(list)
        for kernel in self.kernels:
            for port, channel in enumerate(kernel.inputs):
                readers[channel].append((kernel, port))
        return readers

    @cached_property
    def period(self) -> int:
        """The cycles that the slowest kernel takes for a frame."""
        return max((kernel.stage.period for kernel in self.kernels), default=1)
