"""The simulator: the generated kernels, compiled as C by the system's compiler."""

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from onnx_fpga.codegen.program import Program
from onnx_fpga.errors import LimitError, RunnerError
from onnx_fpga.ir.types import Array
from onnx_fpga.runtime.cache import cached_build
from onnx_fpga.runtime.deadlock import deadlock_error
from onnx_fpga.runtime.runner import Runner

# The structs of simulator.h. Every field has eight bytes.
_FIFO_FIELDS = "depth word_bytes written read peak mask words written_at read_at seen_gone"
_TASK_FIELDS = (
    "steps period beats past stack_bytes latency frame_cycles dram busy stalled waits_on done "
    "context fault"
)
FIFO, TASK = (
    np.dtype([(name, "f8" if name == "frame_cycles" else "i8") for name in fields.split()])
    for fields in (_FIFO_FIELDS, _TASK_FIELDS)
)
_DEADLOCKED, _OUT_OF_MEMORY = 1, 2
_NO_MEMORY = "the simulator ran out of memory for the design's buffers"
_HERE = Path(__file__).parent
_STACK_BYTES = 2**20
# A plain run deepens each FIFO to about this size, so that kernels take long turns.
_FIFO_BYTES = 2**14
_FLAGS = ["-fPIC", "-fsigned-char", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-w"]
# Coroutines switch stacks behind the back of a shadow stack.
_X86_FLAGS = ["-march=native", "-fcf-protection=none"]


def find_compiler() -> list[str] | None:
    try:
        command = shlex.split(os.environ.get("CC") or "cc")
    except ValueError:  # A quote is left open, so it names no compiler.
        return None
    return command if command and shutil.which(command[0]) else None


@cache
def _target(*command: str) -> str:
    """The compiler's version and the processor's features, on which a build depends."""
    macros = subprocess.run([*command, "-dM", "-E", "-xc", os.devnull], capture_output=True)
    return "".join(sorted(macros.stdout.decode(errors="replace").splitlines(keepends=True)))


def _compile(suffix: str, source: str, options: Sequence[str]) -> Path:
    if (compiler := find_compiler()) is None:
        given = f". CC is now {os.environ['CC']!r}" if os.environ.get("CC") else ""
        raise RunnerError(
            f"the simulator needs a C compiler: install gcc or clang, or set CC{given}"
        )
    command = [*compiler, *_FLAGS, *(_X86_FLAGS if platform.machine() == "x86_64" else [])]
    headers = [(_HERE / name).read_text("utf-8") for name in ("simulator.h", "kernels.h")]

    def build(target: Path) -> None:
        target.with_suffix(".c").write_text(source, "utf-8")
        files = [f"-I{_HERE}", "-o", str(target), str(target.with_suffix(".c"))]
        result = subprocess.run([*command, *files, *options], capture_output=True, text=True)
        if result.returncode:
            raise RunnerError(f"{compiler[0]} could not build the kernels:\n{result.stderr[:2000]}")

    return cached_build(suffix, "\n".join([_target(*command), *options, *headers, source]), build)


class _Storage(NamedTuple):
    """What outlasts a launch, if the design has state."""

    fifos: Array
    words: list[Array]
    memories: list[Array]


class Simulator(Runner):
    """With `counts_cycles`, FIFOs have their true depths and every kernel keeps a clock."""

    def __init__(self, program: Program, source: str, counts_cycles: bool = False) -> None:
        super().__init__(program)
        self._source, self._counts_cycles = source, counts_cycles
        self._storage: _Storage | None = None

    @cached_property
    def _library(self) -> ctypes.CDLL:
        scheduler = _compile(".o", (_HERE / "simulator.c").read_text("utf-8"), ["-O2", "-c"])
        options = ["-O3", f"-DCOUNT_CYCLES={int(self._counts_cycles)}"]
        path = _compile(".so", self._source, [*options, "-shared", str(scheduler), "-lm"])
        library = ctypes.CDLL(str(path))
        pointer, count = ctypes.c_void_p, ctypes.c_long
        library.simulate.argtypes = [pointer, pointer, count, pointer, count, count]
        return library

    @property
    def concurrency(self) -> int:
        return os.cpu_count() or 1

    def launch(self, frames: int, buffers: Sequence[Array | None]) -> None:
        tasks, _ = self.execute(frames, buffers)
        self._raise_fault(tasks["fault"])

    def reset(self) -> None:
        super().reset()
        self._storage = None

    def _new_storage(self) -> _Storage:
        channels, room = self.program.channels, 0 if self._counts_cycles else _FIFO_BYTES
        depths = [max(c.depth, room // c.word_bytes - 2) for c in channels]
        # Spare slots keep a word whole while it is copied out, and its times while they matter.
        slots = [1 << (depth + 1).bit_length() for depth in depths]
        try:
            words = [np.empty((n, c.word_bytes), np.uint8) for n, c in zip(slots, channels)]
            memories = [
                np.empty((m.beats, m.beat_bytes), np.uint8) if m.data is None else m.data
                for m in self.program.memories
            ]
        except MemoryError:
            raise RunnerError(_NO_MEMORY) from None
        fifos = np.zeros(len(channels), FIFO)
        fifos["depth"], fifos["mask"] = depths, np.subtract(slots, 1)
        fifos["word_bytes"] = [channel.word_bytes for channel in channels]
        fifos["words"] = [own.ctypes.data for own in words]
        return _Storage(fifos, words, memories)

    def execute(
        self, frames: int, buffers: Sequence[Array | None], frame_cycles: float = 0
    ) -> tuple[Array, Array]:
        """Runs the kernels, and gives the final state of every task and every FIFO. Kernels that
        use DRAM start their frames at least `frame_cycles` apart."""
        kernels, storage = self.program.kernels, self._storage or self._new_storage()
        self._storage = storage if self.program.state and not self._counts_cycles else None
        tasks, (fifos, _, memories) = np.zeros(len(kernels), TASK), storage
        tasks["steps"] = [kernel.steps(frames) for kernel in kernels]
        tasks["past"] = [kernel.past(self.past_frames) for kernel in kernels]
        tasks["latency"] = [kernel.latency for kernel in kernels]
        tasks["stack_bytes"] = [_STACK_BYTES + 2 * kernel.private_bytes for kernel in kernels]
        for task, kernel, buffer in zip(tasks, kernels, buffers):
            if (dram := buffer if kernel.memory is None else memories[kernel.memory]) is not None:
                task["dram"], task["beats"] = dram.ctypes.data, len(dram)
        tasks["period"] = [kernel.period for kernel in kernels]
        tasks["frame_cycles"] = [frame_cycles * bool(k.dram_bytes_per_frame) for k in kernels]
        if tasks["steps"].max() >= 2**31:
            raise LimitError(f"{frames} frames take over 2**31 cycles; give the design more DSPs")
        outcome = self._simulate(tasks, fifos)
        if outcome == _OUT_OF_MEMORY:
            raise RunnerError(_NO_MEMORY)
        if outcome == _DEADLOCKED:
            waits = {n: int(task["waits_on"]) for n, task in enumerate(tasks) if not task["done"]}
            raise deadlock_error(self.program, waits)
        return tasks, fifos

    def _simulate(self, tasks: Array, fifos: Array) -> int:
        """C code never sees Ctrl-C, so it runs in a thread, and stops once every task is done."""
        library = self._library
        arrays = tasks.ctypes.data, len(tasks), fifos.ctypes.data, len(fifos)
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(
                library.simulate, library.run_kernel, *arrays, self._counts_cycles
            )
            try:
                return int(running.result())
            except KeyboardInterrupt:
                tasks["done"] = 1
                raise
