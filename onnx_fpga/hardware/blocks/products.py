"""What the two matrix engines share."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.ops import MatMul
from onnx_fpga.ir.shape import common_refinement
from onnx_fpga.ir.spans import sum_span
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.functions.half import stored_as
from onnx_fpga.kernel.scalars import Scalar
from onnx_fpga.kernel.types import Type

# A longer chain of processing elements would need more accumulator RAM than it saves elsewhere.
MAX_CHAIN = 256
# Cached, since finding a sum's type reads every weight and the search asks for each candidate.
_SUM_TYPES: WeakKeyDictionary[Node, Type] = WeakKeyDictionary()


def sum_type(node: Node, op: MatMul) -> Type:
    """A type that holds every partial sum of a product, allowing for a window's padding value."""
    if op.dtype.kind == "f":
        return Type.of(op.dtype)
    if node not in _SUM_TYPES:
        inputs = list(node.inputs)
        for position, window in node.windows.items():
            if window.guards:
                ends = *inputs[position].span, window.fill
                inputs[position] = replace(inputs[position], known_span=(min(ends), max(ends)))
        _SUM_TYPES[node] = Type.of(op.dtype, sum_span(op, inputs))
    return _SUM_TYPES[node]


def finish(
    kernel: KernelBuilder, op: MatMul, total: Scalar, parameters: Sequence[Scalar]
) -> Scalar:
    """One element of the result, from its finished sum."""
    return kernel.compute(op.epilogue, [stored_as(op.dtype, total), *parameters])


def chain_lengths(node: Node, op: MatMul) -> list[int]:
    """The lengths of systolic array that suit a product. With none, it is built as a MatVec."""
    left, right = node.inputs[:2]
    on_chip = right.value is not None and node.in_dram is None
    if op.groups > 1 or left.value is not None or on_chip:
        return []
    source = node.windows[0].result if 0 in node.windows else [left.shape.size]
    return [
        chain
        for chain in range(2, min(MAX_CHAIN, op.depth) + 1)
        if op.rows % chain == 0
        and common_refinement(source, [op.batch, op.rows // chain, chain, op.depth]) is not None
    ]
