"""Runs a design on Intel's FPGA emulator."""

import math
import os
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

from onnx_fpga.codegen.program import ChannelSpec, Program
from onnx_fpga.errors import DeadlockError, RunnerError
from onnx_fpga.ir.types import Array
from onnx_fpga.runtime.cache import cached_build
from onnx_fpga.runtime.deadlock import deadlock_error
from onnx_fpga.runtime.opencl import OpenClRunner
from onnx_fpga.runtime.worker import KernelsBlocked, Worker

PACKAGE = "intel-opencl-fpga-emu-rt"
PLATFORM = "Intel(R) FPGA Emulation Platform for OpenCL(TM)"
# The emulator has at most 256 threads, and needs one more than it has running kernels.
_MAX_CONCURRENT = 250
# A plain run deepens each FIFO to about this size. Depth changes speed, never results.
_FIFO_BYTES = 2**16


@cache
def find_emulator() -> Path | None:
    """The emulator's library, if it is installed."""
    try:
        files = metadata.files(PACKAGE) or []
    except metadata.PackageNotFoundError:
        return None
    found = (Path(str(file.locate())) for file in files if file.name == "libintelocl_emu.so")
    return next((path.resolve() for path in found if path.exists()), None)


@cache
def _instruction_set() -> str:
    """Left to itself, the emulator builds for plain x86-64 on a processor that is newer than it is.
    Its library needs SSE4, so a kernel that rounds a float then aborts the build."""
    features = set(Path("/proc/cpuinfo").read_text("utf-8").split())
    return "core-avx2" if {"avx2", "fma"} <= features else "corei7"


def emulator_environment(kernels: int) -> dict[str, str]:
    if (library := find_emulator()) is None:
        raise RunnerError(
            "Intel's emulator is not installed. It exists for x86-64 Linux only, where installing "
            "onnx_fpga brings it. Elsewhere, use runner='simulator'"
        )
    known = os.environ.get("OCL_ICD_FILENAMES")
    return {
        "OCL_ICD_FILENAMES": os.pathsep.join(filter(None, [str(library), known])),
        "CL_CONFIG_CPU_TBB_NUM_WORKERS": str(min(kernels, _MAX_CONCURRENT) + 4),
        "CL_CONFIG_CPU_TARGET_ARCH": _instruction_set(),
        "CL_CONFIG_CHANNEL_DEPTH_EMULATION_MODE": "strict",
        "PYOPENCL_NO_CACHE": "1",
    }


class Emulator(OpenClRunner):
    """With `true_depths`, FIFOs are as deep as in hardware, which shows any deadlock.

    A design with more kernels than the emulator has threads runs in waves. A channel between two
    waves holds a whole launch, so it has no true depth.
    """

    def __init__(self, program: Program, source: str, true_depths: bool = False) -> None:
        super().__init__(program)
        self._source, self._true_depths = source, true_depths
        self._environment = emulator_environment(len(program.kernels))
        self._cuts = _wave_cuts(program)
        self._crossing = {c for c in program.channels if any(_spans(c, cut) for cut in self._cuts)}

    @property
    def frames_per_launch(self) -> int:
        crossing = sum(c.words * c.word_bytes for c in self._crossing)
        most = super().frames_per_launch
        return min(most, max(16 * _FIFO_BYTES // crossing, 1)) if crossing else most

    def _prelude(self) -> str:
        """Gives each channel a number and a depth, which the macros after them put to use."""
        frames, lines = self.frames_per_launch, []
        for number, channel in enumerate(self.program.channels):
            roomy = 0 if self._true_depths else min(_FIFO_BYTES // channel.word_bytes, 4096)
            whole = channel.words * frames + channel.depth if channel in self._crossing else 0
            lines.append(f"#define NUMBER_{channel.name} {number}")
            lines.append(f"#define DEPTH_{number} {max(channel.depth, roomy, whole)}")
        return "\n".join(
            [*lines, Path(__file__).with_name("emulator_prelude.cl").read_text("utf-8")]
        )

    def _load(self) -> Worker:
        worker = Worker("Intel's emulator", PLATFORM, self._environment)
        source = self._prelude() + self._source

        def build(target: Path) -> None:
            target.with_suffix(".cl").write_text(source, "utf-8")
            worker.call("build", source=str(target.with_suffix(".cl")), binary=str(target))

        recipe = metadata.version(PACKAGE) + _instruction_set() + source
        worker.call("load", binary=str(cached_build(".aocx", recipe, build)))
        return worker

    def launch(self, frames: int, buffers: Sequence[Array | None]) -> None:
        try:
            super().launch(frames, buffers)
        except KernelsBlocked as blocked:
            raise self._deadlock(blocked.calls) from None

    def _deadlock(self, calls: Sequence[int]) -> DeadlockError:
        waits = {}
        for call in calls:
            number, is_write = divmod(call - 1, 2)
            channel = self.program.channels[number]
            waits[channel.writer if is_write else channel.reader] = number
        return deadlock_error(self.program, waits)


def _spans(channel: ChannelSpec, cut: int) -> bool:
    return (channel.writer < cut) != (channel.reader < cut)


def _wave_cuts(program: Program) -> list[int]:
    """The first kernel of each later wave. A cut goes where the least data crosses it, and never
    between kernels that talk both ways."""

    def crossing(cut: int) -> float:
        spanning = (channel for channel in program.channels if _spans(channel, cut))
        return sum(c.words * c.word_bytes if c.writer < c.reader else math.inf for c in spanning)

    cuts = [0]
    while (limit := cuts[-1] + _MAX_CONCURRENT) < len(program.kernels):
        cuts.append(min(range(limit, limit - _MAX_CONCURRENT // 2, -1), key=crossing))
    return cuts[1:]
