"""Runs a design's bitstream on an FPGA board."""

import hashlib
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from onnx_fpga.codegen.program import Program
from onnx_fpga.errors import RunnerError
from onnx_fpga.ir.types import Array
from onnx_fpga.runtime.opencl import OpenClRunner
from onnx_fpga.runtime.runner import Batch
from onnx_fpga.runtime.worker import TimeLimit, Worker

PLATFORM = "Intel(R) FPGA SDK for OpenCL(TM)"
# While one launch computes, the one before it downloads, and then the one after it uploads.
_IN_FLIGHT = 2
# A request may take this long, which covers programming the FPGA and any transfer.
_PATIENCE_SECONDS = 60.0
# On top of that, a launch may be as slow as if its kernels took turns at this clock.
_SLOWEST_HZ = 1e6
_STUCK = (
    "The kernels or the driver may be stuck: check the board with `aocl diagnose`, and load the "
    "bitstream again with `aocl program`"
)


def source_stamp(source: str) -> str:
    """`build.sh` adds this to the first kernel's name, which ties a bitstream to its source."""
    return hashlib.sha256(source.encode()).hexdigest()[:12]


def find_board_device() -> str:
    """The name of the board that OpenCL finds. Without one, it raises a RunnerError."""
    return str(_new_worker().call("probe")["device"])


def _new_worker() -> Worker:
    return Worker("The board's OpenCL runtime", PLATFORM, {}, TimeLimit(_PATIENCE_SECONDS, _STUCK))


class BoardRunner(OpenClRunner):
    def __init__(self, program: Program, source: str, bitstream: Path) -> None:
        super().__init__(program)
        self._bitstream = bitstream
        self._names[:1] = [f"{name}_{source_stamp(source)}" for name in self._names[:1]]

    def _load(self) -> Worker:
        if not self._bitstream.is_file():
            raise RunnerError(f"the bitstream {self._bitstream} is not a file; check the path")
        worker = _new_worker()
        found = worker.call("load", binary=str(self._bitstream))["kernels"]
        if not set(self._names) <= set(found):
            worker.stop()
            raise RunnerError(
                f"{self._bitstream} was built from other source, or not by build.sh: it has no "
                f"kernel {self._names[0]}. Build this design with `onnx-fpga synth`"
            )
        return worker

    def _run_batches(self, batches: Sequence[Batch]) -> None:
        queued: deque[tuple[Batch, list[Array | None]]] = deque()
        steps = sum(kernel.steps(batches[0].frames) for kernel in self.program.kernels)
        codes: list[int] = []
        with self._session() as worker:
            worker.limit = TimeLimit(_PATIENCE_SECONDS + steps / _SLOWEST_HZ, _STUCK)
            for batch in batches:
                queued.append((batch, batch.pack()))
                self._submit(worker, batch.frames, queued[-1][1])
                self._count(batch)
                while len(queued) >= (1 if batch is batches[-1] else _IN_FLIGHT):
                    oldest, buffers = queued.popleft()
                    codes += self._collect(worker, buffers)
                    oldest.unpack(buffers)
        # Within the session, an error would make the next call program the FPGA again.
        self._raise_fault(codes)
