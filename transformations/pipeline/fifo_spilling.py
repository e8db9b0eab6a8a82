"""Moves the longest FIFOs to DRAM when the chip's RAM runs out."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import networkx as nx

from onnx_fpga.expansions.feedback import Delay
from onnx_fpga.expansions.queue import BLOCK_SHARE, Queue
from onnx_fpga.schedule.pipeline import Channel, Instance, Pipeline
from onnx_fpga.transformations.pipeline.cycle_closing import cycles_of

_SHALLOW = 32
_RETIMINGS = 3


def spill_fifos(untimed: Pipeline, timed: Callable[[Pipeline], Pipeline]) -> Pipeline:
    """Has the FIFOs sized by `timed`, and spills them until the design fits, the largest savings
    first. A state that the search put in DRAM gets its Queue here too.

    On a cycle, kernels wait for a spill, so the timetable is made anew with it. Other FIFOs go only
    if the timetable can stay as it was.
    """
    pipeline = timed(untimed)
    for _ in range(_RETIMINGS):
        options = _Options(pipeline)
        if not (slow := {c: x for c, x in options.chosen(True).items() if c in options.rounds}):
            break
        untimed = replace(untimed, instances=tuple(_with_spills(untimed, slow, {})))
        pipeline = timed(untimed)
    depths = dict(pipeline.depths)
    instances = tuple(_with_spills(pipeline, _Options(pipeline).chosen(False), depths))
    return replace(pipeline, instances=instances, depths=depths)


class _Options:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._target = pipeline, pipeline.target
        self._outline = pipeline.outline or pipeline
        engines = ((x.inputs, x.engine) for x in pipeline.instances)
        self._delays = {inputs[0]: x for inputs, x in engines if isinstance(x, Delay)}

    @cached_property
    def rounds(self) -> Mapping[Channel, int]:
        """How often in a frame each channel's cycle goes round, if it is on one and is no state."""
        cycles = cycles_of(self._outline)
        return {c: cycle.passes for cycle in cycles for c in cycle.depths if c not in self._delays}

    @cached_property
    def _bridges(self) -> set[Channel]:
        """The channels that are the only way between their ends, so nothing races their words."""
        outline, flow = self._outline, nx.Graph()
        flow.add_edges_from((x, c) for x in outline.instances for c in (*x.inputs, *x.outputs))
        return {end for edge in nx.bridges(flow) for end in edge if isinstance(end, Channel)}

    def chosen(self, on_cycles: bool) -> dict[Channel, Queue]:
        pipeline, spills = self._pipeline, dict[Channel, Queue]()
        excess = pipeline.resources.ram_blocks - self._target.room.ram_blocks
        for channel, delay in self._delays.items():
            if delay.node.in_dram:
                spills[channel] = delay.queue(pipeline.depths[channel])
                excess -= self._saving(channel, spills[channel])
        if excess <= 0:
            return spills
        channels = (c for c in pipeline.depths if on_cycles or c not in self.rounds)
        possible = {
            c: self._for(c) for c in channels if c not in self._delays and self._ram_blocks(c)
        }
        options = [(self._saving(c, spill), c, spill) for c, spill in possible.items() if spill]
        for saving, channel, spill in sorted(options, key=lambda option: -option[0]):
            if excess > 0 and saving > 0:
                spills[channel], excess = spill, excess - saving
        return spills

    def _ram_blocks(self, channel: Channel) -> int:
        return self._target.channel_cost(channel.word, self._pipeline.depths[channel]).ram_blocks

    def _saving(self, channel: Channel, spill: Queue) -> int:
        return (self._ram_blocks(channel) - spill.cost.ram_blocks) * self._pipeline.replicas

    def _for(self, channel: Channel) -> Queue | None:
        target, stream, pipeline = self._target, channel.stream, self._pipeline
        depth, words = pipeline.depths[channel], stream.words // self.rounds.get(channel, 1)
        if channel in self.rounds:
            return Queue(target, stream, depth + 2 * words).leanest(words, words * BLOCK_SHARE)
        # A skip connection always holds enough words to hide the trip to DRAM and back.
        in_flight = 3 * target.dram_latency * words // pipeline.period
        hidden = (pipeline.backlogs.get(channel, 0) - in_flight) // 2
        may_wait = channel in pipeline.backlogs and channel in self._bridges
        longest = max(hidden, words * BLOCK_SHARE * may_wait)
        return Queue(target, stream, depth).leanest(words, longest)


def _with_spills(
    pipeline: Pipeline, spills: Mapping[Channel, Queue], depths: dict[Channel, int]
) -> Iterator[Instance]:
    for instance in pipeline.instances:
        inputs = list(instance.inputs)
        for port, channel in enumerate(instance.inputs):
            if not (spill := spills.get(channel)):
                continue
            depths[channel] = _SHALLOW
            if spill.delay:
                depths[instance.outputs[0]] += spill.least_depth
                instance = replace(instance, engine=spill)
            else:
                inputs[port] = Channel(channel.stream)
                depths[inputs[port]] = _SHALLOW + spill.least_depth
                job = f"spill{port + 1 if port else ''}"
                yield instance.helper(job, spill, [channel], [inputs[port]])
        moved = dict(zip(instance.inputs, inputs))
        members = (
            replace(m, inputs=tuple(moved.get(c, c) for c in m.inputs)) for m in instance.members
        )
        yield replace(instance, inputs=tuple(inputs), members=tuple(members))
