"""GridSample: interpolation at run-time places, as a lookup for each neighbour."""

import functools
import itertools
import operator

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values.builder import require, require_choice
from onnx_fpga.frontend.values.value import Value, apply, clamp, is_nan, where, widened
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import INT32

_MODES = ("nearest", "linear", "cubic", "bilinear", "bicubic")
# The standard fixes the cubic filter's parameter.
_CUBIC = -0.75


def _neighbours(place: Value, mode: str) -> list[tuple[Value, Value]]:
    """The whole positions around each place, with their weights."""
    if mode == "nearest":
        return [(apply("rint", place), Value.of(1, place.dtype))]
    below = apply("floor", place)
    past = place - below
    if mode.endswith("linear"):
        return [(below, 1 - past), (below + 1, past)]
    near = [((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1 for d in (past, 1 - past)]
    far = [(((d - 5) * d + 8) * d - 4) * _CUBIC for d in (1 + past, 2 - past)]
    return list(zip([below - 1, below, below + 1, below + 2], [far[0], *near, far[1]]))


def _reflected(position: Value, size: int, align_corners: int) -> Value:
    """The mirrors stand on the outer elements' centres, or else on their edges."""
    margin = 0 if align_corners else 0.5
    period = max(2 * (size - 1 + 2 * margin), 1)
    phase = apply("rem", abs(position + margin), period)
    return apply("min", phase, period - phase) - margin


def _taps(
    unit: Value, size: int, mode: str, padding_mode: str, align_corners: int
) -> list[tuple[Value, Value]]:
    """Positions within an axis and their weights, for places given from -1 to 1."""
    place = (unit + 1) * ((size - 1) / 2) if align_corners else ((unit + 1) * size - 1) * 0.5
    taps = []
    for position, weight in _neighbours(place, mode):
        if padding_mode == "zeros":
            weight = where((position >= 0) & (position < size), weight, 0)
        elif padding_mode == "reflection":
            position = _reflected(position, size, align_corners)
        position = where(is_nan(position), 0, position)  # A clamp would let it through.
        taps.append((clamp(position, 0, size - 1).cast(INT32), weight))
    return taps


@built_in("GridSample")
@widened
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    require_choice("mode", mode, _MODES)
    require_choice("padding_mode", padding_mode, ["zeros", "border", "reflection"])
    require_choice("the input's type", x.dtype.name, ["float32", "float64"])
    (batch, channels), image = x.shape[:2], Shape(x.shape[2:])
    require(
        (grid.shape[0], grid.shape[-1]) == (batch, len(image)),
        f"its grid {grid.shape} does not suit {x.shape}",
    )
    points = grid.reshape(batch, -1, len(image)).cast(x.dtype)
    table = tensors.move_axis(x, 1, -1).reshape(batch, image.size, channels)
    # The grid lists the innermost axis first.
    axes = [
        _taps(tensors.pick(points, 2, len(image) - 1 - n), size, mode, padding_mode, align_corners)
        for n, size in enumerate(image)
    ]
    terms = []
    for corner in itertools.product(*axes):
        positions, weights = zip(*corner)
        rows = functools.reduce(operator.add, map(operator.mul, positions, image.strides))
        weight = functools.reduce(operator.mul, weights)
        terms.append(tensors.lookup(table, rows) * weight.reshape(*weight.shape, 1))
    total = sum(terms[1:], terms[0]).reshape(*grid.shape[:-1], channels)
    return tensors.move_axis(total, -1, 1)
