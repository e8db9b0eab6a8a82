"""Folds biases, scales and batch normalisation into the product before them."""

from dataclasses import replace

import numpy as np

from onnx_fpga.ir.graph import Graph, Node, Tensor
from onnx_fpga.ir.ops import Map, MatMul
from onnx_fpga.ir.types import FLOAT32, FLOAT64, Array


def fold_affine(graph: Graph) -> Graph:
    """Adding, subtracting or multiplying by a constant per column changes a product's weights and
    bias instead. float16 is left alone, since its rounding after each op is visible."""
    return graph.merged(_fold)


def _fold(product: Node, reader: Node) -> Node | None:
    op, change = product.op, reader.op
    if not isinstance(op, MatMul) or not isinstance(change, Map) or op.epilogue or op.block:
        return None
    operations = [step for step in change.formula.steps if step.args]
    if op.dtype not in (FLOAT32, FLOAT64) or len(operations) != 1:
        return None
    operator, args = operations[0].operator, operations[0].args
    columns = change.per_column([tensor.value for tensor in reader.inputs], op.shape)
    if operator not in ("add", "sub", "mul") or len(set(args)) < 2 or columns is None:
        return None

    def applied(value: float) -> Array:
        x = np.full(op.shape[2:], value, op.dtype)
        return change.formula.evaluate([x if column is None else column for column in columns])

    shift = applied(0)
    weights, bias = product.inputs[1], product.inputs[2].value if op.has_bias else shift * 0
    if operator == "mul":
        scale = applied(1)
    else:
        place = next(n for n, column in enumerate(columns) if column is None)
        last = change.formula.steps[args[1]]
        negates = operator == "sub" and last.operator == "operand" and last.value == place
        scale = np.full_like(shift, -1 if negates else 1)
    if bias is None or not (np.isfinite(scale).all() and np.isfinite(shift).all()):
        return None
    if (scale != 1).any():
        if weights.value is None or weights.dtype != op.dtype:
            return None
        with np.errstate(all="ignore"):
            scaled = weights.value.reshape(op.input_shapes[1]) * scale[:, None, :]
        if not np.finfo(op.dtype).tiny <= np.abs(scaled).max() < np.inf:
            return None
        weights = Tensor.constant(scaled)
    bias = bias.reshape(scale.shape) * scale + shift
    inputs = (product.inputs[0], weights, *[Tensor.constant(bias)] * bool(bias.any()))
    folded = replace(op, has_bias=len(inputs) == 3)
    return replace(product, op=folded, inputs=inputs, output=reader.output)
