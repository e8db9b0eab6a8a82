"""Computes only what is read: a slice of a result moves up through the nodes that make it.

A *part* of a tensor is some positions along each of its axes. Going backwards, each node's part
gives the parts that it needs of its inputs. Then every node is rebuilt for its part alone.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import TypeAlias

import numpy as np

from onnx_fpga.ir.graph import Graph, Node, Tensor
from onnx_fpga.ir.op import Op
from onnx_fpga.ir.ops import Map, MatMul, Reduce, Reshape, Transpose
from onnx_fpga.ir.shape import Shape, axis_runs, common_refinement
from onnx_fpga.ir.types import Array
from onnx_fpga.ir.view import Index, View, tabulate

_Part: TypeAlias = Sequence[Array]
# Where more of a result is read, its round sizes are worth more to the schedule than the saving.
_MOST_KEPT = 3 / 4
# Positions are listed one by one.
_LONGEST_AXIS = 2**20


def narrow_to_what_is_read(graph: Graph) -> Graph:
    """It runs while tensors still have the shapes in which ops read them."""
    needs: dict[Tensor, list[_Part | None]] = defaultdict(list)
    for port in graph.outputs:
        needs[port.tensor].append(None)
    parts: dict[Tensor, _Part] = {}
    wanted: dict[Node, Sequence[_Part]] = {}
    worthwhile = _computed(graph)
    for node in reversed(graph.nodes):
        part = _union(needs[node.output]) if node.output in worthwhile else None
        if part and _shape(part).size <= _MOST_KEPT * node.output.shape.size:
            parts[node.output] = part
        if node.output in parts or (isinstance(node.op, View) and node.output in worthwhile):
            wanted[node] = _inputs_for(node.op, parts.get(node.output, _whole(node.op.shape)))
        for position, tensor in enumerate(node.inputs):
            needs[tensor].append(wanted[node][position] if node in wanted else None)
    if not parts:
        return graph
    nodes: list[Node] = []
    narrowed: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        if node.output in parts or any(tensor in parts for tensor in node.inputs):
            nodes += _rebuilt(node, wanted[node], parts, narrowed)
            narrowed[node.output] = nodes[-1].output
        else:
            nodes.append(node)
    return graph.rebuilt(nodes, {x: new for x, new in narrowed.items() if x not in parts})


def _computed(graph: Graph) -> set[Tensor]:
    """The results that a part of can be made alone: those of arithmetic, with the moves that lead
    to it and from it. Other moves cost nothing that narrowing would save."""
    nodes = [*filter(_can_narrow, graph.nodes)]
    found: set[Tensor] = set()
    for node in nodes:
        if isinstance(node.op, Map | Reduce | MatMul) or node.inputs[0] in found:
            found.add(node.output)
    for node in reversed(nodes):
        if all(isinstance(x, Node) and x.output in found for x in graph.readers[node.output]):
            found.add(node.output)
    return found


def _can_narrow(node: Node) -> bool:
    op, shapes = node.op, [node.output.shape, *(tensor.shape for tensor in node.inputs)]
    if shapes != [op.shape, *op.input_shapes] or max(chain(*shapes), default=0) > _LONGEST_AXIS:
        return False
    if isinstance(op, MatMul):
        return not op.block
    return isinstance(op, Map | Reduce | Reshape | Transpose | View)


def _whole(shape: Sequence[int]) -> _Part:
    return [np.arange(size) for size in shape]


def _shape(part: _Part) -> Shape:
    return Shape(map(len, part))


def _union(needs: Sequence[_Part | None]) -> _Part | None:
    """Several readers get evenly spaced positions, which any view can follow."""
    known = [part for part in needs if part is not None]
    if not known or len(known) < len(needs):
        return None
    return known[0] if len(known) == 1 else [_evenly(np.concatenate(axis)) for axis in zip(*known)]


def _evenly(positions: Array) -> Array:
    first = positions.min()
    return np.arange(first, positions.max() + 1, np.gcd.reduce(positions - first) or 1)


def _inputs_for(op: Op, part: _Part) -> Sequence[_Part]:
    match op:
        case View():
            return [[_reached(x, size, op, part) for x, size in zip(op.coordinates, op.source)]]
        case Reshape():
            return [_reshaped(part, op.result, op.source)]
        case Transpose():
            return [[part[op.order.index(axis)] for axis in range(len(part))]]
        case MatMul():
            (batch, rows, groups, columns), depth = part, np.arange(op.depth)
            others = [[groups, columns]] * (len(op.input_shapes) - 2)
            return [[batch, rows, groups, depth], [batch, groups, depth, columns], *others]
    # A Map's operand or a Reduce's source differs from the result only along whole axes.
    return [
        [own if size == made else np.arange(size) for own, size, made in zip(part, shape, op.shape)]
        for shape in op.input_shapes
    ]


def _at(index: Index, shape: Shape, part: _Part) -> Index:
    """An index of a view's result, for that part of the result."""
    tables = {axis: tabulate(term, shape[axis])[part[axis]] for axis, term in index.terms}
    return Index.of({axis: tuple(table.tolist()) for axis, table in tables.items()}, index.offset)


