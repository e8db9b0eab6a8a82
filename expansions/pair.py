"""Pair: two kernels around one buffer, which the search and the timetable see as one engine."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from onnx_fpga.expansions.engine import SHALLOW, Engine
from onnx_fpga.hardware.blocks.feeds import word_type
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.cost import Resources


class Halves(NamedTuple):
    """`first` takes the pair's inputs, and `second` gives its output. Their other ports lead to
    each other, in order: through FIFOs that are `forwards` deep, and `backwards` deep."""

    first: Engine
    second: Engine
    forwards: int
    backwards: int


@dataclass(frozen=True, eq=False)
class Pair(Engine):
    """`split_pairs` puts the halves in its place, once FIFOs are sized."""

    @property
    @abstractmethod
    def halves(self) -> Halves: ...

    @abstractmethod
    def in_loop(self, rounds: int) -> Self:
        """The same pair for a loop's body."""

    @property
    def dram_bytes(self) -> float:
        return self.halves.first.dram_bytes + self.halves.second.dram_bytes

    @cached_property
    def latency(self) -> int:
        return self.halves.first.latency + self.halves.second.latency

    @property
    def least_depth(self) -> int:
        """The words on their way from DRAM may need places."""
        return SHALLOW + self.halves.second.latency * self.target.reserves_room

    @cached_property
    def cost(self) -> Resources:
        first, second, forwards, backwards = self.halves
        fifos = [(x, forwards) for x in first.outputs]
        fifos += [(x, backwards) for x in second.outputs[1:]]
        between = (self.target.channel_cost(word_type(stream), depth) for stream, depth in fifos)
        return sum(between, first.cost + second.cost)

    def expand(self, kernel: KernelBuilder) -> None:
        raise TypeError("a pair is two kernels; build its halves")
