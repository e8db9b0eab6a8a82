"""The process that hosts OpenCL kernels. Hung kernels can only be stopped by ending it.

It runs as a script, and imports nothing from the package so that it starts quickly. Each request
is a JSON message, then one message of bytes for each input buffer; replies have the same form.
"""

import json
import os
import select
import struct
import sys
import threading
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

# The prelude writes to this descriptor.
REPORT_FD = 200
_POLL_SECONDS = 0.25


class Host:
    def __init__(self, connection: Connection, platform_name: str) -> None:
        self._connection = connection
        platforms = [p for p in cl.get_platforms() if p.name == platform_name]
        if not platforms:
            raise LookupError(f"OpenCL has no platform {platform_name!r}")
        self._device = platforms[0].get_devices()[0]
        self._context = cl.Context([self._device])
        self._program: Any = None
        self._kernels: dict[str, Any] = {}
        self._queues: list[Any] = []
        self._memories: list[Any] = []
        self._reports, writer = os.pipe()
        os.dup2(writer, REPORT_FD)

    def build(self, source: str, binary: str) -> dict[str, Any]:
        program = cl.Program(self._context, Path(source).read_text("utf-8"))
        self._program = program.build([f"-DREPORT_FD={REPORT_FD}", "-w"])
        Path(binary).write_bytes(self._program.binaries[0])
        return {}

    def load(self, binary: str) -> dict[str, Any]:
        if self._program is None:
            image = Path(binary).read_bytes()
            self._program = cl.Program(self._context, [self._device], [image]).build()
        return {}

    def allocate(self, size: int, has_data: bool) -> dict[str, Any]:
        """Adds a memory that lasts for every launch."""
        self._memories.append(self._buffer(size, has_data))
        return {}

    def launch(self, waves: list[list[dict[str, Any]]]) -> dict[str, Any]:
        """Runs the kernels of each wave at once, one wave after another."""
        calls = [call for wave in waves for call in wave]
        buffers = {
            c["name"]: self._buffer(c["bytes"], not c["is_output"]) for c in calls if c["bytes"]
        }
        buffers |= {
            c["name"]: self._memories[c["memory"]] for c in calls if c["memory"] is not None
        }
        for wave in waves:
            self._queues += [cl.CommandQueue(self._context) for _ in wave[len(self._queues) :]]
            events = [self._start(c, queue, buffers) for c, queue in zip(wave, self._queues)]
            if blocked := self._wait(events):
                return {"blocked": blocked}
        results = []
        for call in calls:
            if call["is_output"]:
                results.append(np.empty(call["bytes"], np.uint8))
                cl.enqueue_copy(self._queues[0], results[-1], buffers[call["name"]])
        return {"results": results}

    def _buffer(self, size: int, has_data: bool) -> Any:
        if not has_data:
            return cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self._context, flags, hostbuf=self._connection.recv_bytes())

    def _start(self, call: dict[str, Any], queue: Any, buffers: dict[str, Any]) -> Any:
        name = call["name"]
        if name not in self._kernels:
            self._kernels[name] = cl.Kernel(self._program, name)
        arguments = [buffers[name]] if name in buffers else []
        for position, value in enumerate([*arguments, *map(np.int32, call["counts"])]):
            self._kernels[name].set_arg(position, value)
        event = cl.enqueue_nd_range_kernel(queue, self._kernels[name], (1,), (1,))
        queue.flush()
        return event

    def _wait(self, events: list[Any]) -> list[int]:
        """Waits for the kernels. If they deadlock, gives the source lines at which they wait.

        A kernel that has waited long keeps reporting its line, and reports 0 when it moves again.
        They are deadlocked once every running kernel has reported repeatedly while none moved.
        """
        waiter = threading.Thread(target=cl.wait_for_events, args=(events,), daemon=True)
        waiter.start()
        reports: Counter[int] = Counter()
        running = len(events)
        while waiter.join(_POLL_SECONDS) or waiter.is_alive():
            if self._connection.poll():
                os._exit(1)  # The parent says nothing during a launch, so it has gone.
            for line in self._read_reports():
                reports = reports + Counter([line]) if line else Counter()
            before, running = running, sum(e.command_execution_status > 0 for e in events)
            if running != before:
                reports.clear()
            if running and sum(count >= 3 for count in reports.values()) == running:
                return list(reports)
        self._read_reports()
        return []

    def _read_reports(self) -> list[int]:
        data = b""
        while select.select([self._reports], [], [], 0)[0]:
            data += os.read(self._reports, 2**16)
        return [line for (line,) in struct.iter_unpack("i", data)]


def serve(connection: Connection, platform_name: str) -> None:
    host = None
    while True:
        try:
            host = host or Host(connection, platform_name)
            request = json.loads(connection.recv_bytes())
            reply = getattr(host, request.pop("command"))(**request)
        except (cl.Error, LookupError) as error:
            reply = {"error": str(error)}
        results = reply.pop("results", [])
        for message in (json.dumps(reply).encode(), *results):
            connection.send_bytes(message)
        if reply:
            return


if __name__ == "__main__":
    try:
        serve(Connection(int(sys.argv[1])), sys.argv[2])
    except (EOFError, ConnectionError):
        pass
    # A normal exit would wait for hung kernels.
    os._exit(0)