def _reached(index: Index, size: int, view: View, part: _Part) -> Array:
    """Evenly spaced positions of an axis, among which are all that the index names."""
    own, shape = _at(index, view.result, part), _shape(part)
    steps = (np.diff(tabulate(term, shape[axis])) for axis, term in own.terms)
    (low, high), step = own.bounds(shape), math.gcd(*(int(np.gcd.reduce(x)) for x in steps)) or 1
    inside = np.arange(max(low, low % step), min(high + 1, size), step)
    return inside if len(inside) else np.arange(size)


def _reshaped(part: _Part, old: Shape, new: Shape) -> _Part:
    """The smallest part of another shape that holds these elements."""
    if (fine := common_refinement(old, new)) is None:
        return _whole(new)
    split: list[Array] = []
    for positions, run in zip(part, axis_runs(fine, old)):
        digits = np.unravel_index(positions, fine[run.start : run.stop]) if run else ()
        split += map(np.unique, digits)
    return [
        _flat(split[run.start : run.stop], fine[run.start : run.stop])
        for run in axis_runs(fine, new)
    ]


def _flat(part: _Part, shape: Sequence[int]) -> Array:
    """The row-major positions of a part's elements."""
    return np.asarray(np.ravel_multi_index(np.ix_(*part), shape) if part else 0).ravel()


def _rebuilt(
    node: Node,
    wanted: Sequence[_Part],
    parts: Mapping[Tensor, _Part],
    made: Mapping[Tensor, Tensor],
) -> list[Node]:
    """The last of these gives the node's part. `made` has the tensors that hold earlier parts."""
    op, part, nodes = node.op, parts.get(node.output, _whole(node.op.shape)), list[Node]()

    def add(op: Op, *inputs: Tensor) -> Tensor:
        nodes.append(Node.create(op, inputs, node.origin))
        return nodes[-1].output

    def picked(tensor: Tensor, held: _Part, own: _Part) -> Tensor:
        if _shape(held) == _shape(own):
            return tensor
        places = [*map(np.searchsorted, held, own)]
        if tensor.value is not None:
            return Tensor.constant(tensor.value[np.ix_(*places)])
        along = [Index.of({axis: tuple(x.tolist())}) for axis, x in enumerate(places)]
        return add(View.of(tensor.shape, _shape(own), along), tensor)

    if isinstance(op, View) and node.inputs[0] not in parts:
        wanted = [_whole(op.source)]
    pairs = zip(node.inputs, wanted)
    inputs = [picked(made.get(x, x), parts.get(x, _whole(x.shape)), own) for x, own in pairs]
    shape, source = _shape(part), inputs[0].shape
    match op:
        case View():
            along = (
                _among(_at(x, op.result, part), own) for x, own in zip(op.coordinates, *wanted)
            )
            add(View.of(source, shape, [*along], op.fill), *inputs)
        case Reshape():
            cover = _reshaped(wanted[0], op.source, op.result)
            picked(add(Reshape(source, _shape(cover)), *inputs), cover, part)
        case Transpose() | Reduce():
            add(replace(op, source=source), *inputs)
        case Map():
            add(Map(op.formula, tuple(x.shape for x in inputs)), *inputs)
        case MatMul():
            add(
                replace(op, batch=shape[0], rows=shape[1], groups=shape[2], columns=shape[3]),
                *inputs,
            )
    return nodes


def _among(index: Index, positions: Array) -> Index:
    """The same index, counted along evenly spaced positions."""
    step = int(positions[1] - positions[0]) if len(positions) > 1 else 1
    offset = index.offset + sum(x[0] for _, x in index.terms if isinstance(x, tuple))
    terms = {
        axis: x // step if isinstance(x, int) else tuple((entry - x[0]) // step for entry in x)
        for axis, x in index.terms
    }
    return Index.of(terms, (offset - int(positions[0])) // step)
