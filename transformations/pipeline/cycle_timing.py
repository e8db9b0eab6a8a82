"""The timetable of the kernels on a cycle, which gives the time for a round and their FIFOs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnx_fpga.errors import LimitError
from onnx_fpga.expansions.engine import Engine
from onnx_fpga.expansions.feedback import Carry, Delay
from onnx_fpga.expansions.queue import Queue
from onnx_fpga.expansions.repeated import Repeated
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.steps import Steps
from onnx_fpga.ir.stream import Stream
from onnx_fpga.ir.types import Array
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.schedule.pipeline import Channel, Instance, Pipeline
from onnx_fpga.transformations.pipeline.fifo_sizing import SLACK, Clock, level

_FIRST, _LAST = 0, 1
# More words than this on one channel in a round are timed in runs of several.
_MOST_RUNS = 2**13
# Those that enter or leave a cycle are timed one by one.
_MOST_LISTED = 2**26
_WORTH_HOLDING = 3 / 4


def returning(instance: Instance) -> Channel | None:
    """The channel on which a kernel's earlier values come back, if it is a Delay or a Carry."""
    return instance.inputs[-1] if isinstance(instance.engine, Delay | Carry) else None


@dataclass(frozen=True, eq=False)
class Cycle(Engine):
    """Its `members` as the rest of the pipeline sees them. A step is a cycle of their timetable."""

    members: Sequence[Instance]
    depths: Mapping[Channel, int]
    passes: int
    round_time: int
    frame_time: int
    reads: Mapping[Channel, Steps]
    writes: Mapping[Channel, Steps]

    @property
    def inputs(self) -> Sequence[Stream]:
        return [channel.stream for channel in self.reads]

    @property
    def outputs(self) -> Sequence[Stream]:
        return [channel.stream for channel in self.writes]

    @property
    def period(self) -> int:
        return self.frame_time

    @cached_property
    def latency(self) -> int:
        return max(x.engine.latency for x in self.members if self.writes.keys() & x.outputs)

    def read_pattern(self, port: int) -> Steps:
        return [*self.reads.values()][port]

    def write_pattern(self, port: int) -> Steps:
        return [*self.writes.values()][port]

    def expand(self, kernel: KernelBuilder) -> None:
        raise TypeError("a cycle is several kernels; build its members")


