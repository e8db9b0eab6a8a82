"""The interface of an engine: what builds one kernel, at one choice of parallelism."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TypeAlias

import numpy as np

from onnx_fpga.hardware.blocks.buffer import DramAccess
from onnx_fpga.hardware.blocks.feeds import word_type
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.steps import Steps
from onnx_fpga.ir.stream import Stream
from onnx_fpga.ir.types import Array
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.cost import Resources
from onnx_fpga.kernel.kernel import Kernel
from onnx_fpga.kernel.types import WordType

Knobs: TypeAlias = dict[str, int | bool | str]
# The FIFO depth that the search assumes, since FIFOs are sized only after it.
SHALLOW = 2


@dataclass(frozen=True, eq=False)
class Engine(ABC):
    """An engine's streams and timing are known without building its kernel, so the search can
    reject most engines without building them."""

    target: Target

    @property
    @abstractmethod
    def inputs(self) -> Sequence[Stream]: ...

    @property
    @abstractmethod
    def outputs(self) -> Sequence[Stream]: ...

    @property
    @abstractmethod
    def period(self) -> int:
        """The steps for one frame."""

    @property
    def rounds(self) -> int:
        """How often in a frame it does its node's work."""
        return 1

    def read_pattern(self, port: int) -> Steps:
        """The steps at which the first frame's words are read: by default, every one."""
        return Steps.each(self.period)

    def write_pattern(self, port: int) -> Steps:
        return Steps.each(self.period)

    def read_steps(self, port: int) -> Array:
        """The pattern, as a list."""
        return self.read_pattern(port).of(np.arange(self.inputs[port].words))

    def write_steps(self, port: int) -> Array:
        return self.write_pattern(port).of(np.arange(self.outputs[port].words))

    def is_paced_by(self, stream: Stream) -> bool:
        """Whether each of its steps moves a word of this stream, and no step lags behind. It can
        then be a guest in the kernel at the stream's other end."""
        return False

    def for_single_frames(self) -> Engine:
        """The same engine, for a kernel that finishes each frame before it reads the next."""
        return self

    @abstractmethod
    def expand(self, kernel: KernelBuilder) -> None:
        """Builds one step."""

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def knobs(self) -> Knobs:
        """The choices that set this engine apart, as `schedule.json` names them."""
        return {}

    @property
    def choice(self) -> Knobs:
        """Its whole entry in a schedule."""
        return {"engine": self.kind, **self.knobs}

    @property
    def dram(self) -> DramAccess | None:
        return None

    @property
    def dram_bytes(self) -> float:
        """The traffic of one frame, with the bytes that could have moved while addresses jump."""
        if (dram := self.dram) is None:
            return 0
        return dram.bytes_per_frame + dram.bursts_per_frame * self.target.burst_overhead

    @property
    def own_depth(self) -> int | None:
        """The depth of the output FIFO, if the engine fixes it. One that waits for no other kernel
        can. With None, FIFO sizing finds the depth."""
        return None

    @property
    def least_depth(self) -> int:
        """That of its output FIFO, as far as the search knows."""
        return SHALLOW

    @property
    def suppliers(self) -> Mapping[int, Sequence[Engine]]:
        """For each input port that is fed from DRAM, the engines in front of it, in order. Those of
        a constant start with a Load, which has no input."""
        return {}

    @property
    def tensor_inputs(self) -> Sequence[Stream]:
        """What other layers send to this engine, or to its suppliers."""
        ports = enumerate(self.inputs)
        ends = (self.suppliers[n][0].inputs if n in self.suppliers else [own] for n, own in ports)
        return [*chain(*ends)]

    @property
    def weight_bytes(self) -> float:
        """The traffic of one frame that brings its constants."""
        return sum(first.dram_bytes for first, *_ in self.suppliers.values() if not first.inputs)

    @cached_property
    def footprint(self) -> tuple[Resources, float]:
        """The resources and the DRAM bytes a frame of this engine and its suppliers."""
        engines = [self, *chain(*self.suppliers.values())]
        used = sum((engine.resources() for engine in engines), Resources())
        return used, sum(engine.dram_bytes for engine in engines)

    @property
    def output_words(self) -> Sequence[WordType]:
        return [word_type(stream) for stream in self.outputs]

    def build(self) -> Kernel:
        words = [word_type(stream) for stream in self.inputs], self.output_words
        beat = self.dram.beat if self.dram else None
        builder = KernelBuilder(self.period, *words, beat, self.target.library)
        self.expand(builder)
        return builder.finish()

    @cached_property
    def kernel(self) -> Kernel:
        return self.build()

    @cached_property
    def cost(self) -> Resources:
        """The search prices thousands of engines, so this does not keep the kernel."""
        return self.target.cost(self.build())

    @cached_property
    def latency(self) -> int:
        """The cycles from the start of a step to its writes."""
        return self.target.latency(self.kernel)

    def resources(self, depths: Sequence[int] = ()) -> Resources:
        """The cost of the kernel and of its output FIFOs, at these depths or else the least."""
        depths = depths or [self.least_depth]
        fifos = (
            self.target.channel_cost(*fifo) for fifo in zip(self.output_words, depths) if fifo[1]
        )
        used = sum(fifos, self.cost)
        return used._replace(dsps=math.ceil(used.dsps))  # Kernels cannot share a DSP.


@dataclass(frozen=True, eq=False)
class Relay(Engine):
    """An engine that moves one word of a stream in each step. By default, that stream is both its
    input and its output."""

    stream: Stream

    @property
    def inputs(self) -> Sequence[Stream]:
        return [self.stream]

    @property
    def outputs(self) -> Sequence[Stream]:
        return [self.stream]

    @property
    def period(self) -> int:
        return self.stream.words
