"""What the rules see of a function: its variables, and each operation with its surroundings."""

import math
from dataclasses import dataclass, field

from pycparser import c_ast

from onnx_fpga.check.parsing import Node
from onnx_fpga.check.violation import Violation

FLOATS = ("half", "float", "double")


@dataclass(frozen=True, eq=False)
class Loop:
    """`span` is known for `for (int i = a; i < b; ++i)` with constant a and b."""

    node: Node
    pragmas: tuple[Node, ...]
    index: str | None
    span: range | None

    @property
    def unrolled(self) -> bool:
        return any(pragma.string.strip() == "unroll" for pragma in self.pragmas)


@dataclass(frozen=True, eq=False)
class Variable:
    """`length` counts an array's words. `loops` enclose the declaration."""

    node: Node
    scalar: str
    word_bits: int
    length: int | None
    markers: frozenset[str]
    loops: tuple[Loop, ...]

    @property
    def name(self) -> str:
        return str(self.node.name)

    @property
    def is_pointer(self) -> bool:
        return isinstance(self.node.type, c_ast.PtrDecl)

    @property
    def banks(self) -> tuple[int, ...]:
        """A memory's `numbanks` and `bankwidth`, if it has them."""
        return tuple(int(given.alignment.value) for given in self.node.align)

    @property
    def bits(self) -> int:
        return self.word_bits * (self.length or 1)


@dataclass(frozen=True, eq=False)
class Site:
    """A place in a function. `order` follows execution, and `branches` are the arms of the
    conditions around it."""

    node: Node
    order: int
    loops: tuple[Loop, ...]
    branches: tuple[Node, ...]

    @property
    def unrolled(self) -> list[Loop]:
        return [loop for loop in self.loops if loop.unrolled]

    @property
    def copies(self) -> int:
        return math.prod(len(loop.span) for loop in self.unrolled if loop.span is not None)


@dataclass(frozen=True, eq=False)
class Access(Site):
    """A load or a store. `address` picks an array's word, and `whole` says that no lane is then
    picked from it."""

    variable: Variable
    address: Node | None
    whole: bool
    stores: bool


@dataclass(eq=False)
class Function:
    """`types` gives each expression's scalar type, and `places` the access that an expression
    such as `x[i].v[j]` makes."""

    node: Node
    is_kernel: bool
    parameters: list[Variable] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    loops: dict[Node, Loop] = field(default_factory=dict)
    sites: list[Site] = field(default_factory=list)
    types: dict[Node, str] = field(default_factory=dict)
    places: dict[Node, Access] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return str(self.node.decl.name)

    @property
    def main_loop(self) -> Loop | None:
        """A kernel's pipelined loop: the first one that stands directly in its body."""
        items = (self.node.body.block_items or []) if self.is_kernel else []
        loops = (self.loops[item] for item in items if item in self.loops)
        return next((loop for loop in loops if not loop.unrolled), None)

    def find(self, *kinds: type) -> list[Site]:
        return [site for site in self.sites if isinstance(site.node, kinds)]

    def calls(self, *names: str) -> list[Site]:
        return [site for site in self.find(c_ast.FuncCall) if site.node.name.name in names]

    def accesses(self, variable: Variable | None = None) -> list[Access]:
        every = (site for site in self.sites if isinstance(site, Access))
        return [access for access in every if variable in (None, access.variable)]

    def operand_types(self, node: Node) -> set[str]:
        operands = node.args or [] if isinstance(node, c_ast.FuncCall) else node
        return {self.types[operand] for operand in operands if operand in self.types}

    def violation(self, rule: int, node: Node, message: str) -> Violation:
        return Violation(rule, self.name, node.coord.line, message)
