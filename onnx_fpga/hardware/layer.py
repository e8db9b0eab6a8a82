"""A layer: an engine, and the buffers and ROMs that feed it, in one kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.costs import BASE_LATENCY
from onnx_fpga.hardware.counters import pace
from onnx_fpga.hardware.dram import DramAccess
from onnx_fpga.hardware.engine import Engine, Knobs, Ports
from onnx_fpga.hardware.feeds import hold, read_channel, read_rom
from onnx_fpga.hardware.ring import Gather, Ring
from onnx_fpga.hardware.stage import Stage
from onnx_fpga.hardware.syntax import all_of
from onnx_fpga.ir.graph import Tensor
from onnx_fpga.ir.ops import Lookup, MatMul, Recurrent
from onnx_fpga.ir.stream import Stream, Walk
from onnx_fpga.ir.types import Array
from onnx_fpga.ir.view import View

_RAM_LATENCY = 4


@dataclass(frozen=True, eq=False)
class Feed:
    """An input on a channel. It needs a `gather` unless a stream has the engine's order."""

    tensor: Tensor
    walk: Walk
    repeats: int
    gather: Gather | None


def feeds_of(engine: Engine) -> dict[int, Feed] | None:
    """The inputs that arrive on channels, by their position among the node's inputs. None if the
    engine's words do not line up with one of its windows."""
    feeds, node = {}, engine.node
    for position, (tensor, visits) in enumerate(zip(node.inputs, engine.inputs)):
        if visits is None or (tensor.value is not None and position != node.in_dram):
            continue
        (walk, repeats), view = visits.without_repeats(), engine.windows.get(position)
        if view is None and tensor.value is None and walk.as_stream(tensor.dtype) is None:
            view = View.permutation(walk.shape, range(len(walk.shape)))
        if (seen := walk.over(view.result) if view else walk) is None:
            return None
        feeds[position] = Feed(tensor, seen, repeats, Gather(view, seen) if view else None)
    return feeds


def load_knob(number: int) -> str:
    """The name in a schedule of the lanes of a layer's nth buffer."""
    return f"load{number + 1}" if number else "load"


@dataclass(frozen=True, eq=False)
class Layer(Stage):
    """`loads` gives the input lanes of each buffer. A layer with buffers takes at least
    `min_period` steps a frame."""

    engine: Engine
    feeds: dict[int, Feed]
    loads: tuple[int, ...] = ()
    min_period: int = 1

    @property
    def _buffered(self) -> list[tuple[int, Gather, int]]:
        gathers = [(position, f.gather) for position, f in self.feeds.items() if f.gather]
        return [(*gather, lanes) for gather, lanes in zip(gathers, self.loads)]

    @cached_property
    def period(self) -> int:
        loading = (
            max(gather.view.source.size // lanes, self.min_period)
            for _, gather, lanes in self._buffered
        )
        return max([self.engine.iterations, *loading])

    @cached_property
    def _rings(self) -> dict[int, Ring]:
        iterations = self.engine.iterations
        return {
            position: Ring(
                gather, self.feeds[position].tensor.dtype, lanes, iterations, self.period
            )
            for position, gather, lanes in self._buffered
        }

    @cached_property
    def _lag(self) -> int:
        return max((ring.lag for ring in self._rings.values()), default=0)

    @property
    def _drain_steps(self) -> int:
        drain = self.engine.drain
        return (drain - 1) * self.period // self.engine.iterations + 1 if drain else 0

    @property
    def kind(self) -> str:
        return type(self.engine).__name__

    @property
    def knobs(self) -> Knobs:
        loads: Knobs = {load_knob(n): lanes for n, lanes in enumerate(self.loads)}
        node = self.engine.node
        has_weights = isinstance(node.op, MatMul | Lookup | Recurrent) and any(
            tensor.value is not None for tensor in node.inputs[:2]
        )
        place: Knobs = {"weights": "chip" if node.in_dram is None else "dram"}
        return self.engine.knobs | loads | (place if has_weights else {})

    @property
    def dram(self) -> DramAccess | None:
        return self.engine.dram

    @property
    def tail(self) -> int:
        return self._lag + self._drain_steps

    @property
    def latency(self) -> int:
        return BASE_LATENCY + _RAM_LATENCY * bool(self.loads) + self.engine.latency

    @cached_property
    def inputs(self) -> Sequence[Stream]:
        return [
            Stream.dense(feed.tensor.dtype, feed.tensor.shape.size, self._rings[position].lanes)
            if feed.gather
            else _stream(feed.walk, feed.tensor)
            for position, feed in self.feeds.items()
        ]

    @cached_property
    def outputs(self) -> Sequence[Stream]:
        return [_stream(self.engine.output, self.engine.node.output)]

    def read_steps(self, port: int) -> Array:
        position, feed = list(self.feeds.items())[port]
        if ring := self._rings.get(position):
            return self._lag - ring.lag + np.arange(ring.words) * self.period // ring.words
        return self._steps_of(feed.walk)

    def write_steps(self, port: int) -> Array:
        return self._steps_of(self.engine.output)

    def _steps_of(self, walk: Walk) -> Array:
        return self._lag + walk.ticks() * self.period // self.engine.iterations

    def expand(self, kernel: KernelBuilder) -> None:
        memories = {position: ring.declare(kernel) for position, ring in self._rings.items()}
        for position, ring in self._rings.items():
            until = f"step < steps - {self._drain_steps + ring.lag}"
            with (
                kernel.when(all_of([_from_step(self._lag - ring.lag), until])),
                kernel.when(pace(kernel, "load", ring.words, self.period)),
            ):
                ring.load(kernel, memories[position], list(self.feeds).index(position))
        ports = Ports(
            [self._reader(kernel, n, memories.get(n)) for n in range(len(self.engine.inputs))],
            lambda word: kernel.send(0, word),
            f"step < steps - {self._drain_steps}" if self.engine.drain else "true",
        )
        with (
            kernel.when(_from_step(self._lag)),
            kernel.when(pace(kernel, "work", self.engine.iterations, self.period)),
        ):
            self.engine.expand(kernel, ports)

    def _reader(self, kernel: KernelBuilder, position: int, ring: str | None) -> Callable[[], str]:
        tensor, walk = self.engine.node.inputs[position], self.engine.inputs[position]

        def fetch() -> str:
            if ring:
                return self._rings[position].read(kernel, ring)
            port = list(self.feeds).index(position)
            return read_channel(kernel, port, self.inputs[port])

        def read() -> str:
            assert walk is not None
            if tensor.value is not None and position not in self.feeds:
                return read_rom(kernel, "weights", tensor.value, walk)
            word = kernel.word(tensor.dtype, walk.width)
            return hold(kernel, word, self.feeds[position].repeats, fetch)

        return read


def _stream(walk: Walk, tensor: Tensor) -> Stream:
    if tensor.value is not None:
        return walk.as_given(tensor.dtype)
    stream = walk.as_stream(tensor.dtype)
    assert stream is not None and stream.size == tensor.shape.size
    return stream


def _from_step(first: int) -> str:
    return f"step >= {first}" if first else "true"
