"""Gives each part of a packed state a link of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from onnx_fpga.ir.feedback import Delay
from onnx_fpga.ir.graph import Graph, Node, Port, Tensor
from onnx_fpga.ir.ops import Concat, Scatter
from onnx_fpga.ir.view import Index, View


def split_states(graph: Graph) -> Graph:
    """Exporters pack the states of all layers into one tensor, which is sliced on the way in, and
    joined or overwritten on the way out. Kept whole, it would make each layer wait for all of the
    others."""
    done: set[str] = set()
    while port := next((p for p in graph.inputs if p.link and p.link not in done), None):
        done.add(str(port.link))
        graph = _split(graph, port) or graph
    return graph


class _Piece(NamedTuple):
    """Some columns of a tensor that is seen as [outer, columns]."""

    tensor: Tensor
    start: int
    stop: int


class _Moves:
    """Follows the columns of [outer, columns] tensors through the nodes that only move them."""

    def __init__(self, graph: Graph, outer: int) -> None:
        self._graph, self._outer = graph, outer
        self._pieces: dict[Tensor, list[_Piece]] = {}
        for node in graph.nodes:
            if pieces := self.sources(node):
                self._pieces[node.output] = [x for piece in pieces for x in self._traced(piece)]

    def whole(self, tensor: Tensor) -> _Piece:
        return _Piece(tensor, 0, tensor.shape.size // self._outer)

    def origins(self, tensor: Tensor) -> list[_Piece]:
        return self._pieces.get(tensor) or [self.whole(tensor)]

    def _traced(self, piece: _Piece) -> Iterator[_Piece]:
        return _cut(self.origins(piece.tensor), piece.start, piece.stop)

    def sources(self, node: Node) -> list[_Piece]:
        """The pieces of its inputs that make up a node's result, if it only moves them."""
        op, wholes = node.op, [*map(self.whole, node.inputs)]
        if isinstance(op, Concat) and op.outer == self._outer:
            return wholes
        if isinstance(op, View) and (columns := _sliced(op, self._outer)):
            return [_Piece(node.inputs[0], *columns)]
        if isinstance(op, Scatter) and op.table[0] == self._outer == 1 and not op.combiner:
            (table, _, update), rows = wholes, node.inputs[1].value
            if rows is not None and 0 <= (first := int(rows.flat[0])) <= op.table[1] - op.count:
                start = first * op.table[2]
                pieces = (
                    table._replace(stop=start),
                    update,
                    table._replace(start=start + update.stop),
                )
                if np.array_equal(rows.ravel(), first + np.arange(op.count)):
                    return [piece for piece in pieces if piece.start < piece.stop]
        return []

    def parts(self, result: Tensor, past: Tensor) -> list[Tensor] | None:
        """The tensors that were joined into a state's new value. A join whose result is also
        computed with, such as a cache that shifts, is one part."""
        joins: dict[Tensor, list[_Piece]] = {}
        for node in self._graph.nodes:
            readers = self._graph.readers[node.output]
            if all(isinstance(x, Port) or self.sources(x) for x in readers):
                pieces = [
                    x
                    for piece in self.sources(node)
                    for x in _cut(joins.get(piece.tensor) or [self.whole(piece.tensor)], *piece[1:])
                ]
                if all(x.tensor is past or x == self.whole(x.tensor) for x in pieces):
                    joins[node.output] = pieces
        parts = [piece.tensor for piece in joins.get(result, [])]
        return parts if parts[1:] and past not in parts else None


def _cut(pieces: Sequence[_Piece], start: int, stop: int) -> Iterator[_Piece]:
    for tensor, first, end in pieces:
        if (low := max(start, 0)) < (high := min(stop, end - first)):
            yield _Piece(tensor, first + low, first + high)
        start, stop = start - (end - first), stop - (end - first)


def _sliced(view: View, outer: int) -> tuple[int, int] | None:
    """The run of columns that a view takes, if that is all it does."""
    if view.guards or view.source.size % outer or view.result.size % outer:
        return None
    address, width, taken = view.address, view.source.size // outer, view.result.size // outer
    terms = dict(address.terms)
    for axis, (size, inner) in enumerate(zip(view.result, view.result.strides)):
        is_row = inner % taken == 0
        if size > 1 and terms.get(axis) != (inner // taken * width if is_row else inner):
            return None
        if not is_row and taken % (size * inner) and taken != width:
            return None
    return (address.offset, address.offset + taken) if address.offset + taken <= width else None


def _split(graph: Graph, port: Port) -> Graph | None:
    (state,), join = graph.readers[port.tensor], graph.producers.get(graph.links[port.tensor])
    if not (isinstance(state, Node) and isinstance(state.op, Delay)):
        return None
    if not (join and isinstance(join.op, Concat | Scatter)):
        return None
    outer = join.op.outer if isinstance(join.op, Concat) else 1
    finest = _Moves(graph, outer).parts(join.output, state.output)
    tries = (parts for parts in (finest, isinstance(join.op, Concat) and join.inputs) if parts)
    return next(filter(None, (_in_parts(graph, port, state, x, outer) for x in tries)), None)


def _in_parts(
    graph: Graph, port: Port, state: Node, parts: Sequence[Tensor], outer: int
) -> Graph | None:
    """The graph with a state for each part, if nothing then needs them joined."""
    inputs, outputs, delays = list(graph.inputs), list(graph.outputs), []
    for number, result in enumerate(parts):
        link = f"{port.link}/{number}"
        inputs.append(Port(link, Tensor(result.dtype, result.shape), result.shape, link=link))
        outputs.append(Port(link, result, result.shape, link=link))
        delays.append(Node.create(Delay(result.shape), [inputs[-1].tensor], state.origin))
    join = Concat(outer, tuple(part.shape.size // outer for part in parts), 1)
    joined = replace(state, op=join, inputs=tuple(delay.output for delay in delays))
    nodes = [*delays, *(joined if node is state else node for node in graph.nodes)]
    graph = replace(graph, inputs=tuple(inputs), outputs=tuple(outputs), nodes=tuple(nodes))
    moves, aliases = _Moves(graph, outer), {}
    for number, node in enumerate(nodes):
        (piece, *others), size = moves.origins(node.output), node.output.shape.size
        if others or piece.tensor is node.output or piece.tensor.value is not None:
            continue
        if size == piece.tensor.shape.size:
            aliases[node.output] = piece.tensor
        elif piece.tensor in joined.inputs and node.inputs[0] not in aliases:
            along = [Index.of({0: 1}), Index.of({1: 1}, piece.start)]
            view = View.of([outer, moves.whole(piece.tensor).stop], [outer, size // outer], along)
            nodes[number] = replace(node, op=view, inputs=(piece.tensor,))
    graph = graph.rebuilt(nodes, aliases)
    return None if state.output in graph.producers else graph
