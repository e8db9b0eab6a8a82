"""The ways to unroll the axes that a product sums over: a window's taps, and its channels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnx_fpga.hardware.blocks.space import MAX_PRODUCT_LANES, lane_counts, tiles
from onnx_fpga.ir.shape import Shape, ceil_div, divisors
from onnx_fpga.ir.view import Guard, Index, View

# Each tap of a flattened window has addresses from tables, and a copy of the line buffer.
_MOST_FLAT_TAPS = 32


class DepthLanes(NamedTuple):
    """`tile` positions of axes of `sizes` are unrolled, which are `taps` runs of `inputs` channels.
    If it `is_flat`, the window is one list of such runs, so that any number of them can be taken.
    `copies` is about how many ports its buffer needs."""

    sizes: tuple[int, ...]
    tile: tuple[int, ...]
    inputs: int
    taps: int
    is_flat: bool
    copies: int

    @property
    def rounds(self) -> int:
        return math.prod(map(ceil_div, self.sizes, self.tile))


def depth_lanes(sizes: tuple[int, ...], depth: range, window: View | None) -> list[DepthLanes]:
    """For the axes `depth` of a space with these sizes."""
    own = sizes[depth.start : depth.stop]
    # The taps of a window are the axes that share a coordinate with another axis.
    indices = window.coordinates if window else ()
    sliding = {axis for index in indices if len(index.terms) > 1 for axis, _ in index.terms}
    channels = 1 if not own or depth[-1] in sliding else own[-1]
    found = []
    for tile in tiles(own, padded=True, limit=MAX_PRODUCT_LANES):
        taps = math.prod(lanes for axis, lanes in zip(depth, tile) if axis in sliding)
        inputs = math.prod(tile) // taps
        copies = taps * inputs // math.gcd(inputs, channels)
        found.append(DepthLanes(own, tile, inputs, taps, False, copies))
    if window and len(depth) > 1 and sliding & set(depth):
        found += _flat(math.prod(own), channels, found)
    return found


def _flat(size: int, channels: int, plain: Sequence[DepthLanes]) -> list[DepthLanes]:
    """Those that whole axes cannot match, each with the longest runs that give its lanes."""
    taken = {(lanes.inputs, lanes.taps) for lanes in plain}
    rounds = {lanes.inputs * lanes.taps: lanes.rounds for lanes in plain}
    found = []
    for inputs in reversed(divisors(channels)):
        for taps in lane_counts(runs := size // inputs, padded=True):
            if taps > _MOST_FLAT_TAPS or inputs * taps > MAX_PRODUCT_LANES:
                break
            is_quicker = ceil_div(runs, taps) < rounds.get(inputs * taps, math.inf)
            if is_quicker and taps > 1 and (inputs, taps) not in taken:
                rounds[inputs * taps] = ceil_div(runs, taps)
                axes = 1 + (inputs > 1)
                tile = (taps, inputs)[:axes]
                found.append(DepthLanes((runs, inputs)[:axes], tile, inputs, taps, True, taps))
    return found


def flattened(window: View, first: int, sizes: tuple[int, ...]) -> View:
    """A window whose last axes, from `first` on, are regrouped into the `sizes` of flat lanes."""
    inner, run = window.result[first:], math.prod(sizes[1:])

    def moved(index: Index) -> Index:
        terms = {axis: term for axis, term in index.terms if axis < first}
        summed = Index(
            0, tuple((axis - first, term) for axis, term in index.terms if axis >= first)
        )
        table = np.broadcast_to(summed.evaluate(inner), inner).reshape(-1, run)
        terms[first] = tuple(table[:, 0].tolist())
        if run > 1:
            terms[first + 1] = int(table[0, 1] - table[0, 0])
        return Index.of(terms, index.offset)

    return View(
        window.source,
        Shape((*window.result[:first], *sizes)),
        tuple(map(moved, window.coordinates)),
        tuple(Guard(moved(guard.index), guard.limit) for guard in window.guards),
        window.fill,
    )
