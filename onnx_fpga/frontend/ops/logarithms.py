"""Logarithms, with the care that a log-softmax needs."""

from collections.abc import Sequence

from onnx_fpga.frontend.algebra.tensors import reduce
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values.builder import current
from onnx_fpga.frontend.values.value import Value, apply, equal, where, widened
from onnx_fpga.ir.graph import Node, Tensor
from onnx_fpga.ir.ops import Map, Reduce


@widened
def log_sum_exp_shifted(shifted: Value, axes: Sequence[int]) -> Value:
    """For values whose maximum is 0. That element adds exactly 1, which would round away the
    others of a confident prediction, so they are summed without it."""
    is_top = equal(shifted, 0)
    others = reduce("add", where(is_top, 0, apply("exp", shifted)), axes)
    return apply("log1p", others + (reduce("add", is_top.cast(shifted.dtype), axes) - 1))


def _made_by(tensor: Tensor, operator: str) -> Node | None:
    node = current().producers.get(tensor)
    if node and isinstance(node.op, Map) and node.op.formula.steps[-1].operator == operator:
        return node
    return None


def _reduced_by(tensor: Tensor, combiner: str) -> tuple[Tensor, tuple[int, ...]] | None:
    node = current().producers.get(tensor)
    if node and isinstance(node.op, Reduce) and node.op.combiner == combiner:
        return node.inputs[0], node.op.axes
    return None


@built_in("Log")
def log(x: Value) -> Value:
    """A log-softmax that is spelt out, as log(sum(exp(x - max(x)))), is as exact as the op."""
    if (
        (total := _reduced_by(x.tensor, "add"))
        and (power := _made_by(total[0], "exp"))
        and (shift := _made_by(power.inputs[0], "sub"))
        and _reduced_by(shift.inputs[1], "max") == (shift.inputs[0], total[1])
    ):
        return log_sum_exp_shifted(Value(shift.output), total[1])
    return apply("log", x)
