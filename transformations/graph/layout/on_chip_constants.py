"""Weights to on-chip constants."""

from dataclasses import replace

import numpy as np

from onnx_fpga.ir.formula import Formula
from onnx_fpga.ir.graph import Graph, Node, Origin, Tensor
from onnx_fpga.ir.ops import Map
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import Array


def constants_to_chip(graph: Graph) -> Graph:
    """Puts each constant in its cheapest on-chip form, so that none is read from DRAM.

    An elementwise operand that is one value becomes a literal. One that repeats along an axis
    loses that axis. Whatever remains becomes a ROM in the kernel that reads it, and a constant
    output gets a kernel for that purpose.
    """
    nodes = [_shrink(node, node.op) if isinstance(node.op, Map) else node for node in graph.nodes]
    played: dict[Tensor, Tensor] = {}
    outputs = []
    for port in graph.outputs:
        if port.tensor.value is not None and port.shape.size and port.tensor not in played:
            copy = Map(Formula.operand(0, port.tensor.dtype), (Shape([port.shape.size]),))
            nodes.append(Node.create(copy, [port.tensor], Origin(port.name, "Constant")))
            played[port.tensor] = nodes[-1].output
        outputs.append(replace(port, tensor=played.get(port.tensor, port.tensor)))
    return replace(graph, outputs=tuple(outputs), nodes=tuple(nodes))


def _shrink(node: Node, op: Map) -> Node:
    run_time = [shape for t, shape in zip(node.inputs, op.operands) if t.value is None]
    # An axis that only constants have is what gives the result its size.
    spanned = [axis for axis, sizes in enumerate(zip(*run_time)) if max(sizes) > 1]
    inputs: list[Tensor] = []
    formulas, shapes = [], []
    for tensor, shape in zip(node.inputs, op.operands):
        if tensor.value is not None:
            value = _without_repeats(tensor.value.reshape(shape), spanned)
            if value.size == 1:
                formulas.append(Formula.literal(value.item(), tensor.dtype))
                continue
            tensor, shape = Tensor.constant(value), Shape(value.shape)
        formulas.append(Formula.operand(len(inputs), tensor.dtype))
        inputs.append(tensor)
        shapes.append(shape)
    return replace(node, op=Map(op.formula.substitute(formulas), tuple(shapes)), inputs=(*inputs,))


def _without_repeats(value: Array, axes: list[int]) -> Array:
    for axis in axes:
        first = value.take([0], axis)
        bits = f"u{value.itemsize}"  # Compares NaN and -0.0 exactly.
        if np.all(value.view(bits) == first.view(bits)):
            value = first
    return value
