"""The process that hosts OpenCL kernels. Hung kernels can only be stopped by ending it.

It runs as a script, and imports nothing from the package so that it starts quickly. Each request
is a JSON message, then one message of bytes for each input buffer; replies have the same form.

No command is given events to wait for: this process waits, and then queues what comes next. The
18.1 runtime allows only 20 dependencies a command, and 1,000 dependencies or queued kernels in all.
"""

import contextlib
import json
import os
import select
import struct
import sys
import threading
import traceback
from collections import Counter, deque
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

# The prelude writes to this descriptor.
REPORT_FD = 200
_POLL_SECONDS = 0.25
# A board's DMA needs host memory that is aligned to this many bytes.
_ALIGNMENT = 64


@dataclass
class Launch:
    """Queued work, and the buffers that must outlive it. `waves` are the calls yet to start."""

    waves: deque[list[dict[str, Any]]]
    buffers: dict[str, Any] = field(default_factory=dict)
    faults: dict[str, Any] = field(default_factory=dict)
    uploads: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    running: list[Any] = field(default_factory=list)
    downloads: list[Any] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)


def _aligned(size: int) -> Any:
    room = np.empty(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size]


def _find_device(platform_name: str) -> Any:
    with contextlib.suppress(cl.Error):  # OpenCL reports an empty list as an error.
        for platform in cl.get_platforms():
            for device in platform.get_devices() if platform.name == platform_name else ():
                return device
    raise LookupError(
        f"OpenCL has no device on the platform {platform_name!r}; `onnx-fpga doctor` says what "
        "to install"
    )


def _copy(queue: Any, target: Any, source: Any) -> Any:
    event = cl.enqueue_copy(queue, target, source, is_blocking=False)
    queue.flush()
    return event


