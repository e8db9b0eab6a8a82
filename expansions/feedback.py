"""Delay and Carry: the kernels that stand where a value comes back. Their input FIFO holds it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx_fpga.expansions.engine import Relay
from onnx_fpga.expansions.feeding import Feed, Ports
from onnx_fpga.expansions.node_engine import NodeEngine, TiledEngine
from onnx_fpga.expansions.queue import BLOCK_SHARE, Queue
from onnx_fpga.hardware.blocks.feeds import element_type, or_zeros
from onnx_fpga.hardware.blocks.space import Space, tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import feedback
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.stream import Stream, Walk
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import at, negated, within
from onnx_fpga.kernel.cost import Resources
from onnx_fpga.kernel.state import hold


@dataclass(frozen=True, eq=False)
class Delay(TiledEngine):
    """Sends zeros in the first `frames` after a reset, and reads nothing. So its input FIFO keeps
    that many frames ever after, also from one launch to the next. In DRAM, a Queue takes the place
    of both, once that FIFO's depth is known."""

    frames: int

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if isinstance(op := node.op, feedback.Delay):
            sizes = (op.shape.size,)
            yield from (cls(target, node, Space(sizes, tile), op.frames) for tile in tiles(sizes))

    def queue(self, capacity: int) -> Queue:
        """What stands for it in DRAM, and for an input FIFO of this depth."""
        (stream,), (result,) = self.inputs, self.outputs
        queue = Queue(self.target, stream, capacity, delay=self.frames, result=result)
        return queue.leanest(stream.words, stream.words * BLOCK_SHARE) or queue

    @cached_property
    def _likely_queue(self) -> Queue:
        return self.queue((self.frames + 2) * self.period)

    def _from_dram(self, feed: Feed) -> Feed:
        return feed

    @property
    def dram_bytes(self) -> float:
        return self._likely_queue.dram_bytes if self.node.in_dram else 0

    @cached_property
    def latency(self) -> int:
        return self._likely_queue.latency if self.node.in_dram else super().latency

    @cached_property
    def footprint(self) -> tuple[Resources, float]:
        """The search is told of the FIFO that holds the state."""
        if self.node.in_dram:
            return self._likely_queue.footprint
        return self.resources([self.frames * self.period]), 0

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        kind = element_type(self.node.output)
        is_filled = kernel.since_reset(self.frames * self.period)
        ports.write(or_zeros(kernel, is_filled, lambda: ports.read(0).to(kind)))


@dataclass(frozen=True, eq=False)
class Carry(TiledEngine):
    """Sends the first value, and then what comes back from each round. It drops what the last
    round returns, in one more pass. The space is [rounds, elements]."""

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if isinstance(op := node.op, feedback.Carry):
            for (lanes,) in tiles([op.item.size]):
                yield cls(target, node, Space((op.rounds, op.item.size), (1, lanes)))

    @property
    def passes(self) -> int:
        """The rounds of its loop."""
        return self.space.counts[0]

    @property
    def words(self) -> int:
        """Those of one round."""
        return self.space.counts[1]

    @property
    def iterations(self) -> int:
        return (self.passes + 1) * self.words

    @cached_property
    def walks(self) -> Sequence[Walk]:
        first = Space(self.space.sizes[1:], self.space.tile[1:])
        return [first.walk(), self.space.walk().at(self.words)]

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        kind = element_type(self.node.output)
        number = kernel.nest("round", [self.passes + 1, self.words]).position(0)
        with kernel.when(at(number, 0)):
            first = kernel.put(ports.read(0).to(kind))
        with kernel.when(negated(at(number, 0))):
            later = kernel.put(ports.read(1).to(kind))
        with kernel.when(within(number, 0, self.passes)):
            ports.write(hold("carried", first, later))


@dataclass(frozen=True, eq=False)
class LinkEnd(Relay):
    """Stands for one end of a link during the search. `join_links` then puts a channel there."""

    is_source: bool

    @property
    def inputs(self) -> Sequence[Stream]:
        return [] if self.is_source else [self.stream]

    @property
    def outputs(self) -> Sequence[Stream]:
        return [self.stream] if self.is_source else []

    @cached_property
    def footprint(self) -> tuple[Resources, float]:
        return Resources(), 0

    def expand(self, kernel: KernelBuilder) -> None:
        raise TypeError("a link is a channel, and has no kernel")
