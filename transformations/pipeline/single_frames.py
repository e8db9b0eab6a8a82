"""Spends the time that a goal leaves over on RAM: where frames need not overlap, a buffer or a FIFO
holds only one. Both passes leave a pipeline alone unless it has been `allowed` more time."""

import math
from dataclasses import replace

from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.schedule.pipeline import Pipeline
from onnx_fpga.transformations.pipeline.cycle_closing import cycles_by_member, drained
from onnx_fpga.transformations.pipeline.fifo_sizing import SLACK


def drain_frames(pipeline: Pipeline) -> Pipeline:
    """Has every kernel finish a frame before it reads the next, as those on a cycle do already."""
    if not pipeline.allowed:
        return pipeline
    cycles = cycles_by_member(pipeline)
    instances = (x if x in cycles else replace(x, engine=drained(x, 1)) for x in pipeline.instances)
    return replace(pipeline, instances=tuple(instances))


def space_frames(pipeline: Pipeline) -> Pipeline:
    """Each frame keeps its timetable, but the next one starts several frame times later. A FIFO
    then holds that many times fewer frames."""
    if (most := pipeline.allowed // pipeline.period) < 2:
        return pipeline
    target, depths = pipeline.target, pipeline.depths
    in_ram = (c for c in pipeline.backlogs if target.channel_cost(c.word, depths[c]).ram_blocks)
    frames = {c: math.ceil(depths[c] / c.stream.words) for c in in_ram}

    def shortened(spacing: int) -> Pipeline:
        needed = {c: ceil_div(n, spacing) * c.stream.words + SLACK for c, n in frames.items()}
        shorter = {c: min(depth, needed.get(c, depth)) for c, depth in depths.items()}
        # A FIFO may now run empty, so none can hide a trip to DRAM.
        backlogs = dict.fromkeys(pipeline.backlogs, 0)
        return replace(pipeline, depths=shorter, backlogs=backlogs, paced=spacing * pipeline.period)

    spacings = sorted({min(n, most) for n in frames.values()} - {1})
    return min([pipeline, *map(shortened, spacings)], key=lambda x: x.resources.ram_blocks)
