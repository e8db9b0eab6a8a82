"""The interface of a stage: one kernel of the pipeline, seen from its channels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.costs import BASE_LATENCY, Resources, channel_cost
from onnx_fpga.hardware.dram import DramAccess
from onnx_fpga.hardware.engine import Knobs
from onnx_fpga.hardware.syntax import Word
from onnx_fpga.ir.stream import Stream
from onnx_fpga.ir.types import Array


class Stage(ABC):
    """For n frames, a stage's loop takes `n * period + tail` steps."""

    @property
    @abstractmethod
    def inputs(self) -> Sequence[Stream]: ...

    @property
    @abstractmethod
    def outputs(self) -> Sequence[Stream]: ...

    @property
    @abstractmethod
    def period(self) -> int: ...

    def read_steps(self, port: int) -> Array:
        """The steps at which the first frame's words are read: by default, every one."""
        return np.arange(self.period)

    def write_steps(self, port: int) -> Array:
        """The steps at which the first frame's words are written: by default, every one."""
        return np.arange(self.period)

    @abstractmethod
    def expand(self, kernel: KernelBuilder) -> None:
        """Writes one step."""

    @property
    def kind(self) -> str:
        return type(self).__name__

    @property
    def scheduled_kind(self) -> str:
        """The kind that a schedule names, which differs for a part of a larger stage."""
        return self.kind

    @property
    def knobs(self) -> Knobs:
        return {}

    @property
    def tail(self) -> int:
        return 0

    @property
    def latency(self) -> int:
        """The cycles from the start of a step to its writes."""
        return BASE_LATENCY

    @property
    def dram(self) -> DramAccess | None:
        return None

    @property
    def writes_dram(self) -> bool:
        return False

    @property
    def own_depth(self) -> int | None:
        """The FIFO after a stage that depends on no other, and so needs no timetable."""
        return None

    def resources(self, board: Board, depths: Sequence[int] = (2,)) -> Resources:
        """The kernel, with FIFOs of these depths after it."""
        words = (Word(stream.dtype, stream.lanes) for stream in self.outputs)
        fifos = (channel_cost(word.bits, depth, board) for word, depth in zip(words, depths))
        used = sum(fifos, self.build("", board).resources)
        return replace(used, dsps=math.ceil(used.dsps))  # Kernels cannot share a DSP.

    def build(self, name: str, board: Board) -> KernelBuilder:
        # Several channels on one side are independent, so the compiler could reorder their calls.
        kernel = KernelBuilder(name, board, max(len(self.inputs), len(self.outputs)) > 1)
        for stream in (*self.inputs, *self.outputs):
            kernel.word(stream.dtype, stream.lanes)
        self.expand(kernel)
        return kernel
