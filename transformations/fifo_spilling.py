"""Moves the longest FIFOs to DRAM when the chip's RAM runs out."""

from dataclasses import replace

from onnx_fpga.expansions.spill import Spill
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.costs import channel_cost
from onnx_fpga.hardware.dram import DRAM_LATENCY
from onnx_fpga.hardware.pipeline import Channel, Kernel, Pipeline
from onnx_fpga.ir.shape import divisors

_LONGEST_BLOCK = 1024
_SHORTEST_BLOCK = 8
_SHALLOW = 32


def spill_fifos(pipeline: Pipeline, board: Board) -> Pipeline:
    """Spills FIFOs until the design fits, the largest savings first, then splits every spill into
    its two kernels.

    A FIFO can go only if it always holds enough words to hide the trip to DRAM and back. A skip
    connection does, so the timetable stays as it was.
    """
    excess = pipeline.resources(board).ram_blocks - board.free_ram_blocks
    options = [
        (c, spill) for c in pipeline.depths if excess > 0 and (spill := _spill(pipeline, c, board))
    ]

    def saving(channel: Channel, spill: Spill) -> int:
        on_chip = channel_cost(channel.word.bits, pipeline.depths[channel], board)
        return (
            on_chip.ram_blocks - spill.build("", board).resources.ram_blocks
        ) * pipeline.replicas

    spills = {}
    for channel, spill in sorted(options, key=lambda option: -saving(*option)):
        if excess > 0 and saving(channel, spill) > 0:
            spills[channel], excess = spill, excess - saving(channel, spill)
    depths, kernels = dict(pipeline.depths), []
    for kernel in pipeline.kernels:
        inputs = list(kernel.inputs)
        for port, channel in enumerate(kernel.inputs):
            if channel in spills:
                inputs[port] = Channel(channel.stream)
                depths[channel] = depths[inputs[port]] = _SHALLOW
                name = f"{kernel.name}/spill{port + 1 if port else ''}"
                kernels += _split(
                    Kernel(name, spills[channel], (channel,), (inputs[port],)), depths
                )
        kernels += _split(replace(kernel, inputs=tuple(inputs)), depths)
    return replace(pipeline, kernels=tuple(kernels), depths=depths)


def _spill(pipeline: Pipeline, channel: Channel, board: Board) -> Spill | None:
    in_flight = 3 * DRAM_LATENCY * channel.stream.words // pipeline.period
    longest = min(_LONGEST_BLOCK, (pipeline.backlogs.get(channel, 0) - in_flight) // 2)
    blocks = [n for n in divisors(channel.stream.words) if _SHORTEST_BLOCK <= n <= longest]
    options = (
        Spill(channel.stream, board.dram_port_bits, pipeline.depths[channel], n) for n in blocks
    )
    return min(options, key=lambda spill: (spill.dram.bytes_per_frame, -spill.block), default=None)


def _split(kernel: Kernel, depths: dict[Channel, int]) -> list[Kernel]:
    if not isinstance(spill := kernel.stage, Spill):
        return [kernel]
    writer, reader = spill.halves
    full, free = Channel(spill.signals), Channel(spill.signals)
    depths[full] = depths[free] = spill.blocks + 1
    return [
        Kernel(f"{kernel.name}/store", writer, (*kernel.inputs, free), (full,)),
        Kernel(kernel.name, reader, (full,), (*kernel.outputs, free), kernel.role),
    ]
