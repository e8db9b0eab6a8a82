"""Turns stacks of like blocks into loops, so that one block's hardware serves them all."""

from collections.abc import Sequence
from dataclasses import replace

from onnx_fpga.ir.feedback import Carry, Delay, Stack, Unstack
from onnx_fpga.ir.graph import Graph, Node, Origin, Port, Tensor
from onnx_fpga.ir.op import Op
from onnx_fpga.ir.ops import Concat
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.view import Index, View
from onnx_fpga.transformations.graph.forms.repeats import (
    Column,
    Repeat,
    largest_repeat,
    paired_columns,
)
from onnx_fpga.transformations.graph.forms.shared_layers import constant_by_round, shared_layer
from onnx_fpga.transformations.graph.forms.siblings import stack_siblings


def share_blocks(graph: Graph) -> Graph:
    """It runs after all other passes. A shared layer has the name that it has in the first block,
    and a version of its weights for each."""
    while repeat := largest_repeat(graph):
        graph = stack_siblings(_Sharing(graph, repeat).result())
    return graph


def _common(column: Column, shape: Shape | None = None) -> Tensor:
    """A tensor that can hold any of a column."""
    lows, highs = zip(*(tensor.span for tensor in column))
    return Tensor(column[0].dtype, shape or column[0].shape, known_span=(min(lows), max(highs)))


class _Sharing:
    def __init__(self, graph: Graph, repeat: Repeat) -> None:
        self._graph, self._repeat, self._rounds = graph, repeat, len(repeat.results)
        self._origin = Origin(f"{graph.producers[repeat.results[0]].origin.layer}/blocks", "Blocks")
        self._inputs, self._outputs = list(graph.inputs), list(graph.outputs)
        self._nodes: list[Node] = []
        self._stacks: dict[Column, Tensor] = {}
        self._shared = {column: _common(column) for column in repeat.body}

    def result(self) -> Graph:
        repeat, shared = self._repeat, self._shared
        shared |= {column: self._from_outside(column) for column in repeat.outer}
        links: dict[Port, Column] = {}
        for column, ends in repeat.carried.items():
            links[link := self._link((*column, *ends))] = ends
            self._enter(column, Carry(self._rounds, column[0].shape), [column[0], link.tensor])
        for column, ends in repeat.states.items():
            links[link := self._link(column)] = ends
            self._enter(column, Delay(link.shape), [link.tensor])
        for column in repeat.body:
            self._nodes += self._body(column)
        self._outputs += [replace(link, tensor=self._stacked(ends)) for link, ends in links.items()]
        made = [*repeat.body, *repeat.states]
        picks = {x: self._picked(column, n) for column in made for n, x in enumerate(column)}
        graph = replace(self._graph, inputs=tuple(self._inputs), outputs=tuple(self._outputs))
        # The loop takes the place of the first block.
        place = min(n for n, node in enumerate(graph.nodes) if node.output is repeat.results[0])
        nodes = *graph.nodes[:place], *self._nodes, *graph.nodes[place:]
        graph = graph.rebuilt([node for node in nodes if node.output not in picks], picks)
        return graph.reordered(graph.nodes)

    def _add(self, op: Op, inputs: Sequence[Tensor], like: Column) -> Tensor:
        self._nodes.append(Node(op, tuple(inputs), _common(like, op.shape), self._origin))
        return self._nodes[-1].output

    def _link(self, like: Column) -> Port:
        shape = Shape([self._rounds * like[0].shape.size])
        name = f"{self._origin.layer}/link {len(self._inputs)}"
        self._inputs.append(Port(name, _common(like, shape), shape, link=name))
        return self._inputs[-1]

    def _enter(self, column: Column, op: Op, inputs: Sequence[Tensor]) -> Tensor:
        """Gives each round its part of an op's result."""
        like = (*column, *inputs)
        whole = self._add(op, inputs, like)
        self._shared[column] = self._add(Unstack(self._rounds, column[0].shape), [whole], like)
        return self._shared[column]

    def _from_outside(self, column: Column) -> Tensor:
        if values := [tensor.value for tensor in column if tensor.value is not None]:
            return constant_by_round(values)
        size = column[0].shape.size
        if len(set(column)) > 1:
            return self._enter(column, Concat(1, (1,) * self._rounds, size), column)
        again = View.of([size], [self._rounds, size], [Index.of({1: 1})])
        return self._enter(column, again, column[:1])

    def _stacked(self, column: Column) -> Tensor:
        if column not in self._stacks:
            tensor = self._shared[column]
            self._stacks[column] = self._add(Stack(self._rounds, tensor.shape), [tensor], (tensor,))
        return self._stacks[column]

    def _picked(self, column: Column, number: int) -> Tensor:
        """One block's tensor, for whatever reads it outside the loop."""
        size = column[0].shape.size
        row = View.of([self._rounds, size], [size], [Index.of({}, number), Index.of({0: 1})])
        return self._add(row, [self._stacked(column)], column[number : number + 1])

    def _body(self, column: Column) -> list[Node]:
        nodes = [self._graph.producers[tensor] for tensor in column]
        inputs = tuple(self._shared[own] for own in paired_columns(nodes))
        return shared_layer(nodes, inputs, self._shared[column])
