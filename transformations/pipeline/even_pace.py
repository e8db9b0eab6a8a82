"""A timetable for frames that are too long to time word by word. Every kernel spreads its steps
evenly over the frame time, so only when it starts is left to find."""

import math
from collections.abc import Callable
from typing import NamedTuple

from onnx_fpga.ir.steps import Steps
from onnx_fpga.schedule.pipeline import Channel, Instance, Pipeline


class _End(NamedTuple):
    """A kernel moves each word between these many cycles after its own start plus the word's even
    share of the frame time."""

    kernel: Instance
    earliest: float
    latest: float


class EvenPace:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._kernels = [k for k in pipeline.instances if not k.engine.own_depth]

        def end(kernel: Instance, steps: Steps) -> _End:
            stretch = pipeline.period / kernel.engine.period
            # A step waits for the next whole cycle.
            return _End(kernel, steps.earliest * stretch, steps.latest * stretch + 1)

        self._writes = {
            channel: end(kernel, kernel.engine.write_pattern(port))
            for kernel in self._kernels
            for port, channel in enumerate(kernel.outputs)
        }
        self._reads = {
            channel: end(kernel, kernel.engine.read_pattern(port))
            for kernel in self._kernels
            for port, channel in enumerate(kernel.inputs)
            if channel in self._writes
        }

    def levels(self, latency: Callable[[Instance], int]) -> dict[Channel, tuple[int, int]]:
        """The least and the most words in each FIFO."""
        writes, reads, pipeline = self._writes, self._reads, self._pipeline
        gaps = {c: w.latest + latency(w.kernel) - reads[c].earliest for c, w in writes.items()}
        starts: dict[Instance, float] = {}

        def level(channel: Channel) -> tuple[int, int]:
            write = writes[channel]
            read = reads[channel]
            rate = channel.stream.words / pipeline.period
            least = starts[read.kernel] - starts[write.kernel] - gaps[channel]
            most = least + write.latest - write.earliest + read.latest - read.earliest
            most += latency(write.kernel) * pipeline.target.reserves_room
            return math.floor(least * rate) - 1, math.ceil(most * rate) + 1

        # A short branch may wait at its start or at its end, whichever takes fewer bits.
        for kernel in reversed(self._kernels):
            latest = (starts[reads[c].kernel] - gaps[c] for c in kernel.outputs)
            starts[kernel] = min(latest, default=0)
        late = {channel: level(channel) for channel in writes}
        for kernel in self._kernels:
            earliest = (starts[writes[c].kernel] + gaps[c] for c in kernel.inputs if c in writes)
            starts[kernel] = max(earliest, default=starts[kernel])
        early = {channel: level(channel) for channel in writes}
        return min(late, early, key=lambda found: sum(found[c][1] * c.word.bits for c in found))
