"""The ring buffer: it takes a stream in order, and gives it out in any order known in advance.

Under a convolution it is the line buffer, and holds a few rows. Under a transpose it holds two
frames. Loading and reading both run at a fixed pace, so its size follows from the addresses.
"""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.costs import SAFE_DISTANCE, Resources
from onnx_fpga.hardware.counters import Nest, cycle
from onnx_fpga.hardware.feeds import read_rom
from onnx_fpga.hardware.space import MAX_LANES
from onnx_fpga.hardware.syntax import all_of, linear, literal
from onnx_fpga.ir.shape import Shape, ceil_div, divisors
from onnx_fpga.ir.stream import Loop, Walk
from onnx_fpga.ir.types import INT32, DType
from onnx_fpga.ir.view import Guard, Index, View

_BLOCK_DEPTH = 512


def _strides(index: Index, loops: tuple[Loop, ...]) -> list[int]:
    """What one visit of each loop adds to an index, apart from its tables."""
    terms = {axis: term for axis, term in index.terms if isinstance(term, int)}
    return [0 if loop.axis is None else terms.get(loop.axis, 0) * loop.step for loop in loops]


def _tables(index: Index) -> list[tuple[int, tuple[int, ...]]]:
    return [(axis, term) for axis, term in index.terms if isinstance(term, tuple)]


