"""The lowest and the highest value that an op can give, from those of its inputs."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from onnx_fpga.ir import ops
from onnx_fpga.ir.feedback import Delay, Stack, Unstack
from onnx_fpga.ir.forest import Forest
from onnx_fpga.ir.intervals import interval, step_intervals
from onnx_fpga.ir.op import Op
from onnx_fpga.ir.types import INT64, Array, DType, Span, extremes, holds
from onnx_fpga.ir.view import View


class Bounded(Protocol):
    @property
    def span(self) -> Span: ...

    @property
    def value(self) -> Array | None: ...


def result_span(op: Op, inputs: Sequence[Bounded], dtype: DType) -> Span | None:
    """None if the result may be any value of its type."""
    span = _unlimited_span(op, inputs, dtype)
    if span is None or not holds(dtype, span):
        return None
    return span if dtype.kind == "f" else (int(span[0]), int(span[1]))


def _unlimited_span(op: Op, inputs: Sequence[Bounded], dtype: DType) -> Span | None:
    match op:
        case ops.Map():
            low, high = step_intervals(op.formula, [interval(*x.span) for x in inputs])[-1]
            # As a float, the highest 64-bit integer is rounded up.
            return float(low), min(float(high), extremes(dtype)[1])
        case View() if op.guards:
            fill = extremes(dtype) if np.isnan(op.fill) else (op.fill, op.fill)
            return min(inputs[0].span[0], fill[0]), max(inputs[0].span[1], fill[1])
        case Delay():
            return min(inputs[0].span[0], 0), max(inputs[0].span[1], 0)
        case View() | ops.Reshape() | ops.Transpose() | ops.Concat() | Stack() | Unstack():
            return min(x.span[0] for x in inputs), max(x.span[1] for x in inputs)
        case ops.Reduce(combiner="min" | "max", epilogue=None):
            return inputs[0].span
        case ops.Reduce(combiner="add", epilogue=None) if dtype.kind in "iu":
            terms = op.source.size // op.shape.size
            return inputs[0].span[0] * terms, inputs[0].span[1] * terms
        case ops.MatMul(epilogue=None) if dtype.kind in "iu":
            return sum_span(op, inputs)
        case Forest():
            return op.span
    return None


def sum_span(op: ops.MatMul, inputs: Sequence[Bounded]) -> Span:
    """Bounds on every partial sum of an integer product, with its bias or without."""
    low, high = min(int(inputs[0].span[0]), 0), max(int(inputs[0].span[1]), 0)
    corners = [x * int(w) * op.depth for x in (low, high) for w in inputs[1].span]
    least, most = min(corners), max(corners)
    if (weights := inputs[1].value) is not None and holds(INT64, (2 * least, 2 * most)):
        weights = weights.reshape(-1, *op.input_shapes[1][1:])
        gains = weights.sum(2, INT64, where=weights > 0)
        losses = weights.sum(2, INT64, where=weights < 0)
        least = int((gains * low + losses * high).min())
        most = int((gains * high + losses * low).max())
    bias = inputs[2].span if op.has_bias else (0, 0)
    return least + min(bias[0], 0), most + max(bias[1], 0)
