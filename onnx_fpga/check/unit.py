"""Reads a source into functions: resolves names, types expressions and lists operations."""

from collections import ChainMap
from dataclasses import dataclass, field

from pycparser import c_ast

from onnx_fpga.check.model import FLOATS, Access, Function, Loop, Site, Variable
from onnx_fpga.check.parsing import (
    SCALAR_BITS,
    Marker,
    Node,
    arguments,
    constant_value,
    parse,
    type_name,
)

INCREMENTS = frozenset({"++", "--", "p++", "p--"})
_TRUTH_OPERATORS = frozenset({"==", "!=", "<", "<=", ">", ">=", "&&", "||", "!"})
_TRUTH_FUNCTIONS = frozenset({"isnan", "isinf", "isfinite", "signbit"})


@dataclass
class Unit:
    """`words` gives each type's scalar and bits, and `returns` each function's scalar."""

    words: dict[str, tuple[str, int]]
    variables: dict[str, Variable] = field(default_factory=dict)
    returns: dict[str, str] = field(default_factory=dict)
    functions: list[Function] = field(default_factory=list)

    def declare(self, node: Node, loops: tuple[Loop, ...] = ()) -> Variable:
        scalar, bits = self.words.get(type_name(node), ("int", 32))
        length, declarator = None, node.type
        while isinstance(declarator, c_ast.ArrayDecl):
            length = (length or 1) * (constant_value(declarator.dim) or 1)
            declarator = declarator.type
        markers = frozenset([*node.storage, *node.quals])
        if Marker.CONSTANT in markers:  # A ROM has a memory's attributes, but is no RAM.
            markers -= {Marker.MEMORY}
        return Variable(node, scalar, bits, length, markers, loops)


def read_unit(source: str) -> Unit:
    unit = Unit({name: (name, bits) for name, bits in SCALAR_BITS.items()})
    for node in parse(source):
        if isinstance(node, c_ast.Typedef) and isinstance(node.type.type, c_ast.Struct):
            fields = [unit.declare(member) for member in node.type.type.decls]
            unit.words[node.name] = fields[0].scalar, sum(member.bits for member in fields)
        elif isinstance(node, c_ast.Decl):
            unit.variables[node.name] = unit.declare(node)
        elif isinstance(node, c_ast.FuncDef):
            unit.returns[node.decl.name] = unit.declare(node.decl).scalar
            unit.functions.append(_Reader(unit, node).function)
    return unit


def _counting_loop(node: Node, pragmas: tuple[Node, ...]) -> Loop:
    """The index is known only if the loop counts up to a limit in unit steps."""
    match node:
        case c_ast.For(
            init=c_ast.DeclList(decls=[c_ast.Decl(name=index, init=start)]),
            cond=c_ast.BinaryOp(op="<", left=c_ast.ID(name=tested), right=limit),
            next=c_ast.UnaryOp(op="++" | "p++", expr=c_ast.ID(name=stepped)),
        ) if index == tested == stepped:
            first, end = constant_value(start), constant_value(limit)
            span = None if first is None or end is None else range(first, end)
            return Loop(node, pragmas, index, span)
    return Loop(node, pragmas, None, None)


