"""Brings an engine the words that its walks ask for.

A word comes from the channel itself if the orders match, from a ROM for a constant, and otherwise
from a ring buffer. A constant or a tensor that lies in DRAM comes on a channel, from its suppliers.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from onnx_fpga.expansions.engine import Engine
from onnx_fpga.hardware.blocks.feeds import read_channel, read_rom, repeated, stream_of, word_type
from onnx_fpga.hardware.blocks.gather import Gather
from onnx_fpga.hardware.blocks.ring import Ring
from onnx_fpga.ir.graph import Node, Tensor
from onnx_fpga.ir.steps import Steps
from onnx_fpga.ir.stream import Stream, Walk
from onnx_fpga.ir.view import View
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.words import Word


@dataclass(frozen=True, eq=False)
class Feed:
    """An input that arrives on a channel. The engine uses each word of `walk` `repeats` times in a
    row. It has a `gather`, and so a ring, unless the channel delivers the words in that order.
    If it lies in DRAM, `suppliers` gives the engines that send it, for some lanes. With a ring,
    they can only have the lanes that are `offered`."""

    tensor: Tensor
    walk: Walk
    repeats: int
    gather: Gather | None
    suppliers: Callable[[int], Sequence[Engine]] | None = None
    offered: Sequence[int] = ()

    @property
    def load_widths(self) -> Sequence[int]:
        """The lanes that its ring can take."""
        assert self.gather is not None
        return self.offered if self.suppliers else self.gather.load_widths()

    def stream(self, load: int | None) -> Stream:
        """With `load` lanes into its ring, if it has one. DRAM sends a word for every visit."""
        if load and self.gather:
            return stream_of(self.tensor, load, size=self.gather.view.source.size)
        if self.suppliers:
            return stream_of(self.tensor, self.walk.width, size=self.walk.visits * self.walk.width)
        return stream_of(self.tensor, self.walk.width, self.walk.row)


def feeds_of(
    node: Node, walks: Sequence[Walk | None], windows: Mapping[int, View]
) -> dict[int, Feed] | None:
    """The inputs that arrive on channels, by their position among the node's inputs. None if the
    engine's words do not line up with one of its windows."""
    feeds = {}
    for position, (tensor, visits) in enumerate(zip(node.inputs, walks)):
        if visits is None or (tensor.value is not None and position not in node.in_dram):
            continue
        (walk, repeats), view = visits.without_repeats(), windows.get(position)
        if view is None and tensor.value is None and walk.row is None:
            view = View.permutation(walk.shape, range(len(walk.shape)))
        if (seen := walk.over(view.result) if view else walk) is None:
            return None
        feeds[position] = Feed(tensor, seen, repeats, Gather(view, seen) if view else None)
    return feeds


class Feeding:
    """The timetable of an engine and its buffers. Each spreads its work evenly over the period,
    and the engine starts once the slowest buffer is far enough ahead."""

    def __init__(
        self,
        feeds: dict[int, Feed],
        loads: Sequence[int],
        iterations: int,
        min_period: int = 1,
        drains: bool = False,
    ) -> None:
        self.feeds, self.iterations = feeds, iterations
        lanes = dict(zip((position for position, feed in feeds.items() if feed.gather), loads))
        self.streams = [feed.stream(lanes.get(position)) for position, feed in feeds.items()]
        buffered = [(n, feeds[n].gather, s) for n, s in zip(feeds, self.streams) if n in lanes]
        self.period = max([iterations, *(max(s.words, min_period) for _, _, s in buffered)])
        self.rings = {
            position: Ring(gather, word_type(stream), iterations, self.period, drains)
            for position, gather, stream in buffered
            if gather
        }

    @property
    def lag(self) -> int:
        return max((ring.lag for ring in self.rings.values()), default=0)

    def read_pattern(self, port: int) -> Steps:
        position, feed = list(self.feeds.items())[port]
        if ring := self.rings.get(position):
            return Steps.nested([(ring.words, 1)], 0, ring.words, self.period, self.lag - ring.lag)
        return self.steps_of(feed.walk)

    def steps_of(self, walk: Walk) -> Steps:
        loops = [(loop.count, loop.ticks) for loop in walk.loops]
        return Steps.nested(loops, walk.start, self.iterations, self.period, self.lag)


class Ports:
    """Where an engine reads its inputs and writes its result, however they are fed. Creating it
    adds each ring's loader to the kernel."""

    def __init__(
        self,
        kernel: KernelBuilder,
        feeding: Feeding,
        tensors: Sequence[Tensor],
        walks: Sequence[Walk | None],
    ) -> None:
        self._kernel, self._feeding, self._tensors, self._walks = kernel, feeding, tensors, walks
        self._ports = {position: port for port, position in enumerate(feeding.feeds)}
        self._lag, self._rams = feeding.lag, {}
        for position, ring in feeding.rings.items():
            with (
                kernel.part("load", self._lag - ring.lag),
                kernel.when(kernel.pace("load_pace", ring.words, feeding.period)),
            ):
                self._rams[position] = ring.load(kernel, self._ports[position])

    @contextmanager
    def part(self, name: str, delay: int = 0) -> Iterator[None]:
        """Encloses work that runs in every iteration, `delay` iterations behind the first part."""
        kernel, iterations, period = self._kernel, self._feeding.iterations, self._feeding.period
        start = delay * period // iterations
        with (
            kernel.part(name, self._lag + start),
            kernel.when(kernel.pace(f"{name}_pace", iterations, period, start)),
        ):
            yield

    def read(self, position: int) -> Word:
        """The next word of an input. Call it in one place, which must run at the iterations of
        that input's walk."""
        kernel, feeding, walk = self._kernel, self._feeding, self._walks[position]
        if (port := self._ports.get(position)) is None:
            assert walk is not None
            return read_rom(kernel, "weights", self._tensors[position], walk)

        def fetch() -> Word:
            if ring := feeding.rings.get(position):
                return ring.read(kernel, self._rams[position])
            return read_channel(kernel, port, feeding.streams[port])

        return repeated(kernel, feeding.feeds[position].repeats, fetch)

    def read_from(self, first: int) -> list[Word]:
        """The next word of this input, and of each after it."""
        return [self.read(position) for position in range(first, len(self._tensors))]

    def write(self, word: Word) -> None:
        self._kernel.send(0, word)
