"""An op for many sets of inputs at once, which lie along a new first axis."""

from collections.abc import Sequence
from dataclasses import replace

from onnx_fpga.ir.op import Op
from onnx_fpga.ir.ops import Concat, Lookup, Map, MatMul, Reduce, Reshape, Scan, Transpose
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.view import Guard, Index, View


def stacked(op: Op, count: int, varies: Sequence[bool]) -> Op | None:
    """An input that does not vary serves all `count` sets, though the new op may want it repeated.
    None if the op has no such form."""
    stacks = [Shape((count if own else 1, *x)) for x, own in zip(op.input_shapes, varies)]
    first = stacks[0]
    match op:
        case Map():
            return Map(op.formula, tuple(stacks))
        case Reshape():
            return Reshape(first, Shape((count, *op.result)))
        case Transpose():
            return Transpose(first, (0, *(axis + 1 for axis in op.order)))
        case Reduce():
            return replace(op, source=first, axes=tuple(axis + 1 for axis in op.axes))
        case View():
            coordinates = Index.of({0: 1}), *map(_after_new_axis, op.coordinates)
            guards = tuple(Guard(_after_new_axis(x.index), x.limit) for x in op.guards)
            return View(first, Shape((count, *op.result)), coordinates, guards, op.fill)
        case MatMul() if op.batch == 1 and not any(varies[1:]):
            return replace(op, rows=count * op.rows)
        case MatMul() if len(stacks) == 2:
            return replace(op, batch=count * op.batch)
        case Lookup() if op.table[0] == 1 and not varies[0]:
            return replace(op, count=count * op.count)
        case Concat():
            return replace(op, outer=count * op.outer)
        case Scan():
            return replace(op, source=Shape((count * op.source[0], *op.source[1:])))
    return None


def _after_new_axis(index: Index) -> Index:
    return Index(index.offset, tuple((axis + 1, term) for axis, term in index.terms))
