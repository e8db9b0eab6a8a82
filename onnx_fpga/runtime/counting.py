"""Counts cycles by running the generated kernels."""

import math

from onnx_fpga.codegen.program import Program
from onnx_fpga.ir.types import Array
from onnx_fpga.progress import waiting
from onnx_fpga.reporting.simulation import FifoCount, KernelCount, Simulation
from onnx_fpga.runtime.frames import new_buffer
from onnx_fpga.runtime.simulator import Simulator

# Enough frames that a cycle of jitter is a small part of the interval that is measured.
_MEASURED_CYCLES = 2000


def count_cycles(program: Program, source: str) -> Simulation:
    """The frame time is what a run gains in length from more frames, once the pipeline is full.
    Timing never depends on data, so the inputs are zeros."""
    if not program.kernels:
        return Simulation(0, 0, (), ())
    simulator, pacing = Simulator(program, source, counts_cycles=True), _dram_cycles(program)

    def run(frames: int) -> tuple[Array, Array, Array]:
        buffers = [new_buffer(k.buffer, frames) if k.buffer else None for k in program.kernels]
        with waiting(f"Counting the cycles of {frames} frames"):
            tasks, fifos = simulator.execute(frames, buffers, pacing)
        return tasks["busy"], tasks["busy"] + tasks["stalled"] + tasks["latency"], fifos["peak"]

    _, first, _ = run(1)
    filling, frames = frames_to_measure(program, int(first.max()))
    busy_before, done_before, _ = run(filling)
    busy, done, peaks = run(filling + frames)
    interval = (done.max() - done_before.max()) / frames
    busy = (busy - busy_before) / frames
    return Simulation(
        math.ceil(round(interval / program.replicas, 1)),
        max(int(first.max()), math.ceil(pacing / program.replicas)),
        tuple(
            KernelCount(
                k.name, k.layer, float(own), max(float(interval - own), 0), k.latency, int(end)
            )
            for k, own, end in zip(program.kernels, busy, first)
        ),
        tuple(FifoCount(c.name, c.depth, int(peak)) for c, peak in zip(program.channels, peaks)),
    )


def frames_to_measure(program: Program, latency: int) -> tuple[int, int]:
    """The frames that fill the pipeline, and those to time after them."""
    period = max(kernel.period for kernel in program.kernels)
    filling = math.ceil(max(latency / period, _frames_held(program))) + 1
    return filling, max(filling, math.ceil(_MEASURED_CYCLES / period))


def _frames_held(program: Program) -> float:
    """The most frames that the kernels along one path keep in their buffers. A fast branch holds
    them for longer than its latency suggests, since its input comes at the bottleneck's pace."""
    arriving = [0.0] * len(program.kernels)
    for channel in program.channels:
        if channel.writer < channel.reader:
            writer = program.kernels[channel.writer]
            held = arriving[channel.writer] + writer.tail / writer.period
            arriving[channel.reader] = max(arriving[channel.reader], held)
    return max(arriving)


def _dram_cycles(program: Program) -> float:
    """What the bandwidth allows for a frame of every replica. Within a frame no port is held back,
    since those on a feedback loop take turns."""
    traffic = sum(kernel.dram_bytes_per_frame for kernel in program.kernels)
    return traffic / program.dram_bytes_per_cycle
