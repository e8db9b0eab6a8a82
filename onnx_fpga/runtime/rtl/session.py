"""A running test bench. The design in it keeps its state for as long as the session lasts."""

import subprocess
import tempfile
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from onnx_fpga.runtime.rtl.verilator import PROGRAM

_ANSWER = "ends"


class Session:
    """`folder` holds the memory's image, and a file of words for each port. `failure` makes the
    error for a bench that stops, from its exit status and its output."""

    def __init__(
        self,
        bench: Path,
        files: Mapping[str, bytes],
        options: Mapping[str, object],
        failure: Callable[[int, str], Exception],
    ) -> None:
        self._failure = failure
        scratch = tempfile.TemporaryDirectory()
        self.folder = Path(scratch.name)
        for name, content in files.items():
            (self.folder / name).write_bytes(content)
        arguments = (f"{key}={value}" for key, value in {**options, "folder": self.folder}.items())
        self._process = subprocess.Popen(
            [str(bench / PROGRAM), *arguments],
            cwd=bench,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self.close = weakref.finalize(self, _end, self._process, scratch)

    def run(self, frames: int) -> list[int]:
        """Gives the fault's code or 0, and then the cycle in which each of the frames ends."""
        process, output = self._process, ""
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):  # What it printed says why it has gone.
            print(frames, file=process.stdin, flush=True)
        for line in process.stdout:
            if line.startswith(_ANSWER):
                return list(map(int, line.split()[1:]))
            output += line
        raise self._failure(process.wait(), output)

    def finish(self) -> None:
        """Lets the bench end by itself, and so complete its waveform."""
        output, _ = self._process.communicate()
        if self._process.returncode:
            raise self._failure(self._process.returncode, output)

    def kill(self) -> None:
        self._process.kill()


def _end(process: subprocess.Popen[str], scratch: tempfile.TemporaryDirectory[str]) -> None:
    with suppress(BrokenPipeError), scratch, process:
        process.kill()