class _Reader:
    def __init__(self, unit: Unit, node: Node) -> None:
        self.function = Function(node, Marker.KERNEL in node.decl.funcspec)
        self._unit = unit
        self._loops: tuple[Loop, ...] = ()
        self._branches: tuple[Node, ...] = ()
        declared = (p for p in node.decl.type.args or [] if p.name)
        self.function.parameters = [unit.declare(parameter) for parameter in declared]
        self._scope = ChainMap({p.name: p for p in self.function.parameters}, unit.variables)
        self._visit(node.body)

    def _visit(self, node: Node, pragmas: tuple[Node, ...] = ()) -> None:
        match node:
            case c_ast.ID() | c_ast.ArrayRef() | c_ast.StructRef():
                self._access(node, stores=False)
                return
            case c_ast.Compound():
                self._block(node)
            case c_ast.For():
                self._loop(node, pragmas)
            case c_ast.If() | c_ast.TernaryOp():
                self._choice(node)
            case c_ast.Decl():
                self._declaration(node)
            case c_ast.Assignment():
                self._visit(node.rvalue)
                self._store(node.lvalue, loads=node.op != "=")
            case c_ast.UnaryOp() if node.op in INCREMENTS:
                self._store(node.expr, loads=True)
            case _:
                for child in arguments(node) if isinstance(node, c_ast.FuncCall) else node:
                    self._visit(child)
        self.function.types[node] = self._type_of(node)
        sites = self.function.sites
        sites.append(Site(node, len(sites), self._loops, self._branches))

    def _block(self, node: Node) -> None:
        self._scope = self._scope.new_child()
        pragmas: tuple[Node, ...] = ()
        for item in node:
            self._visit(item, pragmas)
            pragmas = (*pragmas, item) if isinstance(item, c_ast.Pragma) else ()
        self._scope = self._scope.parents

    def _loop(self, node: Node, pragmas: tuple[Node, ...]) -> None:
        loop = self.function.loops[node] = _counting_loop(node, pragmas)
        self._scope, self._loops = self._scope.new_child(), (*self._loops, loop)
        for child in node:
            self._visit(child)
        self._scope, self._loops = self._scope.parents, self._loops[:-1]

    def _choice(self, node: Node) -> None:
        condition, *arms = node
        self._visit(condition)
        for arm in arms:
            self._branches = (*self._branches, arm)
            self._visit(arm)
            self._branches = self._branches[:-1]

    def _declaration(self, node: Node) -> None:
        variable = self._scope[node.name] = self._unit.declare(node, self._loops)
        self.function.variables.append(variable)
        if node.init:
            self._visit(node.init)

    def _store(self, node: Node, loads: bool) -> None:
        self._access(node, stores=not loads)
        if loads and (load := self.function.places.get(node)):
            self._record(node, load.variable, load.address, load.whole, stores=True)

    def _access(self, node: Node, stores: bool) -> None:
        root, selectors = node, []
        while isinstance(root, c_ast.ArrayRef | c_ast.StructRef):
            selectors.append(root)
            if isinstance(root, c_ast.ArrayRef):
                self._visit(root.subscript)
            root = root.name
        if not isinstance(root, c_ast.ID):
            self._visit(root)
            self.function.types[node] = self.function.types[root]
        elif variable := self._scope.get(root.name):
            indexed = selectors and isinstance(selectors[-1], c_ast.ArrayRef)
            address = selectors.pop().subscript if indexed else None
            self._record(node, variable, address, not selectors, stores)
        else:
            self.function.types[node] = "float" if root.name in ("NAN", "INFINITY") else "int"

    def _record(
        self, node: Node, variable: Variable, address: Node | None, whole: bool, stores: bool
    ) -> None:
        sites, around = self.function.sites, (self._loops, self._branches)
        access = Access(node, len(sites), *around, variable, address, whole, stores)
        sites.append(access)
        self.function.places[node] = access
        self.function.types[node] = variable.scalar

    def _type_of(self, node: Node) -> str:
        """Integer types are not told apart, since no rule depends on their width."""
        types = self.function.types
        match node:
            case c_ast.Constant():
                return str(node.type.split()[-1])
            case c_ast.Cast():
                return type_name(node.to_type)
            case c_ast.BinaryOp() | c_ast.UnaryOp() if node.op in _TRUTH_OPERATORS:
                return "int"
            case c_ast.TernaryOp():
                return _promoted({types[node.iftrue], types[node.iffalse]})
            case c_ast.FuncCall(name=c_ast.ID(name=name)):
                if name.startswith(("as_", "convert_")):
                    return str(name.split("_")[1])
                if name in self._unit.returns or name in _TRUTH_FUNCTIONS:
                    return self._unit.returns.get(name, "int")
        return _promoted(self.function.operand_types(node))


def _promoted(types: set[str]) -> str:
    return next((name for name in reversed(FLOATS) if name in types), "int")
