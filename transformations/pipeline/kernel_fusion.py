"""Decides which engines share a kernel. There are three reasons to join them:

- Neighbours that take a word in every cycle gain only latency from the FIFO between them.
- On a feedback loop, each FIFO adds to the time for a round.
- Where the chip's logic is short, each kernel takes some.

Otherwise they stay apart, since a FIFO lets one ride out the other's stalls.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import groupby

import networkx as nx

from onnx_fpga.expansions.fork import Fork
from onnx_fpga.expansions.gearbox import Gearbox
from onnx_fpga.expansions.pair import Pair
from onnx_fpga.schedule.pipeline import Channel, Instance, Pipeline
from onnx_fpga.transformations.pipeline.cycle_closing import cycles_by_member
from onnx_fpga.transformations.pipeline.cycle_timing import returning
from onnx_fpga.transformations.pipeline.fused import Fused


def fuse_to_fit(pipeline: Pipeline, finish: Callable[[Pipeline], Pipeline]) -> Pipeline:
    """Fuses for speed, and for logic too if that is short. `finish` adds the FIFOs' logic."""
    fast, room = fuse_kernels(pipeline), pipeline.target.room.aluts
    if not pipeline.target.guest_saving:
        return finish(fast)
    if fast.resources.aluts <= room and (finished := finish(fast)).resources.aluts <= room:
        return finished
    return finish(fuse_kernels(pipeline, saves_logic=True))


def fuse_kernels(pipeline: Pipeline, saves_logic: bool = False) -> Pipeline:
    groups = _Groups(pipeline, saves_logic)
    groups.join_neighbours()
    for instance in pipeline.instances:
        groups.follow(instance)
    for instance in reversed(pipeline.instances):
        groups.lead(instance)
    return replace(pipeline, instances=tuple(groups.kernels()))


def _is_in_step(instance: Instance) -> bool:
    return not isinstance(instance.engine, Pair) and instance.engine.kernel.moves_a_word_each_step


