"""Refuses a growing cache whose unfilled rows would change the model's answers.

The design shows the model a cache at its full capacity, with zeros before the real rows. Whether
that is harmless depends on the model's masks and on where it takes its position from. So the model
is folded for seeded inputs with one real row, once alone and once after some unfilled ones.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx

from onnx_fpga.errors import InvalidShapeError, UnsupportedError
from onnx_fpga.ir.graph import Port
from onnx_fpga.ir.types import Array

# The model's outputs for constant inputs.
Fold: TypeAlias = Callable[[Mapping[str, Array]], Sequence[Array]]
_UNFILLED = 2
# What a mask may hold for a real row, and for one to ignore. The last is added to the scores.
_MASKS = (1, 0), (0, 1), (0, -np.inf)
_TOLERANCE = 1e-2


def require_ignored(
    graph: onnx.GraphProto, ports: Sequence[Port], caches: Mapping[str, tuple[int, int]], fold: Fold
) -> None:
    """`caches` gives each growing input its axis, and the rows that a frame adds."""
    shapes = {port.name: port.shape for port in ports}
    # A mask's last axis is unbound. It covers a cache with its new rows, or without them.
    lengths = {shapes[x][axis] + n: 1 + n for x, (axis, step) in caches.items() for n in (0, step)}
    last = {info.name: info.type.tensor_type.shape.dim[-1:] for info in graph.input}
    masks = {
        name: lengths[shape[-1]]
        for name, shape in shapes.items()
        if name not in caches and shape and shape[-1] in lengths
        if not any(dim.dim_value > 0 for dim in last[name])
    }

    def answers(unfilled: int, real: float, ignored: float) -> Sequence[Array]:
        random, feeds = np.random.default_rng(0), {}
        for port in ports:
            name, shape, dtype = port.name, [*port.shape], port.tensor.dtype
            if name in caches:
                shape[axis := caches[name][0]] = 1
            data = random.normal(size=shape) if dtype.kind == "f" else np.ones(shape)
            if name in caches:
                data = np.concatenate([*[np.zeros(shape)] * unfilled, data], axis)
            elif name in masks:
                data = np.tile([ignored] * unfilled + [real] * masks[name], [*shape[:-1], 1])
            feeds[name] = data.astype(dtype)
        return fold(feeds)

    can_add = all(port.tensor.dtype.kind == "f" for port in ports if port.name in masks)
    masked = _MASKS[: 2 + can_add if masks else 1]
    try:
        if any(all(map(_agree, answers(0, *x), answers(_UNFILLED, *x))) for x in masked):
            return
    except InvalidShapeError:
        return  # The model suits only a cache of its full size, which is what the design gives it.
    raise UnsupportedError(
        f"the state {next(iter(caches))!r} grows, and the model's answers change with its unfilled "
        "rows, which the design holds as zeros before the real ones. Export the model with an "
        "attention mask as an input, and with a position that does not come from the cache's shape"
    )


def _agree(alone: Array, padded: Array) -> bool:
    """An output that grows with the cache has nothing to be compared with."""
    want = alone.astype(np.float64)
    allowed = _TOLERANCE * np.abs(want[np.isfinite(want)]).max(initial=0)
    return want.shape != padded.shape or np.allclose(padded, want, 0, allowed)
