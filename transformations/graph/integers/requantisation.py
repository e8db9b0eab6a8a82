"""Takes the floats out of elementwise ops that give integers, or that read them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from onnx_fpga.ir.formula import Formula
from onnx_fpga.ir.graph import Graph, Node, Tensor
from onnx_fpga.ir.ops import Map
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import EXACT_BITS, FLOAT32, span_bits
from onnx_fpga.transformations.graph.integers.float_edges import from_floats, to_floats
from onnx_fpga.transformations.graph.integers.requantisers import integer_form
from onnx_fpga.transformations.graph.integers.shifts import shift_form
from onnx_fpga.transformations.graph.integers.staircases import Staircase

_MAX_INPUT_BITS = 48
_Form: TypeAlias = Callable[[Staircase], Staircase | None]


def requantise_in_integers(graph: Graph) -> Graph:
    """Replaces the formula of each such Map by an integer one. A Map that turns out to change
    nothing is removed, and one for which there is no integer form keeps its floats."""
    nodes: list[Node] = []
    aliases: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if isinstance(op := node.op, Map) and (form := _form_for(node)):
            node = _rewritten(node, op, form)
            assert isinstance(node.op, Map)
            if node.op.formula.is_identity and node.inputs[0].shape.size == op.shape.size:
                aliases[node.output] = aliases.get(node.inputs[0], node.inputs[0])
        nodes.append(node)
    return graph.rebuilt(nodes, aliases)


def is_quantiser(node: Node) -> bool:
    """Whether a node computes narrow integers through floats."""
    is_narrow = (
        node.output.dtype.kind in "iu"
        and node.output.bits <= EXACT_BITS
        and node.output.dtype.itemsize <= 4
    )
    return is_narrow and isinstance(node.op, Map) and node.op.formula.uses_floats


def reads_integers(node: Node) -> bool:
    streams = [tensor for tensor in node.inputs if tensor.value is None]
    return bool(streams) and all(tensor.dtype.kind in "iu" for tensor in streams)


def _form_for(node: Node) -> _Form | None:
    streams = [tensor.dtype for tensor in node.inputs if tensor.value is None]
    if not is_quantiser(node):
        return to_floats if node.output.dtype == FLOAT32 and reads_integers(node) else None
    if reads_integers(node):
        # Wider integers may be indices, where a line that is only fitted would not do.
        return integer_form if node.output.dtype.itemsize <= 2 else shift_form
    return partial(from_floats, span=node.output.span) if streams == [FLOAT32] else None


def _rewritten(node: Node, op: Map, form: _Form) -> Node:
    order = sorted(range(len(node.inputs)), key=lambda n: node.inputs[n].value is not None)
    streams = [(node.inputs[n], op.operands[n]) for n in order if node.inputs[n].value is None]
    spans = [
        (int(tensor.span[0]), int(tensor.span[1]))
        for tensor, _ in streams
        if tensor.dtype.kind != "f"
    ]
    if max(map(span_bits, spans), default=0) > _MAX_INPUT_BITS:
        return node
    # A channel is a position along the axes on which any constant varies.
    values = [t.value.reshape(s) for t, s in zip(node.inputs, op.operands) if t.value is not None]
    constants = np.broadcast_arrays(*values)
    slots = [Formula.operand(order.index(n), t.dtype) for n, t in enumerate(node.inputs)]
    types = [tensor.dtype for tensor, _ in streams]
    wanted = Staircase(op.formula.substitute(slots), types, spans, [c.ravel() for c in constants])
    if (circuit := form(wanted)) is None:
        return node
    parameters = [Tensor.constant(c.reshape(constants[0].shape)) for c in circuit.constants]
    inputs, shapes = zip(*streams, *((tensor, Shape(tensor.shape)) for tensor in parameters))
    result = Map(circuit.formula, shapes)
    # Constants that gave the result an axis may have become literals.
    return replace(node, op=result, inputs=inputs) if result.shape == op.shape else node
