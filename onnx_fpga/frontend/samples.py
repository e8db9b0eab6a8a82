"""Finds out whether a graph keeps the samples of a batch apart.

The samples' place in a tensor is a stride: element `n`, in row-major order, belongs to sample
`n // stride % SAMPLES`. A reshape does not change it.
"""

from collections.abc import Collection, Sequence

import numpy as np

from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Graph, Node, Origin, Tensor
from onnx_fpga.ir.op import Op
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.view import Index, View

SAMPLES = 2


def first_mixer(graph: Graph, batched: Collection[str]) -> Origin | None:
    """The first node that treats a sample in a way that depends on the others or on its place.
    The `batched` inputs hold SAMPLES samples along their first axis."""
    strides = {p.tensor: p.shape.size // SAMPLES for p in graph.inputs if p.name in batched}
    for node in graph.nodes:
        found = {
            _result_stride(node.op, position, strides[tensor])
            for position, tensor in enumerate(node.inputs)
            if tensor in strides
        }
        if not found:
            continue
        stride = found.pop()
        if stride is None or found or _tells_samples_apart(node, stride):
            return node.origin
        strides[node.output] = stride
    return None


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
        case ops.MatMul():
            return [(0, 1, 2, None), (0, 2, None, 3), (2, 3)][min(position, 2)]
        case ops.Lookup():
            return [(0, None, 2), (0, 1)][position]
        case ops.Scatter():
            return 0, None, 2
        case ops.Recurrent():
            return [(None, 1, None, None), (None,) * 4, (1, None, None)][position]
        case View():
            whole = {(Index.of({axis: 1}), size): axis for axis, size in enumerate(op.result)}
            return [whole.get(key) for key in zip(op.coordinates, op.source)]
    raise NotImplementedError(op)


def _tells_samples_apart(node: Node, stride: int) -> bool:
    """Whether a constant operand of an elementwise op differs from one sample to the next."""
    if not isinstance(node.op, ops.Map) or (place := _locate(node.op.shape, stride)) is None:
        return False
    return any(_varies(tensor, *place) for tensor in node.inputs)


def _varies(tensor: Tensor, axis: int, step: int) -> bool:
    if tensor.value is None or tensor.shape[axis] == 1:
        return False
    samples = tensor.value.reshape(-1, SAMPLES, step * tensor.shape.strides[axis])
    return not np.array_equal(samples[:, 0], samples[:, 1], equal_nan=True)
