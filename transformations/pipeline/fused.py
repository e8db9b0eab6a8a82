"""Fused: several engines in one kernel, with wires in place of the FIFOs between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from onnx_fpga.expansions.engine import Engine
from onnx_fpga.hardware.blocks.buffer import DramAccess
from onnx_fpga.ir.steps import Steps
from onnx_fpga.ir.stream import Stream
from onnx_fpga.kernel.builder import KernelBuilder, Rewired
from onnx_fpga.kernel.words import Word
from onnx_fpga.schedule.pipeline import Channel, Instance


@dataclass(frozen=True, eq=False)
class Fused(Engine):
    """`paces` has the members, in topological order. Those with no pace are hosts, whose steps are
    the kernel's. The others are guests: each takes one step for every word on its pace, a channel
    within the kernel. `arriving` and `leaving` are the channels at the kernel's ports."""

    paces: Mapping[Instance, Channel | None]
    arriving: Sequence[Channel]
    leaving: Sequence[Channel]

    @property
    def inputs(self) -> Sequence[Stream]:
        return [channel.stream for channel in self.arriving]

    @property
    def outputs(self) -> Sequence[Stream]:
        return [channel.stream for channel in self.leaving]

    def _paced_by(self, pace: Channel | None) -> list[Instance]:
        return [member for member, own in self.paces.items() if own is pace]

    @property
    def period(self) -> int:
        return self._paced_by(None)[0].engine.period

    @property
    def dram(self) -> DramAccess | None:
        return next(filter(None, (member.engine.dram for member in self.paces)), None)

    @property
    def weight_bytes(self) -> float:
        """That of the Loads which are no members."""
        engines = [member.engine for member in self.paces]
        return sum(x.weight_bytes - x.dram_bytes * bool(x.own_depth) for x in engines)

    def _pattern(self, channel: Channel) -> Steps:
        """The steps of the kernel in which a channel moves its words."""
        member, pace = next(
            (x, pace)
            for x, pace in self.paces.items()
            if channel in x.inputs + x.outputs and channel is not pace
        )
        if channel in member.inputs:
            own = member.engine.read_pattern(member.inputs.index(channel))
        else:
            own = member.engine.write_pattern(member.outputs.index(channel))
        return own.at(self._pattern(pace), self.period / member.engine.period) if pace else own

    def read_pattern(self, port: int) -> Steps:
        return self._pattern(self.arriving[port])

    def write_pattern(self, port: int) -> Steps:
        return self._pattern(self.leaving[port])

    def expand(self, kernel: KernelBuilder) -> None:
        """A guest is built at the place where its pace is read or written."""
        wires: dict[Channel, Word] = {}
        unbuilt = set(self.paces.values())

        def build(pace: Channel | None, place: KernelBuilder) -> None:
            if pace not in unbuilt:
                return
            unbuilt.remove(pace)
            members = self._paced_by(pace)
            is_only_host = pace is None and len(members) == 1
            for x in members:
                x.engine.expand(Rewired(place, partial(receive, x), partial(send, x), is_only_host))

        def receive(member: Instance, place: Rewired, port: int) -> Word:
            if (channel := member.inputs[port]) in self.arriving:
                return place.receive_outside(self.arriving.index(channel))
            build(channel, place)
            return wires[channel]

        def send(member: Instance, place: Rewired, port: int, value: Word) -> None:
            if (channel := member.outputs[port]) in self.leaving:
                return place.send_outside(self.leaving.index(channel), value)
            kind = member.engine.output_words[port].element
            wires[channel] = place.hand_over(member.label, value.to(kind))
            build(channel, place)

        build(None, kernel)