class _Member:
    """A kernel in one round. What comes `back` to it was written `lag` rounds before, and a Carry
    reads its `first` input only once.

    A channel's words are timed in runs, of one word unless there are very many. `reads` and
    `writes` have the steps of each run's first word in one row, and of its last in another.
    """

    def __init__(
        self,
        instance: Instance,
        rounds: int,
        inner: Collection[Channel],
        skipped: Collection[Channel],
    ) -> None:
        engine, self.back, self.lag = instance.engine, returning(instance), 0
        self.latency, self.period = engine.latency, engine.period // rounds
        self.first: Channel | None = None
        self.is_delay, self.is_spill = isinstance(engine, Delay), isinstance(engine, Queue)
        if isinstance(engine, Delay):
            self.lag = engine.frames * rounds
        if isinstance(engine, Repeated) and engine.count == rounds:
            engine = engine.engine
        patterns = engine.read_pattern, engine.write_pattern
        if isinstance(engine, Carry) and rounds > 1:
            self.period, self.lag = engine.words, 1
            self.first = instance.inputs[0] if instance.inputs[1:] else None
            patterns = (lambda _: engine.write_pattern(0),) * 2

        def steps(pattern: Steps, channel: Channel) -> Array:
            words = channel.stream.words // (1 if channel is self.first else rounds)
            run = _run_length(words) if channel in inner else 1
            _check_listed(words // run)
            starts = np.arange(0, words, run)
            return np.stack([pattern.of(starts), pattern.of(np.minimum(starts + run, words) - 1)])

        self.reads, self.writes = (
            {
                channel: steps(pattern(port), channel)
                for port, channel in enumerate(channels)
                if channel not in skipped
            }
            for pattern, channels in zip(patterns, (instance.inputs, instance.outputs))
        )
        # A spill or an inner loop could overlap its rounds, but here the next one waits for it.
        self.period = max(self.period, *(int(own.max()) + 1 for own in self.writes.values()))


def _check_listed(words: int) -> None:
    if words > _MOST_LISTED:
        raise LimitError(
            f"a round sends {words:,} words into or out of a feedback loop, and the limit is "
            f"{_MOST_LISTED:,}"
        )


def _run_length(words: int) -> int:
    return ceil_div(words, _MOST_RUNS)


class _Timetable:
    """When each run of a round is `sent` into a kernel's pipeline, and when it is `read`. Every
    round is the same, `time` cycles later."""

    def __init__(self, members: Sequence[_Member], time: int) -> None:
        self._members, self.time = members, time
        self._latencies = {c: member.latency for member in members for c in member.writes}
        self._readers = {c: member for member in members for c in member.reads}
        self._inner = [channel for channel in self._latencies if channel in self._readers]
        self.sent: dict[Channel, Array] = {}
        self.read: dict[Channel, Array] = {}

    def _lag(self, channel: Channel) -> int:
        reader = self._readers[channel]
        return reader.lag if channel is reader.back else 0

    def _gap(self, channel: Channel) -> int:
        """The least by which a word's `read` follows its `sent`."""
        return self._latencies[channel] - self._lag(channel) * self.time

    def _arrival(self, channel: Channel) -> Array:
        return np.asarray(self.sent[channel][_LAST] + self._gap(channel))

    def _place(self, member: _Member, bounds: Sequence[tuple[Array, Array]], late: bool) -> None:
        clock = Clock(member.period, self.time, bounds, late)
        self.read |= {channel: clock.times(steps) for channel, steps in member.reads.items()}
        self.sent |= {channel: clock.times(steps) for channel, steps in member.writes.items()}

    def run_early(self) -> int:
        """Runs each kernel once its words have come. Gives the most by which a word that goes
        backwards is then late, for each round that it skips."""
        start = np.zeros(1, np.int64)
        for member in self._members:
            arrived = [c for c in member.reads if c in self.sent]
            bounds = [(member.reads[c][_FIRST], self._arrival(c)) for c in arrived]
            self._place(member, [(start, start), *bounds], late=False)
        return max(
            ceil_div(int((self._arrival(c) - self.read[c][_FIRST]).max()), self._lag(c))
            for c in self._inner
            if self._lag(c)
        )

    def late(self, holds_results: bool) -> _Timetable:
        """With each kernel held back as far as its readers allow, so that fewer words wait."""
        table = copy(self)
        table.sent, table.read = dict(self.sent), dict(self.read)
        table._run_late(holds_results)
        return table

    def _run_late(self, holds_results: bool) -> None:
        for member in reversed(self._members):
            bounds = [
                (steps[_LAST], self.read[c][_FIRST] - self._gap(c))
                for c, steps in member.writes.items()
                if c in self._readers
            ]
            # What goes to a Delay has its place already.
            kept = [
                c
                for c in member.writes
                if (self._readers[c].is_delay if c in self._readers else not holds_results)
            ]
            bounds += [(member.writes[c][_LAST], self.sent[c][_LAST]) for c in kept]
            # A spill takes its words as they come, and they wait in DRAM.
            taken = {c: self.read[c] for c in member.reads if member.is_spill}
            if member.is_delay or not member.lag:
                self._place(member, bounds, late=True)
            self.read |= taken

    def depths(self, rounds: int) -> dict[Channel, int]:
        """A word counts from the start of its step, which holds however short the latency is."""
        depths = {}
        for c in self._inner:
            taken = self.read[c][_LAST] + self._lag(c) * self.time
            runs = level(self.sent[c][_FIRST], taken, self.time).most
            words = c.stream.words // rounds
            # What a Delay keeps must all fit when a launch ends.
            kept = self._lag(c) * words * (rounds == 1 or self._lag(c) > 1)
            depths[c] = max(runs * _run_length(words), kept) + SLACK
        return depths


def _fastest(members: Sequence[_Member]) -> _Timetable:
    """Words that come back late hold up the next round. That either settles, or goes on by as much
    as a round lacks in time."""
    time, passes = max(member.period for member in members), sum(m.lag > 0 for m in members) + 2
    while True:
        timetable = _Timetable(members, time)
        for _ in range(passes):
            if (lateness := timetable.run_early()) <= 0:
                return timetable
        time += lateness


def _leanest(early: _Timetable, rounds: int) -> _Timetable:
    """Holding back what leaves the cycle adds to the latency, so it must save much."""

    def bits(table: _Timetable) -> int:
        return sum(depth * c.word.bits for c, depth in table.depths(rounds).items())

    prompt, held = min(early.late(False), early, key=bits), early.late(True)
    return held if bits(held) < _WORTH_HOLDING * bits(prompt) else prompt


def _waiting_for_dram(
    target: Target, instances: Sequence[Instance], rounds: int, table: _Timetable
) -> int:
    """What a round gains where its kernels together ask more of DRAM than it gives."""
    changes: Counter[int] = Counter()
    for x in instances:
        if moved := (x.engine.dram_bytes + x.engine.weight_bytes) / rounds:
            times = [table.read[c] for c in x.inputs if c in table.read]
            times += [table.sent[c] for c in x.outputs]
            start, stop = min(int(t.min()) for t in times), max(int(t.max()) for t in times) + 1
            rate = math.ceil(moved / (stop - start))
            changes.update({start: rate, stop: -rate})
    moments = sorted(changes)
    demands = np.cumsum([changes[moment] for moment in moments[:-1]])
    return int(np.maximum(demands / target.dram_bytes_per_cycle - 1, 0) @ np.diff(moments))


def timed_cycle(pipeline: Pipeline, instances: Sequence[Instance], rounds: int) -> Instance:
    """One instance for the kernels of a cycle, which goes round `rounds` times a frame. They are in
    topological order, apart from what comes back."""
    inner = {c for x in instances for c in x.inputs} & {c for x in instances for c in x.outputs}
    # Weights from DRAM are always there, and have no place in a timetable.
    weights = {c for x in pipeline.instances if x.engine.own_depth for c in x.outputs}
    members, target = [_Member(x, rounds, inner, weights) for x in instances], pipeline.target
    table = _leanest(_fastest(members), rounds)
    depths = table.depths(rounds)
    time = table.time + _waiting_for_dram(target, instances, rounds, table)
    firsts = {member.first for member in members}
    reads, writes = (
        {c: times[_FIRST] for c, times in side.items() if c not in depths}
        for side in (table.read, table.sent)
    )
    start = min(int(times[0]) for times in (*reads.values(), *writes.values()))
    # A Carry takes in the whole of the last round's result before it starts the next frame.
    returns = [table.sent[m.back] for m in members if m.back and m.lag == 1 < rounds]
    closing = max((int(np.ptp(times)) + 1 for times in returns), default=0)
    frame_time = rounds * time + closing

    def pattern(channel: Channel, times: Array) -> Steps:
        if channel in firsts or rounds == 1:
            return Steps.listed(times - start, frame_time)
        return Steps.listed(times - start, time).in_rounds(len(times), rounds, time, closing)

    ends = ({c: pattern(c, times) for c, times in side.items()} for side in (reads, writes))
    cycle = Cycle(target, instances, depths, rounds, time, frame_time, *ends)
    head = next(x for x in instances if returning(x))
    return Instance(head.name, head.label, cycle, tuple(reads), tuple(writes))
