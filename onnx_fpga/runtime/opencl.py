"""The host code that the emulator and a board share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np

from onnx_fpga.codegen.program import Program
from onnx_fpga.errors import RunnerError
from onnx_fpga.ir.types import Array
from onnx_fpga.runtime.runner import Runner
from onnx_fpga.runtime.worker import Worker


class OpenClRunner(Runner):
    """Keeps a worker warm between runs, with the kernels loaded and the weights uploaded."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._names = [kernel.name for kernel in program.kernels]
        self._cuts: list[int] = []  # The first kernel of each later wave.
        self._worker: Worker | None = None

    @abstractmethod
    def _load(self) -> Worker:
        """A new worker that has loaded the kernels."""

    @contextmanager
    def _session(self) -> Iterator[Worker]:
        """The worker. Any error ends it, so that the next run is clean."""
        try:
            if not (self._worker and self._worker.is_usable):
                if self.past_frames:
                    raise RunnerError(
                        "the process that held the design's state has ended, or belongs to "
                        "another one. The next call starts from zero"
                    )
                self._worker = self._load()
                for memory in self.program.memories:
                    data = [] if memory.data is None else [memory.data]
                    size = memory.beats * memory.beat_bytes
                    self._worker.call("allocate", data, size=size, has_data=bool(data))
            yield self._worker
        except BaseException:
            if self._worker:
                self._worker.stop()
            raise

    def reset(self) -> None:
        """State lies in channels, which are emptied only by loading the kernels anew."""
        super().reset()
        if self._worker:
            self._worker.stop()

    def launch(self, frames: int, buffers: Sequence[Array | None]) -> None:
        with self._session() as worker:
            self._submit(worker, frames, buffers)
            codes = self._collect(worker, buffers)
        self._raise_fault(codes)

    def _submit(self, worker: Worker, frames: int, buffers: Sequence[Array | None]) -> None:
        """Starts a launch once the one before it has ended, and does not wait for its own end."""
        calls = []
        for name, kernel, buffer in zip(self._names, self.program.kernels, buffers):
            counts = [kernel.steps(frames)]
            if buffer is not None:
                counts.append(len(buffer))
            elif kernel.memory is not None:
                counts.append(self.program.memories[kernel.memory].beats)
            counts += [kernel.past(self.past_frames)] * bool(kernel.warm_up)
            size = 0 if buffer is None else buffer.nbytes
            is_output = bool(kernel.buffer and kernel.buffer.is_output)
            dram = {"bytes": size, "is_output": is_output, "memory": kernel.memory}
            calls.append({"name": name, "counts": counts, "can_fault": kernel.can_fault, **dram})
        waves = [calls[first:stop] for first, stop in pairwise([0, *self._cuts, len(calls)])]
        worker.call("submit", self._select(buffers, outputs=False), waves=waves)

    def _collect(self, worker: Worker, buffers: Sequence[Array | None]) -> list[int]:
        """Waits for the oldest launch, fills its outputs, and gives its kernels' fault codes."""
        codes = [np.zeros(1, np.int32) for kernel in self.program.kernels if kernel.can_fault]
        worker.call("collect", outputs=self._select(buffers, outputs=True) + codes)
        return [code.item() for code in codes]

    def _select(self, buffers: Sequence[Array | None], outputs: bool) -> list[Array]:
        return [
            buffer
            for kernel, buffer in zip(self.program.kernels, buffers)
            if buffer is not None and kernel.buffer and kernel.buffer.is_output == outputs
        ]
