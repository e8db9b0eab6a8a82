"""Moves an array of scales along with its codes, without repeating it where it does not vary."""

import math

import numpy as np

from onnx_fpga.frontend.values import limits
from onnx_fpga.ir.ops import Reshape, Transpose
from onnx_fpga.ir.shape import Shape, axis_runs, common_refinement
from onnx_fpga.ir.types import Array
from onnx_fpga.ir.view import Index, View


def moved_scale(op: Reshape | Transpose | View, scale: Array) -> Array | None:
    """`scale` broadcasts to the op's input, and the result to its output. Padding along an axis
    on which it varies has the scale 0. None if the result is empty or too large."""
    if op.shape.size == 0:
        return None
    if isinstance(op, Transpose):
        return scale.transpose(op.order)
    return _reshaped(op, scale) if isinstance(op, Reshape) else _viewed(op, scale)


def _reshaped(op: Reshape, scale: Array) -> Array | None:
    if (fine := common_refinement(op.source, op.result)) is None:
        fits = op.shape.size <= limits.CONSTANT_ELEMENTS
        return np.broadcast_to(scale, op.source).reshape(op.result) if fits else None
    before = zip(axis_runs(fine, op.source), scale.shape)
    sizes = [min(fine[axis], size) for run, size in before for axis in run]
    runs = axis_runs(fine, op.result)
    shape = [n if math.prod(sizes[r.start : r.stop]) > 1 else 1 for r, n in zip(runs, op.result)]
    if math.prod(shape) > limits.CONSTANT_ELEMENTS:
        return None
    spread = [min(fine[axis], size) for run, size in zip(runs, shape) for axis in run]
    return np.broadcast_to(scale.reshape(sizes), spread).reshape(shape)


def _viewed(op: View, scale: Array) -> Array | None:
    coordinates = [index if n > 1 else Index() for index, n in zip(op.coordinates, scale.shape)]
    varying = {axis for index in coordinates for axis, _ in index.terms}
    shape = Shape(size if axis in varying else 1 for axis, size in enumerate(op.result))
    if shape.size > limits.CONSTANT_ELEMENTS:
        return None
    return View.of(scale.shape, shape, coordinates).evaluate(scale)
