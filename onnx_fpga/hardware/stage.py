"""The interface of a stage: one kernel of the pipeline, seen from its channels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.costs import BASE_LATENCY
from onnx_fpga.hardware.engine import Knobs
from onnx_fpga.hardware.syntax import Word
from onnx_fpga.ir.stream import Stream
from onnx_fpga.ir.types import Array


@dataclass(frozen=True, eq=False)
class Region:
    """DRAM that lasts as long as the design. `values` gives the beats of weights. A spill has
    none, and its two kernels share one region."""

    beats: int
    values: Callable[[], Array] | None = None


@dataclass(frozen=True)
class DramAccess:
    """A kernel's DRAM: `beat`s that each hold `payload` elements, then padding. Without a
    `region`, it is an input or output of the model."""

    beat: Word
    payload: int
    beats_per_frame: float
    region: Region | None = None

    @property
    def bytes_per_frame(self) -> float:
        return self.beats_per_frame * self.beat.bytes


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

    @abstractmethod
    def read_steps(self, port: int) -> Array:
        """The steps at which the first frame's words are read."""

    @abstractmethod
    def write_steps(self, port: int) -> Array:
        """The steps at which the first frame's words are written."""

    @abstractmethod
    def expand(self, kernel: KernelBuilder) -> None:
        """Writes one step."""

    @property
    def kind(self) -> str:
        return type(self).__name__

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

    def build(self, name: str, board: Board) -> KernelBuilder:
        # Several channels on one side are independent, so the compiler could reorder their calls.
        kernel = KernelBuilder(name, board, max(len(self.inputs), len(self.outputs)) > 1)
        for stream in (*self.inputs, *self.outputs):
            kernel.word(stream.dtype, stream.lanes)
        self.expand(kernel)
        return kernel
