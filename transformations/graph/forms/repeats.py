"""Finds a stack of like blocks, each of which reads results of the one before.

The blocks are walked side by side, backwards from their results. A *column* holds the same tensor
of every block.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, pairwise
from typing import TypeAlias

from onnx_fpga.ir.feedback import Carry, Delay, Stack
from onnx_fpga.ir.graph import Graph, Node, Tensor
from onnx_fpga.ir.ops import Lookup, Map, MatMul, Reduce, formula_of
from onnx_fpga.ir.types import INT64

Column: TypeAlias = tuple[Tensor, ...]
# A block may hold this many nodes that are like its last one.
_MOST_TWINS = 8
# Blocks without a product are small, and worth a loop only if there are this many.
_MANY_BLOCKS = 8
# Quantisers come and go with their scales. Formulas may differ in these operators, or in any if
# they give integers.
_MINOR = frozenset({"add", "sub", "mul", "min", "max", "cast", "bitcast", "operand", "literal"})


@dataclass
class Repeat:
    """`results` are the blocks' own. Of the other columns, `body` are made by like nodes, `carried`
    by the block before, `states` by links, and `outer` before the first block. The two mappings
    give the columns that come back."""

    results: Column
    carried: dict[Column, Column] = field(default_factory=dict)
    body: list[Column] = field(default_factory=list)
    states: dict[Column, Column] = field(default_factory=dict)
    outer: list[Column] = field(default_factory=list)

    @property
    def entering(self) -> list[Tensor]:
        """What the loop takes from outside."""
        return [*(column[0] for column in self.carried), *chain(*self.outer)]

    @property
    def nodes_saved(self) -> int:
        return (len(self.results) - 1) * len(self.body)


def paired_inputs(node: Node) -> list[int]:
    """The positions of the inputs that each block has. The others are a constant bias, and a
    formula's constants."""
    fixed = 0 if isinstance(op := node.op, Map) else len(node.inputs)
    if isinstance(op, MatMul):
        fixed = op.summed - op.has_bias
    return [n for n, tensor in enumerate(node.inputs) if n < fixed or tensor.value is None]


def paired_columns(nodes: Sequence[Node]) -> list[Column]:
    return list(zip(*([node.inputs[n] for n in paired_inputs(node)] for node in nodes)))


def _likeness(node: Node) -> Hashable:
    op, paired, formula = node.op, paired_inputs(node), formula_of(node.op)
    inputs = [(x.dtype, x.shape.size, x.value is None) for x in (node.inputs[n] for n in paired)]
    on_floats = formula and node.output.dtype.kind == node.inputs[0].dtype.kind == "f"
    operators = [step.operator for step in formula.steps] if formula and on_floats else []
    form: Hashable = op
    if isinstance(op, Map):
        form = op.shape, *(op.operands[n] for n in paired)
    elif isinstance(op, MatMul):
        # A sum of integers is as narrow as its weights allow, and has a bias only if it needs one.
        dtype = INT64 if op.dtype.kind == "i" else op.dtype
        bare = replace(op, dtype=dtype, has_bias=False, epilogue=None, parameters=0)
        form = bare, *(n - op.has_bias for n in paired[2:])
    elif isinstance(op, Reduce):
        form = replace(op, epilogue=None), formula is None
    major = tuple(operator for operator in operators if operator not in _MINOR)
    return form, major, *inputs, node.output.dtype, tuple(node.windows.items())


def largest_repeat(graph: Graph) -> Repeat | None:
    """The one that saves most nodes, if any is worth a loop."""
    finder = _Finder(graph)
    return max(finder.repeats(), key=lambda x: (x.nodes_saved, -len(x.carried)), default=None)


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._alike: dict[Hashable, list[Tensor]] = defaultdict(list)
        for node in graph.nodes:
            if graph.rounds[node.output] == 1 and not isinstance(node.op, Delay | Carry | Stack):
                self._alike[_likeness(node)].append(node.output)
        self._kinds = {x: kind for kind, alike in enumerate(self._alike.values()) for x in alike}
        self._paired = {x: [*chain(*paired_columns([graph.producers[x]]))] for x in self._kinds}
        delays = (node for node in graph.nodes if isinstance(node.op, Delay))
        self._ends = {x.output: end for x in delays if (end := graph.links.get(x.inputs[0]))}

    def repeats(self) -> Iterator[Repeat]:
        for alike in self._alike.values():
            # Where all of some results repeat, every nth of those does too, and saves less.
            whole: list[tuple[int, int]] = []
            for step in range(1, min(_MOST_TWINS, len(alike) - 1) + 1):
                for first in range(step):
                    if not any(step % n == 0 and first % n == start for start, n in whole):
                        yield from (found := [*self._runs(results := alike[first::step])])
                        whole += [(first, step) for x in found if len(x.results) == len(results)]

    def _runs(self, results: Sequence[Tensor]) -> Iterator[Repeat]:
        for agree, run in groupby(pairwise(results), lambda pair: bool(self._walked(pair))):
            pairs = list(run)
            column = (pairs[0][0], *(later for _, later in pairs))
            if agree and (repeat := self._walked(column)) and self._can_loop(repeat):
                yield repeat

    def _walked(self, results: Column) -> Repeat | None:
        repeat, waiting = Repeat(results), deque([results])
        seen: set[Column] = set()
        made: set[Tensor] = set()
        ends: dict[Column, Column] = {}
        while waiting:
            if (column := waiting.popleft()) in seen:
                continue
            seen.add(column)
            if column[1:] in ends:
                repeat.carried[column] = ends[column[1:]]
            elif (needed := self._placed(repeat, column)) is None:
                repeat.outer.append(column)
            elif made.isdisjoint(column):
                made.update(column)
                ends[column[:-1]] = column
                waiting += needed
            else:
                return None
        if results not in repeat.carried.values() or not made.isdisjoint(repeat.entering):
            return None
        return repeat if all(column[0].value is None for column in repeat.carried) else None

    def _placed(self, repeat: Repeat, column: Column) -> list[Column] | None:
        """Adds a column to the loop if it can be made there, and gives those that it needs."""
        if len(set(column)) < len(column):
            return None
        if all(x in self._ends and self._ends[x].value is None for x in column):
            repeat.states[column] = tuple(map(self._ends.__getitem__, column))
            return [repeat.states[column]]
        if len(kinds := set(map(self._kinds.get, column))) > 1 or None in kinds:
            return None
        repeat.body.append(column)
        return list(zip(*map(self._paired.__getitem__, column)))

    def _can_loop(self, repeat: Repeat) -> bool:
        """Nothing that the loop takes in may wait for one of its rounds."""
        graph = self._graph
        later = graph.made_from(chain(*repeat.body, *repeat.states))
        nodes = [graph.producers[column[0]] for column in repeat.body]
        is_long = len(repeat.results) >= _MANY_BLOCKS
        is_worthwhile = is_long or any(node.op.multiply_adds for node in nodes)
        return (
            is_worthwhile and later.isdisjoint(repeat.entering) and not self._tables_differ(repeat)
        )

    def _tables_differ(self, repeat: Repeat) -> bool:
        """A Lookup holds its constant table itself, and has only one."""
        nodes = ([self._graph.producers[x] for x in column] for column in repeat.body)
        tables = ({x.inputs[0] for x in own} for own in nodes if isinstance(own[0].op, Lookup))
        return any(len(own) > 1 and own.pop().value is not None for own in tables)
