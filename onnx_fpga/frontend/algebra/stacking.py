"""Applies one primitive to many sets of inputs at once, along a new first axis."""

from collections.abc import Sequence

from onnx_fpga.frontend.algebra.tensors import broadcast_to
from onnx_fpga.frontend.values.builder import current
from onnx_fpga.frontend.values.value import Value, emit
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.stacking import stacked


def for_each(count: int, node: Node, inputs: Sequence[Value]) -> Value | None:
    """The node's `count` results, stacked. An input has either that many items or a single one,
    which serves them all. None if the primitive has no such form."""
    stacks = [x.reshape(-1, *shape) for x, shape in zip(inputs, node.op.input_shapes)]
    if (op := stacked(node.op, count, [x.shape[0] > 1 for x in stacks])) is None:
        return None
    operands = (
        x if x.shape.size == wanted.size else broadcast_to(x, (count, *x.shape[1:]))
        for x, wanted in zip(stacks, op.input_shapes)
    )
    with current().lowering(node.origin, current().opset, 1):
        result = emit(op, *(x.reshape(*shape) for x, shape in zip(operands, op.input_shapes)))
        return result.reshape(count, *node.output.shape)
