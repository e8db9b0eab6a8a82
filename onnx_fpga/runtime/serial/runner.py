"""The board runner of a design for Verilog."""

import os
import time
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from onnx_fpga.codegen.code import Code
from onnx_fpga.codegen.integration import registers
from onnx_fpga.codegen.integration.registers import QUEUE_WORDS, WORD_BYTES
from onnx_fpga.codegen.program import BufferSpec
from onnx_fpga.errors import RunnerError
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.types import Array
from onnx_fpga.reporting.report import Report
from onnx_fpga.runtime.runner import Runner
from onnx_fpga.runtime.serial.link import REPLY_SECONDS, Link, chosen_device, open_link

# A launch takes some seconds, so that progress shows.
_LAUNCH_BYTES = 2**15


class _Transfer:
    """The frames of one port, each padded to whole words."""

    def __init__(self, port: int, spec: BufferSpec, buffer: Array, frames: int) -> None:
        self._port, self._is_output, self._moved = port, spec.is_output, 0
        self._payload, self._elements = buffer[:, : spec.payload], frames * spec.tensor.shape.size
        self._frame_bytes = spec.tensor.shape.size * buffer.itemsize
        padded = ceil_div(self._frame_bytes, WORD_BYTES) * WORD_BYTES
        self._frames = np.zeros((frames, padded), np.uint8)
        values = self._payload.ravel()[: self._elements]
        self._frames[:, : self._frame_bytes] = values.view(np.uint8).reshape(frames, -1)
        self._words = self._frames.reshape(-1, WORD_BYTES)

    @property
    def is_finished(self) -> bool:
        return self._moved == len(self._words)

    def advance(self, link: Link) -> int:
        """Moves as many words as the port's queue allows, and gives their number."""
        count = int.from_bytes(link.exchange(registers.count_register(self._port), 1), "little")
        words = self._words[self._moved :][: min(count, QUEUE_WORDS)]
        register = registers.data_register(self._port)
        if len(words) and self._is_output:
            words.flat[:] = np.frombuffer(link.exchange(register, len(words)), np.uint8)
        elif len(words):
            link.exchange(register, writes=words.tobytes())
        self._moved += len(words)
        if self.is_finished and self._is_output:
            values = self._frames[:, : self._frame_bytes].ravel().view(self._payload.dtype)
            self._payload.flat[: self._elements] = values
        return len(words)


class SerialRunner(Runner):
    """Each call opens the device and resets the block, so none depends on how the last ended. A
    block with state is reset only by the first."""

    _link: Link

    def __init__(self, code: Code, report: Report, device: str | os.PathLike[str] | None) -> None:
        super().__init__(code.program)
        if report.board.pins is None:
            raise RunnerError(
                f"the board {report.board.name!r} has no pins, so its project has no serial link: "
                "compile for de10_nano, or for a Board with pins="
            )
        if self.program.memories:
            raise RunnerError(
                "this design uses DRAM, which the top level with the serial link does not have: "
                "use a smaller model, or put the exported block in a system of your own"
            )
        self._pins, self.device = report.board.pins, chosen_device(device)
        self._identity = registers.identity(code)
        self._patience = REPLY_SECONDS + report.patience_cycles / (self._pins.clock_mhz * 1e6)

    @property
    def frames_per_launch(self) -> int:
        tensors = self.program.inputs + self.program.outputs
        size = sum(t.shape.size * np.dtype(t.dtype).itemsize for t in tensors)
        return ceil_div(_LAUNCH_BYTES, max(size, 1))

    def run(self, feeds: Mapping[str, ArrayLike]) -> dict[str, Array]:
        with open_link(self.device, self._pins.baud) as self._link:
            found = self._link.identity(resets=not self.past_frames)
            if found != self._identity:
                raise RunnerError(
                    f"the board on {self.device} holds another design ({found:08x}, not "
                    f"{self._identity:08x}): build this one with `onnx-fpga synth --tool quartus`, "
                    "and program the FPGA with it"
                )
            return super().run(feeds)

    def launch(self, frames: int, buffers: Sequence[Array | None]) -> None:
        program = self.program
        ports = [(False, t.name) for t in program.inputs] + [
            (True, t.name) for t in program.outputs
        ]
        transfers = [
            _Transfer(ports.index((spec.is_output, spec.tensor.name)), spec, buffer, frames)
            for kernel, buffer in zip(program.kernels, buffers)
            if (spec := kernel.buffer) and buffer is not None
        ]
        last_move = time.monotonic()
        while transfers := [transfer for transfer in transfers if not transfer.is_finished]:
            if sum(transfer.advance(self._link) for transfer in transfers):
                last_move = time.monotonic()
            elif time.monotonic() - last_move > self._patience:
                raise RunnerError(
                    f"timed out: the board answers, but its block has moved no word for "
                    f"{self._patience:.1f} s. It may have been reset, or have missed timing; "
                    'runner="rtl" shows whether the design itself deadlocks'
                )
        if program.faults:
            self._raise_fault([int.from_bytes(self._link.exchange(registers.FAULT, 1), "little")])