class Host:
    def __init__(self, connection: Connection, platform_name: str) -> None:
        self._connection = connection
        self._device = _find_device(platform_name)
        self._context = cl.Context([self._device])
        self._program: Any = None
        self._kernels: dict[str, Any] = {}
        self._queues: list[Any] = []
        self._upload_queue = cl.CommandQueue(self._context)
        self._download_queue = cl.CommandQueue(self._context)
        self._memories: list[Any] = []
        self._launches: deque[Launch] = deque()
        self._reports, writer = os.pipe()
        os.dup2(writer, REPORT_FD)

    def probe(self) -> dict[str, Any]:
        return {"device": self._device.name}

    def build(self, source: str, binary: str) -> dict[str, Any]:
        program = cl.Program(self._context, Path(source).read_text("utf-8"))
        self._program = program.build([f"-DREPORT_FD={REPORT_FD}", "-w"])
        Path(binary).write_bytes(self._program.binaries[0])
        return {}

    def load(self, binary: str) -> dict[str, Any]:
        if self._program is None:
            image = Path(binary).read_bytes()
            self._program = cl.Program(self._context, [self._device], [image]).build()
        return {"kernels": self._program.kernel_names.split(";")}

    def allocate(self, size: int, has_data: bool) -> dict[str, Any]:
        """Adds a memory that lasts for every launch."""
        self._memories.append(cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size))
        if has_data:
            self._upload(self._memories[-1]).wait()
        return {}

    def submit(self, waves: list[list[dict[str, Any]]]) -> dict[str, Any]:
        """Uploads a launch's inputs, and starts it when the kernels of the one before have ended.
        Launches share their spill memories, so only their transfers may overlap."""
        launch = Launch(deque(waves))
        for call in (call for wave in waves for call in wave):
            if call["can_fault"]:
                launch.faults[call["name"]] = cl.Buffer(self._context, cl.mem_flags.WRITE_ONLY, 4)
            if call["memory"] is not None:
                launch.buffers[call["name"]] = self._memories[call["memory"]]
            elif call["bytes"]:
                buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, call["bytes"])
                launch.buffers[call["name"]] = buffer
                if call["is_output"]:
                    launch.outputs.append(buffer)
                else:
                    launch.uploads.append(self._upload(buffer))
        self._launches.append(launch)
        if len(self._launches) > 1 and (blocked := self._finish(self._launches[-2])):
            return {"blocked": blocked}
        for upload in launch.uploads:
            upload.wait()
        self._start_wave(launch)
        return {}

    def collect(self) -> dict[str, Any]:
        """Waits for the oldest launch."""
        if blocked := self._finish(self._launches[0]):
            return {"blocked": blocked}
        cl.wait_for_events(self._launches[0].downloads)
        return {"results": self._launches.popleft().results}

    def _start_wave(self, launch: Launch) -> None:
        wave = launch.waves.popleft() if launch.waves else []
        self._queues += [cl.CommandQueue(self._context) for _ in wave[len(self._queues) :]]
        launch.running = [self._start(c, q, launch) for c, q in zip(wave, self._queues)]

    def _finish(self, launch: Launch) -> list[int]:
        """Runs the waves to their end, and queues the downloads. Gives what `_wait` does."""
        while launch.running:
            if blocked := self._wait(launch.running):
                return blocked
            self._start_wave(launch)
        for buffer in [*launch.outputs, *launch.faults.values()][len(launch.results) :]:
            launch.results.append(result := _aligned(buffer.size))
            launch.downloads.append(_copy(self._download_queue, result, buffer))
        return []

    def _upload(self, buffer: Any) -> Any:
        self._connection.recv_bytes_into(data := _aligned(buffer.size))
        return _copy(self._upload_queue, buffer, data)

    def _start(self, call: dict[str, Any], queue: Any, launch: Launch) -> Any:
        name = call["name"]
        if name not in self._kernels:
            self._kernels[name] = cl.Kernel(self._program, name)
        dram, fault = (
            [own[name]] if name in own else [] for own in (launch.buffers, launch.faults)
        )
        for position, value in enumerate([*dram, *map(np.int32, call["counts"]), *fault]):
            self._kernels[name].set_arg(position, value)
        event = cl.enqueue_nd_range_kernel(queue, self._kernels[name], (1,), (1,))
        queue.flush()
        return event

    def _wait(self, events: list[Any]) -> list[int]:
        """Waits for the kernels. If they deadlock, gives the channel calls in which they wait.

        A kernel that has waited long keeps reporting its call, and reports 0 when it moves again.
        They are deadlocked once every running kernel has reported repeatedly while none moved.
        """
        waiter = threading.Thread(target=cl.wait_for_events, args=(events,), daemon=True)
        waiter.start()
        reports: Counter[int] = Counter()
        running = len(events)
        waiter.join(_POLL_SECONDS)
        while waiter.is_alive():
            if self._connection.poll():
                os._exit(1)  # The parent says nothing during a launch, so it has gone.
            for call in self._read_reports():
                reports = reports + Counter([call]) if call else Counter()
            before, running = running, sum(e.command_execution_status > 0 for e in events)
            if running != before:
                reports.clear()
            if running and sum(count >= 3 for count in reports.values()) == running:
                return list(reports)
            waiter.join(_POLL_SECONDS)
        self._read_reports()
        return []

    def _read_reports(self) -> list[int]:
        data = b""
        while select.select([self._reports], [], [], 0)[0]:
            data += os.read(self._reports, 2**16)
        return [call for (call,) in struct.iter_unpack("i", data)]


def serve(connection: Connection, platform_name: str) -> None:
    host = None
    while True:
        try:
            request = json.loads(connection.recv_bytes())
            host = host or Host(connection, platform_name)
            reply = getattr(host, request.pop("command"))(**request)
        except (cl.Error, LookupError) as error:
            # Leaving this block would free the queued copies, which waits for hung kernels.
            connection.send_bytes(json.dumps({"error": str(error)}).encode())
            os._exit(1)
        results = reply.pop("results", [])
        for message in (json.dumps(reply).encode(), *results):
            connection.send_bytes(message)


if __name__ == "__main__":
    try:
        serve(Connection(int(sys.argv[1])), sys.argv[2])
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    # A normal exit would wait for hung kernels.
    os._exit(1)