@dataclass(frozen=True, eq=False)
class Gather:
    """A walk over the result of a view."""

    view: View
    walk: Walk

    @cached_property
    def address(self) -> Index:
        return self.view.address

    @cached_property
    def guards(self) -> tuple[Guard, ...]:
        """The view's guards, and one for each axis that the walk pads."""
        padded = (
            Guard(Index.of({axis: 1}), size)
            for axis, size in enumerate(self.walk.shape)
            if self.walk.reach(axis) > size
        )
        return (*self.view.guards, *padded)

    @cached_property
    def contiguous(self) -> tuple[int | None, int]:
        """The lane loop that reads neighbours in memory, and how many are always aligned and
        valid together. One RAM port serves them all."""
        strides = _strides(self.address, self.walk.lanes)
        if 1 not in strides:
            return None, 1
        level = strides.index(1)
        axis, run = self.walk.lanes[level].axis, self.walk.lanes[level].count
        others = self.walk.loops + self.walk.lanes[:level] + self.walk.lanes[level + 1 :]
        for index, limit in [(self.address, 0), *((g.index, g.limit) for g in self.guards)]:
            if (term := dict(index.terms).get(axis or 0)) is None:
                continue
            entries = [entry for _, table in _tables(index) for entry in table]
            run = math.gcd(run, index.offset, limit, *_strides(index, others), *entries)
            run = run if term == 1 else 1
        return level, run

    def load_widths(self) -> list[int]:
        """The input lane counts at which an address splits into word and offset by shifts."""
        run = self.contiguous[1]
        return [
            lanes
            for lanes in divisors(self.view.source.size)
            if lanes <= max(MAX_LANES, run) and (lanes // math.gcd(lanes, run)).bit_count() == 1
        ]

    def lead(self, iterations: int) -> tuple[float, float]:
        """The least and the most by which a read's place in the frame exceeds its time, both as
        fractions of a frame."""
        size, walk = self.view.source.size, self.walk
        low = high = self.address.offset / size - walk.start / iterations
        tables = dict(_tables(self.address))
        visits = walk.loops + walk.lanes
        for loop, stride in zip(visits, _strides(self.address, visits)):
            if loop.axis not in tables:
                travel = (loop.count - 1) * (stride / size - loop.ticks / iterations)
                low, high = low + min(travel, 0), high + max(travel, 0)
        for axis, table in tables.items():
            loop = next((loop for loop in walk.loops if loop.axis == axis), Loop(1, axis))
            ticks = np.arange(len(table)) // loop.step * loop.ticks
            leads = np.array(table) / size - ticks / iterations
            low, high = low + leads.min(), high + leads.max()
        # Guarded addresses can lie outside the frame, but are never read.
        first, last = walk.start, walk.start + sum((v.count - 1) * v.ticks for v in walk.loops)
        return max(low, -last / iterations), min(high, 1 - first / iterations)


@dataclass(frozen=True, eq=False)
class Ring:
    """A buffer that loads `lanes` elements at a time, for an engine with `iterations` a frame.
    Both are spread evenly over the `period` steps of a frame."""

    gather: Gather
    dtype: DType
    lanes: int
    iterations: int
    period: int

    @property
    def words(self) -> int:
        return self.gather.view.source.size // self.lanes

    @cached_property
    def _lead(self) -> tuple[float, float]:
        return self.gather.lead(self.iterations)

    @property
    def lag(self) -> int:
        """The steps by which the engine must trail the loader."""
        return max(math.ceil(self._lead[1] * self.period) + SAFE_DISTANCE + 1, 0)

    @cached_property
    def depth(self) -> int:
        """The words from the oldest still needed to the newest. A power of two wraps for free, so
        only a large buffer is cut to size."""
        steps = self.lag + SAFE_DISTANCE + 1 - self._lead[0] * self.period
        needed = math.ceil(steps * self.words / self.period) + 1
        gather, rounded = self.gather, 1 << (needed - 1).bit_length()
        strides = _strides(gather.address, gather.walk.lanes)
        spread = sum(abs(s) * (loop.count - 1) for s, loop in zip(strides, gather.walk.lanes))
        exact = ceil_div(max(needed, spread // self.lanes + 1), _BLOCK_DEPTH) * _BLOCK_DEPTH
        return min(exact, rounded) if gather.address.is_affine else rounded

    @property
    def _piece(self) -> int:
        return math.gcd(self.lanes, self.gather.contiguous[1])

    def declare(self, kernel: KernelBuilder) -> str:
        word, readers = kernel.word(self.dtype, self.lanes), self.gather.walk.width // self._piece
        # Each reader picks its piece out of a word, and replaces it where a guard fails.
        kernel.charge(Resources(aluts=word.bits / 3 + 16 * len(self.gather.guards) + 16) * readers)
        return kernel.memory("ring", word, self.depth, readers)

    def load(self, kernel: KernelBuilder, ring: str, port: int) -> None:
        head = cycle(kernel, "head", self.depth)
        kernel.line(f"{ring}[{head}] = {kernel.receive(port)};")

    def read(self, kernel: KernelBuilder, ring: str) -> str:
        """The next word of the walk. Addresses count pieces, the runs that one port reads."""
        gather, piece, walk = self.gather, self._piece, self.gather.walk
        level, pieces = gather.contiguous[0], self.lanes // piece
        lanes = tuple(
            replace(loop, count=loop.count // piece, step=piece) if n == level else loop
            for n, loop in enumerate(walk.lanes)
        )
        nest = Nest(kernel, "at", [loop.count for loop in walk.loops])
        frame = gather.view.source.size // piece
        size = 2**32 if self.depth.bit_count() == 1 else self.depth * pieces
        address = _Stepper(kernel, nest, walk, gather.address, "address", piece, frame, size)
        guards = [_Stepper(kernel, nest, walk, guard.index, "place") for guard in gather.guards]
        window = kernel.variable(kernel.word(self.dtype, walk.width), "window")
        with ExitStack() as stack:
            taps = [stack.enter_context(kernel.unrolled(loop.count, "tap")) for loop in lanes]
            row, part = self._locate(kernel, address.value(lanes, taps), pieces)
            inside = all_of(
                f"(uint)({stepper.value(lanes, taps)}) < {guard.limit}"
                for stepper, guard in zip(guards, gather.guards)
            )
            inside = kernel.let("bool", "inside", inside) if guards else inside
            with kernel.unrolled(piece) as lane:
                value = f"{ring}[{row}].v[{linear((piece, part), (1, lane))}]"
                if guards:
                    value = f"{inside} ? {value} : {literal(gather.view.fill, self.dtype)}"
                places = Shape(loop.count for loop in walk.lanes).strides
                target = linear(
                    *((place * loop.step, tap) for place, loop, tap in zip(places, lanes, taps)),
                    (0 if level is None else places[level], lane),
                )
                kernel.line(f"{window}.v[{target}] = {value};")
        nest.advance()
        return window

    def _locate(self, kernel: KernelBuilder, address: str, pieces: int) -> tuple[str, str]:
        """The word that holds a piece, and the piece's place in it."""
        size = self.depth * pieces
        if self.depth.bit_count() == 1:
            at = kernel.let("int", "piece", f"({address}) & {size - 1}")
        else:
            at = kernel.let("int", "unwrapped", address)
            at = kernel.let(
                "int", "piece", f"{at} < 0 ? {at} + {size} : {at} < {size} ? {at} : {at} - {size}"
            )
        if pieces == 1:
            return at, "0"
        return f"{at} >> {pieces.bit_length() - 1}", f"({at} & {pieces - 1})"


class _Stepper:
    """Follows an index along a walk, in multiples of `unit`."""

    def __init__(
        self,
        kernel: KernelBuilder,
        nest: Nest,
        walk: Walk,
        index: Index,
        hint: str,
        unit: int = 1,
        drift: int = 0,
        modulus: int = 0,
    ) -> None:
        self._index, self._unit = index, unit
        strides = [stride // unit for stride in _strides(index, walk.loops)]
        self._base = nest.track(hint, strides, index.offset // unit, drift, modulus)
        self._entries = {}
        for axis, table in _tables(index):
            loops = tuple(replace(v, axis=0 if v.axis == axis else None) for v in walk.loops)
            lanes = tuple(replace(v, axis=0) for v in walk.lanes if v.axis == axis)
            values = (np.array(table) // unit).astype(INT32)
            along = Walk(Shape([len(table)]), loops, lanes)
            self._entries[axis] = read_rom(kernel, f"{hint}_table", values, along)

    def value(self, lanes: tuple[Loop, ...], taps: list[str]) -> str:
        tap_of = {loop.axis: tap for loop, tap in zip(lanes, taps)}
        return linear(
            (1, self._base),
            *((s // self._unit, tap) for s, tap in zip(_strides(self._index, lanes), taps)),
            *((1, f"{word}.v[{tap_of.get(axis, 0)}]") for axis, word in self._entries.items()),
        )
