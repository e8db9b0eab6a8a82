"""Rule 11: nothing reads a value that was never written."""

from collections.abc import Iterator

from pycparser import c_ast

from onnx_fpga.check.model import Access, Function, Variable
from onnx_fpga.check.parsing import Marker, Node
from onnx_fpga.check.violation import Violation


def check_initialisation(function: Function) -> Iterator[Violation]:
    others = {node.iftrue: node.iffalse for node in (s.node for s in function.find(c_ast.If))}
    for variable in function.variables:
        if variable.node.init:
            continue
        name, accesses = variable.name, function.accesses(variable)
        if Marker.MEMORY in variable.markers:
            if not any(access.stores for access in accesses):
                yield function.violation(11, variable.node, f"nothing stores to `{name}`")
        elif function.is_kernel and function.main_loop not in variable.loops:
            message = f"`{name}` lives across iterations, but has no initial value"
            yield function.violation(11, variable.node, message)
        else:
            yield from _check_stored_first(function, variable, accesses, others)


def _check_stored_first(
    function: Function, variable: Variable, accesses: list[Access], others: dict[Node, Node]
) -> Iterator[Violation]:
    """A store to any lane counts for the word. `others` maps an `if`'s arm to its `else`."""
    stored: set[tuple[Node, ...]] = set()
    for access in accesses:
        path = access.branches
        if access.stores:
            stored.add(path)
            # A store in both arms is as good as one around them.
            while path and any(
                others.get(arm[-1]) is path[-1] for arm in stored if len(arm) == len(path)
            ):
                stored.add(path := path[:-1])
        elif not any(path[:depth] in stored for depth in range(len(path) + 1)):
            message = f"`{variable.name}` can be read before it is written"
            yield function.violation(11, access.node, message)
