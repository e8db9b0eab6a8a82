"""What all runners share: splitting any number of frames into launches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
from numpy.typing import ArrayLike

from onnx_fpga.codegen.program import Program
from onnx_fpga.errors import FaultError
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.types import Array
from onnx_fpga.progress import progress, waiting
from onnx_fpga.runtime.frames import check_feeds, join, new_buffer, pack, unpack


class Batch:
    """The frames of one launch. Each replica takes `frames` of them. Where they run out the last
    is repeated, since zeros could raise a fault."""

    def __init__(
        self,
        program: Program,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
        own: slice,
    ) -> None:
        self._kernels = program.kernels
        self._outputs = {name: values[own] for name, values in outputs.items()}
        self.frames = ceil_div(len(next(iter(self._outputs.values()))), program.replicas)
        places = own.start + np.arange(self.frames * program.replicas)
        self._inputs, self._places = inputs, places.clip(max=own.stop - 1)

    def pack(self) -> list[Array | None]:
        """Each kernel's buffer, with the inputs filled in."""
        buffers: list[Array | None] = []
        for kernel in self._kernels:
            if (spec := kernel.buffer) and not spec.is_output:
                values = self._inputs[spec.tensor.name][self._share(self._places, kernel.replica)]
                buffers.append(pack(spec, values))
            else:
                buffers.append(new_buffer(spec, self.frames) if spec else None)
        return buffers

    def unpack(self, buffers: Sequence[Array | None]) -> None:
        for kernel, buffer in zip(self._kernels, buffers):
            if (spec := kernel.buffer) and spec.is_output and buffer is not None:
                unpack(spec, buffer, self._share(self._outputs[spec.tensor.name], kernel.replica))

    def _share(self, values: Array, replica: int) -> Array:
        return values[replica * self.frames : (replica + 1) * self.frames]


class Runner(ABC):
    """`past_frames` are those since the last reset, if the design has state."""

    def __init__(self, program: Program) -> None:
        self.program, self.past_frames = program, 0

    @property
    def concurrency(self) -> int:
        """How many launches can run at once."""
        return 1

    @property
    def frames_per_launch(self) -> int:
        return self.program.frames_per_launch

    @abstractmethod
    def launch(self, frames: int, buffers: Sequence[Array | None]) -> None:
        """Runs every kernel for `frames` frames, each with its buffer. Fills the outputs, or
        raises the kernels' fault."""

    def _raise_fault(self, codes: Iterable[int]) -> None:
        """Codes follow the order of the nodes, so the lowest is the cause of any others."""
        if (code := min(filter(None, codes), default=0)) and self.program.faults:
            after = ". The design's state is back at zero" * bool(self.program.state)
            raise FaultError(self.program.faults[code - 1] + after)

    def cancel(self) -> None:  # noqa: B027
        """Ends the launches that other threads are running, if they would take long."""

    def reset(self) -> None:
        """Puts the state back to zero."""
        self.past_frames = 0

    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        program = self.program
        inputs, frames = check_feeds(program.inputs, feeds, program.single_frame)
        outputs = {t.name: np.empty((frames, *t.shape), t.dtype) for t in program.outputs}
        if frames and program.kernels:
            most = self.frames_per_launch * program.replicas
            size = min(most, ceil_div(frames, self._threads))
            parts = (slice(start, min(start + size, frames)) for start in range(0, frames, size))
            try:
                self._run_batches([Batch(program, inputs, outputs, part) for part in parts])
            except BaseException:
                if program.state:  # It stopped within a frame, or took in bad data.
                    self.reset()
                raise
        return {spec.name: join(spec, outputs[spec.name]) for spec in program.outputs}

    @property
    def _threads(self) -> int:
        return 1 if self.program.state else self.concurrency

    def _count(self, batch: Batch) -> None:
        self.past_frames += batch.frames if self.program.state else 0

    def _run_batches(self, batches: Sequence[Batch]) -> None:
        def run_one(batch: Batch) -> None:
            self.launch(batch.frames, buffers := batch.pack())
            self._count(batch)
            batch.unpack(buffers)

        with ThreadPoolExecutor(self._threads) as pool:
            # A worker process is driven from this thread, which is the one that sees Ctrl-C.
            runs = (pool.map if self._threads > 1 else map)(run_one, batches)
            try:
                with waiting("Running") if len(batches) == 1 else nullcontext():
                    for _ in progress(batches, "Running", "launches"):
                        next(runs)
            except BaseException:
                pool.shutdown(wait=False, cancel_futures=True)
                self.cancel()
                raise
