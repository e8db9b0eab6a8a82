"""Moves the longest FIFOs to DRAM when the chip's RAM runs out."""

from dataclasses import replace

from onnx_fpga.expansions.spill import Spill
from onnx_fpga.ir.shape import divisors
from onnx_fpga.schedule.pipeline import Channel, Instance, Pipeline

_LONGEST_BLOCK = 1024
_SHORTEST_BLOCK = 8
_SHALLOW = 32


def spill_fifos(pipeline: Pipeline) -> Pipeline:
    """Spills FIFOs until the design fits, the largest savings first, then splits every spill into
    its two kernels.

    A FIFO can go only if it always holds enough words to hide the trip to DRAM and back. A skip
    connection does, so the timetable stays as it was.
    """
    target = pipeline.target
    excess = pipeline.resources.ram_blocks - target.room.ram_blocks
    options = [(c, spill) for c in pipeline.depths if excess > 0 and (spill := _spill(pipeline, c))]

    def saving(channel: Channel, spill: Spill) -> int:
        on_chip = target.channel_cost(channel.word, pipeline.depths[channel])
        return (on_chip.ram_blocks - spill.cost.ram_blocks) * pipeline.replicas

    spills = {}
    for channel, spill in sorted(options, key=lambda option: -saving(*option)):
        if excess > 0 and saving(channel, spill) > 0:
            spills[channel], excess = spill, excess - saving(channel, spill)
    depths, instances = dict(pipeline.depths), []
    for instance in pipeline.instances:
        inputs = list(instance.inputs)
        for port, channel in enumerate(instance.inputs):
            if spill := spills.get(channel):
                inputs[port] = Channel(channel.stream)
                depths[channel] = _SHALLOW
                depths[inputs[port]] = _SHALLOW + spill.halves[1].latency * target.reserves_room
                job = f"spill{port + 1 if port else ''}"
                instances += _split(instance.helper(job, spill, [channel], [inputs[port]]), depths)
        instances += _split(replace(instance, inputs=tuple(inputs)), depths)
    return replace(pipeline, instances=tuple(instances), depths=depths)


def _spill(pipeline: Pipeline, channel: Channel) -> Spill | None:
    target, stream = pipeline.target, channel.stream
    in_flight = 3 * target.dram_latency * stream.words // pipeline.period
    longest = min(_LONGEST_BLOCK, (pipeline.backlogs.get(channel, 0) - in_flight) // 2)
    blocks = [n for n in divisors(stream.words) if _SHORTEST_BLOCK <= n <= longest]
    options = (Spill(target, stream, pipeline.depths[channel], n) for n in blocks)
    return min(options, key=lambda spill: (spill.dram_bytes, -spill.block), default=None)


def _split(instance: Instance, depths: dict[Channel, int]) -> list[Instance]:
    if not isinstance(spill := instance.engine, Spill):
        return [instance]
    writer, reader = spill.halves
    full, free = Channel(spill.signals), Channel(spill.signals)
    depths[full] = depths[free] = spill.blocks + 1
    return [
        instance.helper("store", writer, [*instance.inputs, free], [full]),
        replace(instance, engine=reader, inputs=(full,), outputs=(*instance.outputs, free)),
    ]
