"""The addresses that a ring must serve when an engine walks over a view of its stream."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnx_fpga.hardware.blocks.space import MAX_LANES
from onnx_fpga.ir.shape import divisors
from onnx_fpga.ir.stream import Loop, Walk
from onnx_fpga.ir.view import Guard, Index, View


def strides_of(index: Index, loops: tuple[Loop, ...]) -> list[int]:
    """What one visit of each loop adds to an index, apart from its tables."""
    terms = {axis: term for axis, term in index.terms if isinstance(term, int)}
    return [0 if loop.axis is None else terms.get(loop.axis, 0) * loop.step for loop in loops]


def tables_of(index: Index) -> list[tuple[int, tuple[int, ...]]]:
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
        """Which lane loop reads consecutive addresses, and how many of its elements one RAM port
        can read together: a group that is always aligned, and is all padding or all data."""
        strides = strides_of(self.address, self.walk.lanes)
        if 1 not in strides:
            return None, 1
        level = strides.index(1)
        axis, run = self.walk.lanes[level].axis, self.walk.lanes[level].count
        others = self.walk.loops + self.walk.lanes[:level] + self.walk.lanes[level + 1 :]
        for index, limit in [(self.address, 0), *((g.index, g.limit) for g in self.guards)]:
            if (term := dict(index.terms).get(axis or 0)) is None:
                continue
            entries = [entry for _, table in tables_of(index) for entry in table]
            run = math.gcd(run, index.offset, limit, *strides_of(index, others), *entries)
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
        """How far the reads run ahead of an even pass through the source, at the least and at the
        most. A read's lead is `address / size - iteration / iterations`, a share of a frame."""
        size, walk = self.view.source.size, self.walk
        low = high = self.address.offset / size - walk.start / iterations
        tables = dict(tables_of(self.address))
        visits = walk.loops + walk.lanes
        for loop, stride in zip(visits, strides_of(self.address, visits)):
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
