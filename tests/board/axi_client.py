"""Runs inside the simulator: cocotbext-axi drives two designs at once, with pauses."""

import itertools
import json
import os
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource


@cocotb.test(timeout_time=100_000, timeout_unit="ns")
async def frames_come_back(top):
    frames = json.loads(Path(os.environ["FRAMES"]).read_text())
    top.rst.value = 1
    Clock(top.clk, 10, "ns").start()
    await ClockCycles(top.clk, 16)
    ends = {}
    for number, port in enumerate(frames):
        kind = AxiStreamSource if "_in" in port else AxiStreamSink
        ends[port] = kind(AxiStreamBus.from_prefix(top, port), top.clk)
        ends[port].set_pause_generator(itertools.cycle([1] * number + [0, 0, 1]))
    top.rst.value = 0
    for port in (port for port in frames if "_in" in port):
        for frame in frames[port]:
            await ends[port].send(bytes.fromhex(frame))
    for port in (port for port in frames if "_out" in port):
        assert [(await ends[port].recv()).tdata.hex() for _ in frames[port]] == frames[port]
