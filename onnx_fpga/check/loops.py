"""Rule 1: one flat pipelined loop per kernel, and every other loop fully unrolled."""

from collections.abc import Iterator

from pycparser import c_ast

from onnx_fpga.check.model import Function, Loop
from onnx_fpga.check.parsing import names_in
from onnx_fpga.check.violation import Violation

_JUMPS = {
    c_ast.While: "while",
    c_ast.DoWhile: "do",
    c_ast.Goto: "goto",
    c_ast.Break: "break",
    c_ast.Continue: "continue",
    c_ast.Switch: "switch",
}


def check_loops(function: Function) -> Iterator[Violation]:
    jumps = _JUMPS | ({c_ast.Return: "return"} if function.is_kernel else {})
    for site in function.find(*jumps):
        yield function.violation(1, site.node, f"`{jumps[type(site.node)]}` breaks the flat loop")
    for site in function.calls(function.name):
        yield function.violation(1, site.node, "recursion cannot be unrolled")
    main = function.main_loop
    if function.is_kernel and not main:
        yield function.violation(1, function.node, "the kernel has no pipelined loop")
    for loop in function.loops.values():
        if loop.index is None:
            yield function.violation(1, loop.node, "the loop does not count up in unit steps")
        elif loop is not main and not loop.unrolled:
            yield function.violation(1, loop.node, "a second loop that is not fully unrolled")
        elif loop is not main and loop.span is None:
            yield function.violation(1, loop.node, "an unrolled loop needs constant bounds")
        else:
            yield from _check_bounds_stay(function, loop)


def _check_bounds_stay(function: Function, loop: Loop) -> Iterator[Violation]:
    tested = names_in(loop.node.cond)
    for access in function.accesses():
        changes = access.stores and loop in access.loops and access.node is not loop.node.next.expr
        if changes and access.variable.name in tested:
            message = f"the loop's body changes `{access.variable.name}`, which ends the loop"
            yield function.violation(1, access.node, message)
