"""Repeated: any engine, run several times in each frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from onnx_fpga.expansions.engine import Engine, Knobs
from onnx_fpga.expansions.pair import Pair
from onnx_fpga.hardware.blocks.buffer import DramAccess
from onnx_fpga.ir.steps import Steps
from onnx_fpga.ir.stream import Stream
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.cost import Resources


def repeated(engine: Engine, rounds: int) -> Engine:
    if rounds == 1:
        return engine
    if isinstance(engine, Pair):
        return engine.in_loop(rounds)
    return Repeated(engine.target, engine, rounds)


def _lengthened(stream: Stream, rounds: int) -> Stream:
    return replace(stream, size=stream.size * rounds)


@dataclass(frozen=True, eq=False)
class Repeated(Engine):
    """A kernel's counters wrap, so it is the engine's own kernel with a longer period.

    A kernel with a tail reads the next round's words before it has written all of this one's. On a
    cycle those never come. With `drains`, it finishes each round before it starts the next.
    """

    engine: Engine
    count: int
    drains: bool = False

    @property
    def rounds(self) -> int:
        return self.count * self.engine.rounds

    @cached_property
    def _round_period(self) -> int:
        return self.engine.period + (self.engine.kernel.tail if self.drains else 0)

    @property
    def period(self) -> int:
        return self.count * self._round_period

    @cached_property
    def inputs(self) -> Sequence[Stream]:
        return [_lengthened(stream, self.count) for stream in self.engine.inputs]

    @cached_property
    def tensor_inputs(self) -> Sequence[Stream]:
        return [_lengthened(stream, self.count) for stream in self.engine.tensor_inputs]

    @cached_property
    def outputs(self) -> Sequence[Stream]:
        return [_lengthened(stream, self.count) for stream in self.engine.outputs]

    def _in_rounds(self, steps: Steps, stream: Stream) -> Steps:
        drain = self._round_period - self.engine.period
        return steps.in_rounds(stream.words, self.count, self._round_period, drain)

    def read_pattern(self, port: int) -> Steps:
        return self._in_rounds(self.engine.read_pattern(port), self.engine.inputs[port])

    def write_pattern(self, port: int) -> Steps:
        return self._in_rounds(self.engine.write_pattern(port), self.engine.outputs[port])

    def is_paced_by(self, stream: Stream) -> bool:
        return self.engine.is_paced_by(replace(stream, size=stream.size // self.count))

    @property
    def kind(self) -> str:
        return self.engine.kind

    @property
    def knobs(self) -> Knobs:
        return self.engine.knobs

    @property
    def dram(self) -> DramAccess | None:
        once = self.engine.dram
        return once and replace(once, beats_per_frame=once.beats_per_frame * self.count)

    @property
    def own_depth(self) -> int | None:
        return self.engine.own_depth

    @cached_property
    def suppliers(self) -> Mapping[int, Sequence[Engine]]:
        once = self.engine.suppliers
        return {port: [repeated(x, self.count) for x in engines] for port, engines in once.items()}

    @cached_property
    def footprint(self) -> tuple[Resources, float]:
        used, dram_bytes = self.engine.footprint
        return used, dram_bytes * self.count

    def expand(self, kernel: KernelBuilder) -> None:
        with kernel.draining(self.engine.period, self._round_period - self.engine.period):
            self.engine.expand(kernel)
