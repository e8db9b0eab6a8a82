"""A detour: an engine's input goes through DRAM, where a ring on the chip would have to be large.

The Load can replay a tensor, and can visit it in any order, but only in runs of neighbours. Where
the engine's order has no such runs, a small ring does the rest: either before the Store, so that
DRAM holds runs in the engine's order, or after the Load.

Here an order is a list of `Loop`s whose `step` is a distance in the tensor's own stream.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from onnx_fpga.expansions.engine import Engine
from onnx_fpga.expansions.feeding import Feed, Feeding, Ports
from onnx_fpga.expansions.queue import Queue
from onnx_fpga.hardware.blocks.buffer import beat_for
from onnx_fpga.hardware.blocks.feeds import element_type, stream_of
from onnx_fpga.hardware.blocks.gather import Gather, strides_of
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.graph import Tensor
from onnx_fpga.ir.shape import Shape, ceil_div, divisors
from onnx_fpga.ir.steps import Steps
from onnx_fpga.ir.stream import Loop, Stream, Walk
from onnx_fpga.ir.view import View
from onnx_fpga.kernel.builder import KernelBuilder

# Starting a burst takes about as long as moving this many bytes.
_BURST_BYTES = 32


class _Route(NamedTuple):
    """The tensor is `stored` in one order and `loaded` in another, and both end in the loops of a
    `run`. The engine's own order is `used`, and that of the tensor's stream is `source`."""

    stored: Sequence[Loop]
    loaded: Sequence[Loop]
    run: Sequence[Loop]
    used: Sequence[Loop]

    @property
    def source(self) -> list[Loop]:
        return _as_streamed(self.stored)

    @property
    def held(self) -> int:
        """The elements that the small ring must reorder at a time."""
        before = _unshared(self.source, self.stored)
        return _size(_real(before or _unshared(self.loaded, self.used)))


def detoured(target: Target, feed: Feed, iterations: int) -> Feed | None:
    """The same feed by way of DRAM. None unless it takes each element equally often, and would
    otherwise have a ring."""
    if not (gather := feed.gather) or gather.guards or not gather.address.is_affine:
        return None
    loops, lanes = (
        [replace(x, axis=0 if step else None, step=step) for x, step in zip(own, steps)]
        for own in (feed.walk.loops, feed.walk.lanes)
        for steps in [strides_of(gather.address, own)]
    )
    source = _as_streamed([*loops, *lanes])
    is_whole = tuple(x.step for x in source) == Shape(x.count for x in source).strides
    if not is_whole or _size(source) != feed.tensor.shape.size or lanes != _real(lanes):
        return None
    board, bits = target.board, element_type(feed.tensor).stored_bits

    def price(route: _Route) -> float:
        """Its shares of the RAM and of the bandwidth, by which the solver goes too."""
        run, beat = _size(route.run), beat_for(feed.tensor.dtype, 1, board.dram_port_bits)
        burst = ceil_div(run, beat.lanes) * beat.bytes + _BURST_BYTES
        traffic = (_size(route.stored) + _size(route.loaded)) / run * burst
        room = target.room.ram_blocks * board.ram_block_bits
        return 2 * route.held * bits / room + traffic / (target.dram_bytes_per_cycle * iterations)

    routes = [*_ring_before(loops, lanes), *_ring_after(loops, lanes)]
    useful = (route for route in routes if _unshared(route.stored, route.loaded))
    feeds = (_feed(target, feed, route, iterations) for route in sorted(useful, key=price))
    return next(filter(None, feeds), None)


def _ring_before(loops: list[Loop], lanes: list[Loop]) -> Iterator[_Route]:
    for outer, inner in _cuts(loops):
        used, run = [*outer, *inner, *lanes], [*inner, *lanes]
        yield _Route([*_as_streamed(outer), *run], used, run, used)


def _ring_after(loops: list[Loop], lanes: list[Loop]) -> Iterator[_Route]:
    for outer, run in _cuts(_as_streamed([*loops, *lanes])):
        stored = [*outer, *run]
        parts = {
            x: [y for y in stored if x.step <= y.step < x.step * x.count] for x in loops + lanes
        }
        timed, across = ([y for x in own for y in parts[x] or [x]] for own in (loops, lanes))
        first = next((n for n, loop in enumerate(timed) if loop in run), len(timed))
        inner = _as_streamed([*timed[first:], *across])
        yield _Route(stored, [*timed[:first], *inner], run, [*timed, *across])


def _cuts(loops: Sequence[Loop]) -> Iterator[tuple[list[Loop], list[Loop]]]:
    """Every way to part some inner loops, or the inner part of one, from the rest."""
    yield [*loops], []
    for n, loop in reversed([*enumerate(loops)]):
        if loop.axis is None:
            return
        for count in divisors(loop.count)[1:]:
            rest = Loop(loop.count // count, 0, loop.step * count, loop.ticks * count)
            yield (
                [*loops[:n], *[rest] * (rest.count > 1)],
                [replace(loop, count=count), *loops[n + 1 :]],
            )


def _feed(target: Target, feed: Feed, route: _Route, iterations: int) -> Feed | None:
    tensor, run, width = feed.tensor, _size(route.run), feed.walk.width
    stored, loaded = _unshared(route.stored, route.loaded), _unshared(route.loaded, route.stored)
    strides = dict(zip(stored, Shape(x.count for x in stored).strides))
    order = [(x.count, strides.get(x, 0) // run) for x in loaded if x not in route.run]

    def queue(lanes: int) -> Queue:
        return Queue(target, stream_of(tensor, lanes), _size(stored) // lanes, run // lanes, order)

    if route.loaded != route.used:
        gather = _gather(route.loaded, route.used, width, feed.walk.start)
        loads = [lanes for lanes in gather.load_widths() if run % lanes == 0]
        return Feed(tensor, gather.walk, feed.repeats, gather, lambda lanes: [queue(lanes)], loads)
    if run % width:
        return None
    shuffles: list[Engine] = []
    if route.source != route.stored:
        ticks = Shape(x.count for x in route.stored).strides
        paced = [replace(x, ticks=own // width) for x, own in zip(route.stored, ticks)]
        gather = _gather(_as_streamed(paced), paced, width)
        fast = (n for n in gather.load_widths() if tensor.shape.size // n <= iterations)
        if not (load := next(fast, None)):
            return None
        shuffles.append(Shuffle(target, tensor, gather, load))
    return Feed(tensor, feed.walk, feed.repeats, None, lambda lanes: [*shuffles, queue(lanes)])


def _gather(arriving: Sequence[Loop], used: Sequence[Loop], width: int, start: int = 0) -> Gather:
    """What a ring must do to serve the order `used`, whose last loops are `width` lanes."""
    axes = [loop for loop in used if loop in arriving]
    view = View.permutation([x.count for x in arriving], [arriving.index(x) for x in axes])
    visits = [Loop(x.count, axes.index(x) if x in axes else None, 1, x.ticks) for x in used]
    timed = next(n for n in range(len(used) + 1) if _size(used[n:]) == width)
    return Gather(view, Walk.of(view.result, visits[:timed], visits[timed:], start))


def _real(loops: Sequence[Loop]) -> list[Loop]:
    """Those that are no replays."""
    return [loop for loop in loops if loop.axis is not None]


def _as_streamed(loops: Sequence[Loop]) -> list[Loop]:
    return sorted(_real(loops), key=lambda loop: -loop.step)


def _size(loops: Sequence[Loop]) -> int:
    return math.prod(loop.count for loop in loops)


def _unshared(loops: Sequence[Loop], others: Sequence[Loop]) -> Sequence[Loop]:
    """An order from where it first differs from another."""
    return next((loops[n:] for n, (x, y) in enumerate(zip(loops, others)) if x != y), [])


@dataclass(frozen=True, eq=False)
class Shuffle(Engine):
    """The small ring before a Store. It takes `load` lanes."""

    tensor: Tensor
    gather: Gather
    load: int

    @cached_property
    def _feeding(self) -> Feeding:
        walk = self.gather.walk
        return Feeding({0: Feed(self.tensor, walk, 1, self.gather)}, [self.load], walk.visits)

    @property
    def inputs(self) -> Sequence[Stream]:
        return self._feeding.streams

    @property
    def outputs(self) -> Sequence[Stream]:
        return [stream_of(self.tensor, self.gather.walk.width)]

    @property
    def period(self) -> int:
        return self._feeding.period

    def read_pattern(self, port: int) -> Steps:
        return self._feeding.read_pattern(port)

    def write_pattern(self, port: int) -> Steps:
        return self._feeding.steps_of(self.gather.walk)

    def expand(self, kernel: KernelBuilder) -> None:
        ports = Ports(kernel, self._feeding, [self.tensor], [self.gather.walk])
        with ports.part("main"):
            ports.write(ports.read(0))
