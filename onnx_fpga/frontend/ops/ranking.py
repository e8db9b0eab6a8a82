"""TopK. Each search gives the places of the best keys in order. Of equals the earlier wins."""

import math

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.tensors import checked_axis, insert_axis, iota, move_axis, reduce
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values.builder import require
from onnx_fpga.frontend.values.value import Value, equal, integer, is_nan, where
from onnx_fpga.ir.ops import Combiner
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.types import BOOL, INT32, INT64

# Each round is a few engines and a copy of the keys. Past this many, groups take less hardware.
_MOST_ROUNDS = 8


@built_in("TopK")
def top_k(
    x: Value, k: Value | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Value, Value]:
    """The result is always sorted, which `sorted=0` allows."""
    axis, count = checked_axis(axis, x.rank), integer(k, "k")
    require(0 <= count <= x.shape[axis], f"k={count} does not suit axis {axis} of {x.shape}")
    if count == 0 or x.shape.size == 0:
        shape = tensors.resized(x.shape, axis, count)
        return tensors.full(shape, 0, x.dtype), tensors.full(shape, 0, INT64)
    keys = where(is_nan(x), np.inf, x) if x.dtype.kind == "f" else x
    best: Combiner = "max" if largest else "min"
    if count <= _MOST_ROUNDS:
        indices = _by_rounds(keys, count, axis, best)
    else:
        rows = move_axis(keys, axis, -1)
        # With groups this wide, ranking their members takes about as long as reading the keys.
        width = 1 << max((math.isqrt(x.shape[axis]) // count).bit_length() - 1, 1)
        found = _by_groups(rows.reshape(-1, x.shape[axis]), count, width, best)
        indices = move_axis(found.reshape(*rows.shape[:-1], count), -1, axis)
    return tensors.take_along(x, indices, axis), indices.cast(INT64)


def _by_rounds(keys: Value, count: int, axis: int, best: Combiner) -> Value:
    remaining, found = Value.of(True, BOOL), []
    for _ in range(count):
        candidates = where(remaining, keys, tensors.identity_of(best, keys.dtype))
        hits = equal(keys, reduce(best, candidates, [axis])) & remaining
        found.append(tensors.first_position(hits, axis))
        remaining = remaining & ~equal(iota(keys.shape, axis), found[-1])
    return tensors.concat(found, axis)


def _by_groups(keys: Value, count: int, width: int, best: Combiner) -> Value:
    """The best keys lie in the `count` groups of neighbours whose own best are the best."""
    rows, size = keys.shape
    if size <= count * width:
        return _by_ranks(keys, iota(keys.shape, 1), count, best)
    padded = range(ceil_div(size, width) * width)
    groups = tensors.select(keys, {1: padded}, tensors.identity_of(best, keys.dtype))
    groups = groups.reshape(rows, -1, width)
    chosen = _by_groups(reduce(best, groups, [2]).reshape(rows, -1), count, width, best)
    places = insert_axis(chosen * width, 2, 1) + iota(groups.shape, 2)
    members = tensors.lookup(groups, chosen)
    return _by_ranks(members.reshape(rows, -1), places.reshape(rows, -1), count, best)


def _by_ranks(keys: Value, places: Value, count: int, best: Combiner) -> Value:
    """A key's rank is the number of rivals that beat it. `places` are the keys' positions."""
    own, rival = insert_axis(keys, 2, 1), insert_axis(keys, 1, 1)
    earlier = insert_axis(places, 1, 1) < insert_axis(places, 2, 1)
    beaten = where(equal(rival, own), earlier, rival > own if best == "max" else rival < own)
    ranks = reduce("add", beaten.cast(INT32), [2])
    holds_rank = equal(ranks, iota((1, 1, count), 2))
    return reduce("max", where(holds_rank, insert_axis(places, 2, 1), 0), [1]).reshape(-1, count)
