"""What all runners share: splitting any number of frames into launches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike

from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.types import Array
from onnx_fpga.runtime.frames import check_feeds, join, new_buffer, pack, unpack
from onnx_fpga.runtime.program import Program

# A launch is kept this small, so that memory stays flat and Ctrl-C is answered soon.
_LAUNCH_BYTES = 2**23
_LAUNCH_STEPS = 2**26


class Runner(ABC):
    def __init__(self, program: Program) -> None:
        self.program = program

    @property
    def concurrency(self) -> int:
        """How many launches can run at once."""
        return 1

    @property
    def frames_per_launch(self) -> int:
        """The most frames that each replica takes in one launch."""
        kernels = self.program.kernels
        tensors = [kernel.buffer.tensor for kernel in kernels if kernel.buffer]
        size = sum(t.shape.size * np.dtype(t.dtype).itemsize for t in tensors)
        steps = sum(kernel.period for kernel in kernels)
        return max(min(_LAUNCH_BYTES // max(size, 1), _LAUNCH_STEPS // max(steps, 1)), 1)

    @abstractmethod
    def launch(self, frames: int, buffers: Sequence[Array | None]) -> None:
        """Runs every kernel for `frames` frames, each with its buffer. Fills the outputs."""

    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        program = self.program
        inputs, frames = check_feeds(program.inputs, feeds)
        outputs = {t.name: np.empty((frames, *t.shape), t.dtype) for t in program.outputs}
        size = min(self.frames_per_launch * program.replicas, ceil_div(frames, self.concurrency))
        starts = range(0, frames if program.kernels else 0, max(size, 1))

        def run_from(start: int) -> None:
            self._run_part(
                *(
                    {n: x[start : start + size] for n, x in arrays.items()}
                    for arrays in (inputs, outputs)
                )
            )

        if self.concurrency == 1:
            for start in starts:
                run_from(start)
        else:
            with ThreadPoolExecutor(self.concurrency) as pool:
                list(pool.map(run_from, starts))
        return {spec.name: join(spec, outputs[spec.name]) for spec in program.outputs}

    def _run_part(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        kernels = self.program.kernels
        share = ceil_div(len(next(iter(outputs.values()))), self.program.replicas)
        shares = [slice(k.replica * share, (k.replica + 1) * share) for k in kernels]
        buffers: list[Array | None] = []
        for kernel, own in zip(kernels, shares):
            if (spec := kernel.buffer) and not spec.is_output:
                buffers.append(pack(spec, inputs[spec.tensor.name][own], share))
            else:
                buffers.append(new_buffer(spec, share) if spec else None)
        self.launch(share, buffers)
        for kernel, own, buffer in zip(kernels, shares, buffers):
            if (spec := kernel.buffer) and spec.is_output and buffer is not None:
                unpack(spec, buffer, outputs[spec.tensor.name][own])
