"""Runs activations and requantisation inside the product or reduction before them."""

from dataclasses import replace

from onnx_fpga.ir.formula import Formula
from onnx_fpga.ir.graph import Graph, Node, Tensor
from onnx_fpga.ir.ops import Map, MatMul, Reduce


def fuse_epilogues(graph: Graph) -> Graph:
    """A Map whose only run-time input is the result of a product or reduction, which nothing else
    reads, becomes that node's epilogue. After a product it may use a constant per column."""
    return graph.merged(_attach)


def _attach(source: Node, reader: Node) -> Node | None:
    op, change = source.op, reader.op
    # A check would also see the idle steps and lanes of a product.
    if not isinstance(change, Map) or change.formula.checks:
        return None
    if isinstance(op, Reduce) and not op.epilogue and len(reader.inputs) == 1:
        return replace(source, op=replace(op, epilogue=change.formula), output=reader.output)
    if not isinstance(op, MatMul) or op.epilogue:
        return None
    if (columns := change.per_column([t.value for t in reader.inputs], op.shape)) is None:
        return None
    parameters: list[Tensor] = []
    operands = []
    for tensor, column in zip(reader.inputs, columns):
        if column is not None:
            parameters.append(Tensor.constant(column))
        operands.append(Formula.operand(0 if column is None else len(parameters), tensor.dtype))
    fused = replace(op, epilogue=change.formula.substitute(operands), parameters=len(parameters))
    return replace(source, op=fused, inputs=(*source.inputs, *parameters), output=reader.output)
