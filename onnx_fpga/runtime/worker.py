"""The parent's side of the process that hosts OpenCL kernels."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from onnx_fpga.errors import RunnerError
from onnx_fpga.ir.types import Array


class KernelsBlocked(RunnerError):
    """Every running kernel waits in one of these channel calls, as the prelude numbers them."""

    def __init__(self, calls: Sequence[int]) -> None:
        super().__init__(f"the kernels are blocked in the channel calls {calls}")
        self.calls = calls


@dataclass(frozen=True)
class TimeLimit:
    """How long one request may take, and what to tell the user when it takes longer."""

    seconds: float
    advice: str


class Worker:
    """A fresh interpreter, since a forked child's kernels never finish. Any fault ends it, so no
    word that is left in a channel can reach a later run."""

    def __init__(
        self,
        title: str,
        platform: str,
        environment: Mapping[str, str],
        limit: TimeLimit | None = None,
    ) -> None:
        self._title, self._owner, self.limit = title, os.getpid(), limit
        self._connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        script = Path(__file__).with_name("opencl_worker.py")
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(script), str(theirs.fileno()), platform],
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # Ctrl-C goes to the parent, which then ends the worker.
        )
        theirs.close()
        self.stop = weakref.finalize(self, _end, self._owner, self._process, self._log)

    @property
    def is_usable(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    def call(
        self,
        command: str,
        inputs: Sequence[Array] = (),
        outputs: Sequence[Array] = (),
        **arguments: Any,
    ) -> dict[str, Any]:
        """Sends a request with its input buffers, and fills the output buffers."""
        with self._timed(self.limit) if self.limit else nullcontext():
            return self._exchange({"command": command, **arguments}, inputs, outputs)

    @contextmanager
    def _timed(self, limit: TimeLimit) -> Iterator[None]:
        """Ending the worker ends the request, wherever its runtime is stuck."""
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            self._process.kill()

        (timer := threading.Timer(limit.seconds, expire)).start()
        try:
            yield
        except RunnerError:
            if not expired.is_set():
                raise
            message = f"{self._title} gave no answer in {limit.seconds:.0f} s. {limit.advice}"
            raise RunnerError(message) from None
        finally:
            timer.cancel()

    def _exchange(
        self, request: dict[str, Any], inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> dict[str, Any]:
        try:
            self._connection.send_bytes(json.dumps(request).encode())
            for buffer in inputs:
                self._connection.send_bytes(buffer.reshape(-1).view("u1").data)
            reply: dict[str, Any] = json.loads(self._connection.recv_bytes())
            if "error" in reply:
                raise RunnerError(f"{self._title} failed: {reply['error'][:2000]}")
            if "blocked" in reply:
                raise KernelsBlocked(reply["blocked"])
            for buffer in outputs:
                self._connection.recv_bytes_into(buffer.reshape(-1).view("u1").data)
        except (EOFError, OSError):
            raise self._crash() from None
        except BaseException:
            self.stop()
            raise
        return reply

    def _crash(self) -> RunnerError:
        self._connection.close()  # A worker that is still alive ends when it sees this.
        status = self._process.wait()
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        self._log.seek(0)
        output = self._log.read().decode(errors="replace").strip()[-2000:]
        self.stop()
        return RunnerError(
            f"{self._title} stopped ({cause}). The next run starts it afresh; `onnx-fpga doctor` "
            f"checks the installation.\n{output}".strip()
        )


def _end(owner: int, process: subprocess.Popen[bytes], log: Any) -> None:
    if owner == os.getpid():
        process.kill()
        process.wait()
        log.close()
