"""NonMaxSuppression, with room for the most boxes that it can select."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.tensors import iota, reduce
from onnx_fpga.frontend.ops.control import repeated
from onnx_fpga.frontend.ops.indexing import scatter_rows
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values import checks
from onnx_fpga.frontend.values.builder import require, require_choice
from onnx_fpga.frontend.values.containers import Item, unpacked
from onnx_fpga.frontend.values.value import Value, apply, emit, equal, integer, is_nan, where
from onnx_fpga.ir.ops import Scan
from onnx_fpga.ir.types import FLOAT32, INT32, INT64

# Batch, class and box. It is a valid index also where a model works out `batch * boxes + box`,
# which a row of -1 is not.
_PADDING = np.array([0, 0, -1])


@built_in("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    """Each round selects the best box that remains in every class, and drops those it overlaps."""
    require_choice("center_point_box", center_point_box, (0, 1))
    suits = scores.rank == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
    require(suits, f"its boxes {boxes.shape} do not suit its scores {scores.shape}")
    batches, classes, count = scores.shape
    rounds = 0 if most is None else min(integer(most, "max_output_boxes_per_class"), count)
    if rounds <= 0 or not scores.shape.size:
        return tensors.full((0, 3), 0, INT64)
    limit = Value.of(0, FLOAT32) if iou_threshold is None else iou_threshold.reshape()
    limit = checks.within(limit, 0, 1, "iou_threshold")
    corners, places = _corners(boxes, center_point_box), iota(scores.shape, 2)
    rivals = [side.reshape(batches, 1, count) for side in corners]
    table = tensors.concat(corners, 2)

    def select_one(_: Value, carried: Sequence[Item]) -> list[Value]:
        (remaining,) = unpacked(carried)
        best = reduce("max", where(remaining, scores, -np.inf), [2])
        place = reduce("min", where(remaining & equal(scores, best), places, count), [2])
        box = tensors.lookup(table, apply("min", place, count - 1).reshape(batches, classes))
        overlaps = _intersection_over_union(tensors.split(box, 2, [1] * 4), rivals) > limit
        return [remaining & ~overlaps & ~equal(places, place), where(place < count, place, -1)]

    passing = ~is_nan(scores) if score_threshold is None else scores > score_threshold.reshape()
    _, selected = unpacked(repeated(rounds, select_one, [passing]))
    rows = _as_rows(tensors.move_axis(selected, 0, 2))
    return replace(rows.cast(INT64), padded_batches=batches)


def _corners(boxes: Value, center_point_box: int) -> list[Value]:
    """The low end along each of the two axes, and then the high ends."""
    columns = tensors.split(boxes, 2, [1] * 4)
    pairs = [*zip(columns[:2], columns[2:])]
    if center_point_box:
        return [centre + size * half for half in (-0.5, 0.5) for centre, size in pairs]
    return [apply(end, *pair) for end in ("min", "max") for pair in pairs]


def _intersection_over_union(a: Sequence[Value], b: Sequence[Value]) -> Value:
    """It is 0 or NaN for a box without area, which therefore passes no threshold."""
    height, width = (
        apply("max", apply("min", a[n + 2], b[n + 2]) - apply("max", a[n], b[n]), 0) for n in (0, 1)
    )
    area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    shared = height * width
    return shared / (area_a + area_b - shared)


def _as_rows(selected: Value) -> Value:
    """From [batches, classes, rounds, 1] boxes, with -1 for none, to rows with the padding last."""
    shape, size = selected.shape, selected.shape.size
    labels = (tensors.broadcast_to(iota(shape, axis), shape) for axis in (0, 1))
    rows = tensors.concat([*labels, selected], 3).reshape(1, size, 3)
    if shape[:2] == (1, 1):
        return rows.reshape(size, 3)
    is_box = selected.reshape(1, size, 1) >= 0
    places = where(is_box, emit(Scan("add", is_box.shape), is_box.cast(INT32)) - 1, size)
    padding = tensors.full(rows.shape, _PADDING, INT32)
    return scatter_rows(padding, places.reshape(1, size), rows).reshape(size, 3)
