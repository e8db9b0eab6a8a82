"""Turns a function of values into scalar formulas, so that a cell can use any elementwise op."""

from collections.abc import Callable, Sequence

from onnx_fpga.frontend.values.builder import Builder, current
from onnx_fpga.frontend.values.value import Value
from onnx_fpga.ir.formula import Formula
from onnx_fpga.ir.graph import Tensor
from onnx_fpga.ir.ops import Map
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import DType


def trace(
    function: Callable[[list[Value]], Sequence[Value]], operands: int, dtype: DType
) -> tuple[Formula, ...]:
    """A formula for each result of `function`, which takes a list of scalars of one type."""
    formulas = {Tensor(dtype, Shape()): Formula.operand(n, dtype) for n in range(operands)}
    origin, opset, scratch = current().origin, current().opset, Builder(())
    with scratch.active(), scratch.lowering(origin, opset, outputs=1):
        results = function([Value(tensor) for tensor in formulas])

    def formula_of(tensor: Tensor) -> Formula:
        if tensor.value is None:
            return formulas[tensor]
        return Formula.literal(tensor.value.item(), tensor.dtype)

    for node in scratch.producers.values():
        assert isinstance(node.op, Map)
        formulas[node.output] = node.op.formula.substitute(list(map(formula_of, node.inputs)))
    return tuple(formula_of(result.tensor) for result in results)
