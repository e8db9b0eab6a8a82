"""What a host needs to know to launch a design. It is read off the SDFG."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnx_fpga.ir.graph import State
from onnx_fpga.ir.shape import Shape, ceil_div
from onnx_fpga.ir.types import Array, Span

# A launch is kept this small, so that memory stays flat and Ctrl-C is answered soon.
_LAUNCH_BYTES = 2**23
_LAUNCH_STEPS = 2**26


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of the model, for one frame. `shape` is the model's own, while the
    kernels take the axes in `order`, if there is one. An input whose type is narrower than its
    `dtype`, such as int4, has the `span` of that type. An output with `padded_batches` holds the
    rows of a NonMaxSuppression over that many batches, and then padding."""

    name: str
    dtype: str
    shape: Shape
    order: tuple[int, ...] | None = field(default=None, repr=False, compare=False)
    span: Span | None = field(default=None, repr=False, compare=False)
    padded_batches: int | None = field(default=None, repr=False, compare=False)

    @property
    def axes(self) -> tuple[int, ...]:
        """A frame travels as `array.transpose(axes).ravel()`."""
        return self.order or tuple(range(len(self.shape)))


@dataclass(frozen=True)
class ConstantSpec:
    """An input of the model that was fixed at compile time, with its values in row-major order."""

    name: str
    shape: Shape
    values: tuple[Any, ...] = field(repr=False)


@dataclass(frozen=True)
class BufferSpec:
    """DRAM for an input or output. It holds `tensor` in beats of `beat` elements, of which the
    first `payload` are data."""

    tensor: TensorSpec
    is_output: bool
    beat: int
    payload: int

    def beats(self, frames: int) -> int:
        return ceil_div(frames * self.tensor.shape.size, self.payload)


@dataclass(frozen=True, eq=False)
class MemorySpec:
    """DRAM that lasts as long as the design: weights, whose `data` is uploaded once, or room for
    what the kernels spill. In Verilog, it starts at the byte address `base`."""

    name: str
    beats: int
    beat_bytes: int
    data: Array | None = field(repr=False)
    base: int = 0


@dataclass(frozen=True)
class KernelSpec:
    """A kernel takes its steps. One with DRAM takes a pointer first, and the beats there last.
    That DRAM is its `buffer`, or the `memory` at that position in the program. One with a
    `warm_up` also takes `past`, and then one that `can_fault` takes a pointer for its code."""

    name: str
    layer: str
    replica: int
    period: int
    tail: int
    latency: int
    private_bytes: int
    dram_bytes_per_frame: float
    buffer: BufferSpec | None
    memory: int | None
    warm_up: int = 0
    can_fault: bool = False

    def steps(self, frames: int) -> int:
        return frames * self.period + self.tail

    def past(self, frames: int) -> int:
        """Its steps in the `frames` since the last reset, as far as they matter."""
        return min(frames * self.period, self.warm_up)


@dataclass(frozen=True)
class ChannelSpec:
    """`writer` and `reader` are positions among the kernels. `words` pass in each frame.
    A channel runs forwards, unless it feeds a value back or returns a spill's free blocks."""

    name: str
    depth: int
    word_bytes: int
    words: int
    writer: int
    reader: int


@dataclass(frozen=True)
class Program:
    """Kernels are in topological order, one replica after another. `single_frame` is the error for
    a call with several frames, if the design must refuse one. `faults` are the errors that the
    kernels' codes stand for, from the code 1 on."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    kernels: tuple[KernelSpec, ...]
    channels: tuple[ChannelSpec, ...]
    memories: tuple[MemorySpec, ...]
    replicas: int
    dram_bytes_per_cycle: float
    single_frame: str | None = None
    constants: tuple[ConstantSpec, ...] = ()
    state: tuple[State, ...] = ()
    faults: tuple[str, ...] = ()

    def trial_frames(self, wanted: int) -> int:
        """As many of the `wanted` frames as one call can take after a reset."""
        limits = [kept.most_frames for kept in self.state if kept.most_frames]
        return 1 if self.single_frame else min([wanted, *limits])

    @property
    def frames_per_launch(self) -> int:
        """The most frames that each replica takes in one launch."""
        tensors = [kernel.buffer.tensor for kernel in self.kernels if kernel.buffer]
        size = sum(t.shape.size * np.dtype(t.dtype).itemsize for t in tensors)
        steps = sum(kernel.period for kernel in self.kernels)
        return max(min(_LAUNCH_BYTES // max(size, 1), _LAUNCH_STEPS // max(steps, 1)), 1)
