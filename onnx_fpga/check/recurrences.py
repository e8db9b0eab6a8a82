"""Rule 5: a value comes back to a float operator only after the operator has finished.

One iteration is run symbolically, to learn which stored words each stored word is made from. That
graph's edges each take an iteration, or `safelen` into a RAM. No cycle through a float operator
may be short. The lanes of a word, and the words of a RAM, are not told apart.
"""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import networkx as nx
from pycparser import c_ast

from onnx_fpga.check.memories import safe_distances
from onnx_fpga.check.model import FLOATS, Access, Function, Loop, Variable
from onnx_fpga.check.parsing import Marker, Node, arguments, constant_value, names_in
from onnx_fpga.check.unit import INCREMENTS
from onnx_fpga.check.violation import Violation

# Kept apart from the generator's figure on purpose: changing that one must fail this check.
_ADDER_LATENCY = 16
_WIRES = ("as_", "__fpga_reg", "read_channel", "write_channel")
_OPERATIONS = c_ast.FuncCall, c_ast.Assignment, c_ast.UnaryOp, c_ast.BinaryOp, c_ast.Cast

_Cell: TypeAlias = tuple[Variable, int]
# The cells, as of the start of the iteration, that a value is made from. True marks a path
# through a float operator.
_Origins: TypeAlias = frozenset[tuple[_Cell, bool]]
_NOTHING: _Origins = frozenset()


def check_recurrences(function: Function) -> Iterator[Violation]:
    if not (loop := function.main_loop):
        return
    operators = {site.node for site in function.sites if _is_float_operator(function, site.node)}
    if not operators:
        return
    distances, graph = safe_distances(function), nx.DiGraph()
    computed: dict[_Cell, list[_Cell]] = {}
    for cell, origins in _Iteration(function, loop, operators).carried.items():
        delay = distances.get(cell[0].name, 1)
        graph.add_weighted_edges_from((origin, cell, delay) for origin, _ in origins)
        computed[cell] = [origin for origin, through_float in origins if through_float]
    for cell, sources in computed.items():
        if sources:
            reach = nx.single_source_dijkstra_path_length(graph, cell, _ADDER_LATENCY)
            laps = [reach[s] + graph[s][cell]["weight"] for s in sources if s in reach]
            if laps and min(laps) < _ADDER_LATENCY:
                message = (
                    f"`{cell[0].name}` returns to a float operator after {min(laps)} "
                    f"iterations, and needs {_ADDER_LATENCY}"
                )
                yield function.violation(5, cell[0].node, message)


def _is_float_operator(function: Function, node: Node) -> bool:
    if not isinstance(node, _OPERATIONS):
        return False
    is_float = {kind in FLOATS for kind in (function.types[node], *function.operand_types(node))}
    match node:
        case c_ast.FuncCall() if node.name.name.startswith(_WIRES):
            return False
        case c_ast.UnaryOp() if node.op not in INCREMENTS:
            return False
        case c_ast.Assignment(op="="):  # It computes only if it converts.
            return len(is_float) == 2
    return True in is_float


class _Iteration:
    def __init__(self, function: Function, loop: Loop, operators: set[Node]) -> None:
        self._function, self._loop, self._operators = function, loop, operators
        self._variables = {variable.node: variable for variable in function.variables}
        self._values: dict[_Cell, _Origins] = {}
        self._indices: dict[str, int] = {}
        self._control = _NOTHING
        self._word_pickers = {
            name
            for access in function.accesses()
            if access.address is not None and Marker.REGISTER in access.variable.markers
            for name in names_in(access.address)
        }
        self._run(loop.node.stmt)

    @property
    def carried(self) -> dict[_Cell, _Origins]:
        return {cell: value for cell, value in self._values.items() if self._is_carried(cell)}

    def _is_carried(self, cell: _Cell) -> bool:
        return self._loop not in cell[0].loops and Marker.CONSTANT not in cell[0].markers

    def _get(self, values: dict[_Cell, _Origins], cell: _Cell) -> _Origins:
        if cell in values:
            return values[cell]
        return frozenset({(cell, False)}) if self._is_carried(cell) else _NOTHING

    def _run(self, node: Node) -> _Origins:
        if access := self._function.places.get(node):
            words = (self._get(self._values, cell) for cell in self._cells(access))
            return self._selectors(node).union(*words)
        match node:
            case c_ast.For():
                self._unroll(self._function.loops[node])
            case c_ast.If():
                self._branch(node)
            case c_ast.Decl():
                variable, value = self._variables[node], self._all([node.init] if node.init else [])
                self._values.update(dict.fromkeys(_words(variable), value))
            case c_ast.Assignment():
                sources = [node.rvalue] if node.op == "=" else [node.lvalue, node.rvalue]
                return self._store(node.lvalue, self._apply(node, sources))
            case c_ast.UnaryOp() if node.op in INCREMENTS:
                return self._store(node.expr, self._apply(node, [node.expr]))
            case c_ast.FuncCall():
                return self._apply(node, arguments(node))
            case _:
                return self._apply(node, node)
        return _NOTHING

    def _all(self, nodes: Iterable[Node]) -> _Origins:
        return _NOTHING.union(*map(self._run, nodes))

    def _apply(self, node: Node, operands: Iterable[Node]) -> _Origins:
        origins = self._all(operands)
        if node in self._operators:
            return frozenset((cell, True) for cell, _ in origins)
        return origins

    def _selectors(self, node: Node) -> _Origins:
        """What the subscripts of an access are made from."""
        if isinstance(node, c_ast.ArrayRef):
            return self._run(node.subscript) | self._selectors(node.name)
        return self._selectors(node.name) if isinstance(node, c_ast.StructRef) else _NOTHING

    def _cells(self, access: Access) -> list[_Cell]:
        if Marker.REGISTER in access.variable.markers:
            word = constant_value(access.address, self._indices)
            if word is not None:
                return [(access.variable, word)]
        return _words(access.variable)

    def _store(self, target: Node, value: _Origins) -> _Origins:
        if access := self._function.places.get(target):
            cells, stored = self._cells(access), value | self._control | self._selectors(target)
            is_one_word = Marker.REGISTER in access.variable.markers or not access.variable.length
            replaces = access.whole and is_one_word and len(cells) == 1
            for cell in cells:
                self._values[cell] = stored if replaces else stored | self._get(self._values, cell)
        return value

    def _branch(self, node: Node) -> None:
        outer = self._control
        self._control |= self._run(node.cond)
        before = dict(self._values)
        self._run(node.iftrue)
        taken, self._values = self._values, before
        if node.iffalse:
            self._run(node.iffalse)
        for cell in taken.keys() | self._values.keys():
            self._values[cell] = self._get(taken, cell) | self._get(self._values, cell)
        self._control = outer

    def _unroll(self, loop: Loop) -> None:
        """Runs every copy where the index picks registers, else copies until nothing changes."""
        picks_words = loop.index in self._word_pickers
        for index in range(1) if loop.span is None else loop.span:
            before = None if picks_words else dict(self._values)
            self._indices[loop.index or ""] = index
            self._run(loop.node.stmt)
            if before == self._values:
                break
        self._indices.pop(loop.index or "", None)


def _words(variable: Variable) -> list[_Cell]:
    count = variable.length if Marker.REGISTER in variable.markers else None
    return [(variable, word) for word in range(count or 1)]
