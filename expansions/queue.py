"""Queue: a stream that goes through DRAM, block by block."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from onnx_fpga.expansions.engine import Relay
from onnx_fpga.expansions.pair import Halves, Pair
from onnx_fpga.expansions.transfers import Load, Store, Turns
from onnx_fpga.hardware.blocks.buffer import Buffer, Order
from onnx_fpga.hardware.blocks.feeds import word_type
from onnx_fpga.ir.shape import ceil_div, divisors
from onnx_fpga.ir.steps import Steps
from onnx_fpga.ir.stream import Stream

_LONGEST_BLOCK, _SHORTEST_BLOCK = 1024, 8
# The Load waits for a whole block. Where that holds others up, it is at most this share of a round.
BLOCK_SHARE = 1 / 16


@dataclass(frozen=True, eq=False)
class Queue(Pair, Relay):
    """It holds at least `capacity` words. A block is stored in order, and loaded in runs of `run`
    words, which follow `order`. With no order, a block is one run and the queue is a FIFO.

    With a `delay`, it stands for a Delay of that many frames and for the FIFO before that. Its
    `result` then has the type of the Delay's.
    """

    capacity: int
    run: int = 1
    order: Order = ()
    delay: int = 0
    result: Stream | None = None

    def leanest(self, words: int, longest: float) -> Self | None:
        """The FIFO with the least traffic, of those whose blocks divide `words`."""
        shortest = 1 if self.delay else _SHORTEST_BLOCK
        blocks = (n for n in divisors(words) if shortest <= n <= min(longest, _LONGEST_BLOCK))
        queues = (replace(self, run=block) for block in blocks)
        return min(queues, key=lambda queue: (queue.dram_bytes, -queue.run), default=None)

    def in_loop(self, rounds: int) -> Self:
        return replace(self, stream=replace(self.stream, size=self.stream.size * rounds))

    @property
    def _block(self) -> int:
        return self.run * math.prod(count for count, stride in self.order if stride)

    @property
    def _replays(self) -> int:
        return math.prod(count for count, stride in self.order if not stride)

    @cached_property
    def halves(self) -> Halves:
        target = self.target
        blocks = self.stream.words // self._block
        runs = self._block // self.run
        # Room for the words on their way to and from DRAM, and for a block at either end.
        slots = ceil_div(self.capacity + 3 * target.dram_latency, self._block) + 2
        if self.delay:
            slots += -slots % blocks
        turns, counted = Turns(blocks, slots, self.delay), blocks if self.delay else slots
        buffer = Buffer(word_type(self.stream), self.run, slots * runs, target.board.dram_port_bits)
        load = Load(target, self.outputs[0], buffer, [(counted, runs), *self.order], turns)
        bursts = load.dram.bursts_per_frame
        store = Store(target, self.stream, buffer, [(counted * runs, 1)], turns, None, bursts)
        return Halves(store, load, slots + 1, slots + 1)

    @property
    def outputs(self) -> Sequence[Stream]:
        return [self.result or replace(self.stream, size=self.stream.size * self._replays)]

    @property
    def period(self) -> int:
        return self.stream.words * self._replays

    def read_pattern(self, port: int) -> Steps:
        return Steps.nested([(self.stream.words, self._replays)], 0, self.period, self.period)

    def write_pattern(self, port: int) -> Steps:
        return Steps.each(self.period, self._block * self._replays)
