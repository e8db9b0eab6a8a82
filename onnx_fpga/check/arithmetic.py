"""Rule 2, no integer divider, and the part of rule 11 that is about `half`."""

from collections.abc import Iterator

from pycparser import c_ast

from onnx_fpga.check.model import FLOATS, Function
from onnx_fpga.check.parsing import constant_value
from onnx_fpga.check.violation import Violation


def check_division(function: Function) -> Iterator[Violation]:
    for site in function.find(c_ast.BinaryOp, c_ast.Assignment):
        node = site.node
        if node.op in ("/", "%", "/=", "%=") and function.types[node] not in FLOATS:
            _, divisor = node
            value = constant_value(divisor)
            if value is None or value <= 0 or value.bit_count() != 1:
                message = f"integer `{node.op}` by something other than a constant power of two"
                yield function.violation(2, node, message)


def check_half(function: Function) -> Iterator[Violation]:
    for site in function.find(c_ast.BinaryOp, c_ast.Assignment, c_ast.FuncCall):
        node = site.node
        operation = node.name.name if isinstance(node, c_ast.FuncCall) else node.op
        moves = operation == "=" or operation.startswith(("as_", "convert_", "read_", "write_"))
        if not moves and "half" in function.operand_types(node):
            yield function.violation(11, node, f"`{operation}` on half: compute in float")