class _Groups:
    """Each group has one of its hosts to stand for it. No path may leave a group and come back
    into it, for the kernel would wait for itself."""

    def __init__(self, pipeline: Pipeline, saves_logic: bool) -> None:
        self._pipeline, self._saves_logic = pipeline, saves_logic
        self._cycles = cycles_by_member(pipeline)
        self._writers = {c: x for x in pipeline.instances for c in x.outputs}
        self._readers = {c: x for x in pipeline.instances for c in x.inputs}
        self._hosts = {x: x for x in pipeline.instances}
        self._members = {x: [x] for x in pipeline.instances}
        self._paces: dict[Instance, Channel] = {}
        self._levels: dict[Instance, float] = {}

    def join_neighbours(self) -> None:
        """Joins each unbroken run of the pipeline's order that moves a word in every cycle."""

        def can_join(x: Instance) -> bool:
            keeps_pace = x.engine.period == self._pipeline.period and x not in self._cycles
            return keeps_pace and _is_in_step(x)

        for joins, neighbours in groupby(self._pipeline.instances, can_join):
            run = list(neighbours)
            if joins and {c for x in run for c in x.inputs} & {c for x in run for c in x.outputs}:
                for instance in run[1:]:
                    self._join(run[0], instance, None)

    def follow(self, guest: Instance) -> None:
        """Moves it into the group that writes its latest input, as suits a fork or a sum. A
        kernel's step waits for all of its inputs, so that is faster only if the others come sooner.
        """
        inputs = [c for c in self._on_cycle(guest, guest.inputs) if c is not self._back(guest)]
        levels = {c: self._level(guest, c) for c in inputs}
        if inputs and self._may_move(guest) and not guest.engine.dram:
            last = max(inputs, key=levels.__getitem__)
            host = self._hosts[self._writers[last]]
            shared = [c for c in inputs if self._hosts[self._writers[c]] is host]
            others = [levels[c] for c in inputs if c not in shared]
            comes_last = all(level < levels[last] for level in others)
            is_only_reader = {*shared} == {*self._on_cycle(guest, self._leaving(host))}
            paces = {self._pace_of(channel) for channel in shared}
            is_faster = comes_last and (is_only_reader or bool(others))
            is_safe = len(paces) == 1 and (comes_last or is_only_reader)
            if is_safe and self._gains(host, guest, last, is_faster):
                self._join(host, guest, *paces)
        host = self._hosts[guest]
        outside = (levels[c] for c in inputs if self._hosts[self._writers[c]] is not host)
        self._levels[host] = max(self._levels.get(host, 0), 1 + max(outside, default=0))

    def _level(self, reader: Instance, channel: Channel) -> float:
        """The most groups on a way to this channel. The way through another cycle is not known."""
        writer = self._writers[channel]
        is_known = self._cycles.get(writer) is self._cycles.get(reader)
        return self._levels[self._hosts[writer]] if is_known else math.inf

    def lead(self, guest: Instance) -> None:
        """Moves it into the group that reads its one output, as suits a reader of weights."""
        if len(guest.outputs) != 1 or not self._may_move(guest):
            return
        host = self._hosts[self._readers[channel := guest.outputs[0]]]
        # A kernel has one pointer to DRAM, and that of a port has a kernel to itself.
        has_pointer = any(member.engine.dram for member in self._members[host])
        if guest.engine.dram and (has_pointer or not guest.engine.own_depth):
            return
        is_only_input = self._on_cycle(host, self._arriving(host)) == [channel]
        if self._gains(host, guest, channel, is_only_input):
            self._join(host, guest, channel)

    def _may_move(self, guest: Instance) -> bool:
        is_alone = self._members.get(guest) == [guest]
        return is_alone and (self._saves_logic or guest in self._cycles) and not returning(guest)

    def _gains(self, host: Instance, guest: Instance, channel: Channel, is_faster: bool) -> bool:
        """Whether it can join, and is wanted. A fork or a gearbox adds next to no latency, and so
        always makes a round faster."""
        is_port = host.engine.dram and not host.engine.dram.buffer
        if is_port or isinstance(host.engine, Pair) or returning(host):
            return False
        if self._cycles.get(host) is not self._cycles.get(guest) and not guest.engine.own_depth:
            return False
        is_wanted = self._saves_logic or is_faster or isinstance(guest.engine, Fork | Gearbox)
        return is_wanted and (guest.engine.is_paced_by(channel.stream) or _is_in_step(guest))

    def _join(self, host: Instance, guest: Instance, pace: Channel | None) -> None:
        self._hosts[guest] = host
        self._members[host] += self._members.pop(guest)
        self._paces |= {guest: pace} if pace else {}

    def _pace_of(self, channel: Channel) -> Channel | None:
        """A writer that sends a word in each of its steps passes on its own pace."""
        writer = self._writers[channel]
        return self._paces.get(writer) if _is_in_step(writer) else channel

    def _back(self, member: Instance) -> Channel | None:
        return returning(member) if member in self._cycles else None

    def _on_cycle(self, member: Instance, channels: Iterable[Channel]) -> list[Channel]:
        """Those that lie on a member's cycle, or all if it has none."""
        cycle = self._cycles.get(member)
        return [c for c in channels if not cycle or {self._writers[c], self._readers[c]} <= cycle]

    def _arriving(self, host: Instance) -> list[Channel]:
        read = (channel for member in self._members[host] for channel in member.inputs)
        return [c for c in read if self._hosts[self._writers[c]] is not host]

    def _leaving(self, host: Instance) -> list[Channel]:
        written = (channel for member in self._members[host] for channel in member.outputs)
        return [c for c in written if self._hosts[self._readers[c]] is not host]

    def kernels(self) -> Iterable[Instance]:
        """An instance for each group, in topological order."""
        places = {instance: number for number, instance in enumerate(self._pipeline.instances)}
        flow = nx.DiGraph()
        for host, members in self._members.items():
            members.sort(key=places.__getitem__)
            sources = (self._writers[c] for c in self._arriving(host) if c is not self._back(host))
            flow.add_node(host)
            flow.add_edges_from((self._hosts[source], host) for source in sources)
        return map(self._kernel, nx.lexicographical_topological_sort(flow, places.__getitem__))

    def _kernel(self, host: Instance) -> Instance:
        if (members := tuple(self._members[host])) == (host,):
            return host
        ports = tuple(self._arriving(host)), tuple(self._leaving(host))
        engine = Fused(self._pipeline.target, {x: self._paces.get(x) for x in members}, *ports)
        return Instance(host.name, host.label, engine, *ports, members=members)
