"""Follows the samples of a batch through primitives.

The samples' place in a tensor is a stride: element `n`, in row-major order, belongs to sample
`n // stride % SAMPLES`. A reshape does not change it.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from onnx_fpga.ir import ops
from onnx_fpga.ir.forest import Forest
from onnx_fpga.ir.graph import Node, Tensor
from onnx_fpga.ir.op import Op
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.view import Index, View

SAMPLES = 2


class Samples:
    """`mixed` holds the tensors in which a sample depends on the others, or on its place."""

    def __init__(self) -> None:
        self.strides: dict[Tensor, int] = {}
        self.mixed: set[Tensor] = set()

    def lay_along(self, tensor: Tensor, axis: int) -> None:
        self.strides[tensor] = Shape(tensor.shape[axis:]).size // SAMPLES

    def axis(self, tensor: Tensor) -> int | None:
        place = _locate(tensor.shape, self.strides[tensor]) if tensor in self.strides else None
        return None if place is None else place[0]

    def follow(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            found = {
                _result_stride(node.op, position, self.strides[tensor])
                for position, tensor in enumerate(node.inputs)
                if tensor in self.strides
            }
            if not self.mixed.isdisjoint(node.inputs):
                self.mixed.add(node.output)
            elif found:
                stride = found.pop()
                if stride is None or found or _tells_samples_apart(node, stride):
                    self.mixed.add(node.output)
                else:
                    self.strides[node.output] = stride


def _locate(shape: Shape, stride: int) -> tuple[int, int] | None:
    """The axis that holds the samples, and their stride along it."""
    for axis, step in enumerate(shape.strides):
        if stride % step == 0 and (step * shape[axis]) % (stride * SAMPLES) == 0:
            return axis, stride // step
    return None


def _result_stride(op: Op, position: int, stride: int) -> int | None:
    if isinstance(op, ops.Reshape):
        return stride
    if (place := _locate(op.input_shapes[position], stride)) is None:
        return None
    axis = _result_axes(op, position)[place[0]]
    return None if axis is None else op.shape.strides[axis] * place[1]


def _result_axes(op: Op, position: int) -> Sequence[int | None]:
    """For each axis of an input, the axis of the result that it passes to untouched."""
    axes = range(len(op.input_shapes[position]))
    match op:
        case ops.Transpose():
            return [op.order.index(axis) for axis in axes]
        case ops.Map():
            return axes
        case ops.Reduce():
            return [None if axis in op.axes else axis for axis in axes]
        case ops.Scan() | ops.Concat():
            return 0, None, 2
        case ops.MatMul() if op.block and position == 2:
            return 0, 2, None, 3, None
        case ops.MatMul():
            return [(0, 1, 2, None), (0, 2, None, 3), (2, 3)][min(position, 2)]
        case ops.Lookup():
            return [(0, None, 2), (0, 1)][position]
        case ops.Scatter():
            return 0, None, 2
        case Forest():
            return 0, None
        case ops.Recurrent():
            return [(None, 1, None, None), (None,) * 4, (1, None, None)][position]
        case View():
            whole = {(Index.of({axis: 1}), size): axis for axis, size in enumerate(op.result)}
            return [whole.get(key) for key in zip(op.coordinates, op.source)]
    raise NotImplementedError(op)


def _tells_samples_apart(node: Node, stride: int) -> bool:
    """Whether a constant operand may differ from one sample to the next."""
    if isinstance(node.op, ops.Reshape) or (place := _locate(node.op.shape, stride)) is None:
        return False
    for position, (tensor, shape) in enumerate(zip(node.inputs, node.op.input_shapes)):
        if tensor.value is None or place[0] not in (axes := _result_axes(node.op, position)):
            continue
        if shape[axis := axes.index(place[0])] > 1:
            samples = tensor.value.reshape(-1, SAMPLES, place[1] * shape.strides[axis])
            # An operand that could have been broadcast is made of positions, like Trilu's mask.
            # Later samples may differ even if these do not.
            if isinstance(node.op, ops.Map) or not np.all(samples == samples[:, :1]):
                return True
    return False
