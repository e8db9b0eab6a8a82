"""Keeps history that only shifts in delay lines, so that a frame moves only what it uses."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from onnx_fpga.ir.feedback import Delay
from onnx_fpga.ir.graph import Graph, Node, Port, Tensor
from onnx_fpga.ir.ops import Concat
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import Array
from onnx_fpga.ir.view import Index, View

# Each tap is a kernel. With more, the history goes round whole.
_MAX_TAPS = 16


class History(NamedTuple):
    """A state of [outer, length, inner], which takes `step` new entries at its end in each frame.

    The timeline is the state, followed by those entries. `spans` gives the first entry and the
    length of each tensor that is a part of it. It `feeds_itself` if the new entries are made from
    the state.
    """

    state: Node
    new: Tensor
    outer: int
    length: int
    step: int
    inner: int
    spans: dict[Tensor, tuple[int, int]]
    feeds_itself: bool


def delay_histories(graph: Graph) -> Graph:
    """Where views pick a few of a history's entries, as a dilated convolution does, each frame that
    they come from is a tap on a line of FIFOs. Only the new entries go backwards, and only if they
    are made from the taps."""
    for port in graph.inputs:
        states = [n for n in graph.readers[port.tensor] if isinstance(n, Node)]
        if port.link and states and (history := shifting_history(graph, states[0])):
            graph = _tapped(graph, history) or graph
    return graph


def shifting_history(graph: Graph, state: Node) -> History | None:
    """Knows Slice(Concat(state, new)) and Concat(Slice(state), new)."""
    if not isinstance(state.op, Delay) or (result := graph.links.get(state.inputs[0])) is None:
        return None
    past, last = state.output, graph.producers.get(result)
    join = graph.producers.get(last.inputs[0]) if last and isinstance(last.op, View) else last
    if not (last and join and isinstance(op := join.op, Concat) and len(op.widths) == 2):
        return None
    cut = last if join is not last else graph.producers.get(join.inputs[0])
    new, step, length = join.inputs[1], op.widths[1], past.shape.size // (op.outer * op.inner)
    if not (cut and isinstance(cut.op, View) and not cut.op.guards and new.value is None):
        return None
    if (join if cut is last else cut).inputs[0] is not past:
        return None
    if not _drops_oldest(cut.op, op.outer, op.inner, step):
        return None
    spans = {past: (0, length), result: (step, length)}
    for node in graph.readers[past]:
        whole = Concat(op.outer, (length, step), op.inner)
        if isinstance(node, Node) and (node.op, node.inputs) == (whole, (past, new)):
            spans[node.output] = 0, length + step
    if cut is not last:
        spans[cut.output] = step, length - step
    feeds_itself = new in graph.made_from([past])
    return History(state, new, op.outer, length, step, op.inner, spans, feeds_itself)


def _drops_oldest(view: View, outer: int, inner: int, step: int) -> bool:
    """Whether it keeps all but the first `step` entries of [outer, entries, inner]."""
    cut = [axis for axis, (old, new) in enumerate(zip(view.source, view.result)) if old != new]
    if len(cut) != 1 or len(view.source) != len(view.result):
        return False
    (axis,), strides = cut, view.source.strides
    dropped = (view.source[axis] - view.result[axis]) * strides[axis]
    steps = {own: stride for own, stride in enumerate(strides) if view.result[own] > 1}
    moving = {own: term for own, term in view.address.terms if view.result[own] > 1}
    is_last_part = (view.address.offset, moving) == (dropped, steps)
    return is_last_part and (Shape(view.source[:axis]).size, dropped) == (outer, step * inner)


def uses_of(graph: Graph, history: History) -> Iterator[tuple[Tensor, Node | None]]:
    """The readers of the timeline's parts. None stands for a port."""
    link = next(p.link for p in graph.inputs if p.tensor is history.state.inputs[0])
    for tensor in history.spans:
        for reader in graph.readers[tensor]:
            if isinstance(reader, Node) and reader.output not in history.spans:
                yield tensor, reader
            elif not isinstance(reader, Node) and reader.link != link:
                yield tensor, None


def _tapped(graph: Graph, history: History) -> Graph | None:
    views: dict[Node, tuple[View, list[int]]] = {}
    for tensor, reader in uses_of(graph, history):
        if not (reader and isinstance(reader.op, View)):
            return None
        if (found := _over_taps(reader.op, history, *history.spans[tensor])) is None:
            return None
        views[reader] = found
    ages = sorted(
        {0, int(history.feeds_itself), *(age for _, own in views.values() for age in own)}
    )
    if len(ages) > _MAX_TAPS + 1:
        return None
    taps, line, origin = {0: history.new}, [], history.state.origin
    entering = history.new
    if history.feeds_itself:  # The graph must stay acyclic, so the line starts with a link.
        name, shape = f"{origin.layer}/newest", history.new.shape
        entering = Tensor(history.new.dtype, shape)
        graph = replace(
            graph,
            inputs=(*graph.inputs, Port(name, entering, shape, link=name)),
            outputs=(*graph.outputs, Port(name, history.new, shape, link=name)),
        )
    for newer, older in pairwise(ages):
        source = taps[newer] if newer else entering
        line.append(Node.create(Delay(history.new.shape, older - newer), [source], origin))
        taps[older] = line[-1].output
    nodes = [node for node in graph.nodes if node not in views] + line
    for reader, (view, own) in views.items():
        source = taps[own[0]]
        if own[1:]:
            join = Concat(history.outer, (history.step,) * len(own), history.inner)
            nodes.append(Node.create(join, [taps[age] for age in own], origin))
            source = nodes[-1].output
        nodes.append(replace(reader, op=view, inputs=(source,)))
    return graph.reordered(nodes)


def _over_taps(
    view: View, history: History, first: int, length: int
) -> tuple[View, list[int]] | None:
    """The same view of only the frames that it uses, and their ages, the oldest first."""
    axes = zip(view.source, view.source.strides)
    axis = next((n for n, own in enumerate(axes) if own == (length, history.inner)), None)
    if axis is None:
        return None
    times = view.coordinates[axis].evaluate(view.result)
    if times.min() < 0 or times.max() >= length:
        return None
    frames, entries = np.divmod(times + first - history.length, history.step)
    used, taps = np.unique(frames, return_inverse=True)
    if (index := _as_index(taps.reshape(times.shape) * history.step + entries)) is None:
        return None
    source = Shape((*view.source[:axis], len(used) * history.step, *view.source[axis + 1 :]))
    coordinates = (*view.coordinates[:axis], index, *view.coordinates[axis + 1 :])
    return replace(view, source=source, coordinates=coordinates), (-used).tolist()


def _as_index(values: Array) -> Index | None:
    """The affine index with these values, if there is one."""
    corner, axes = int(values.flat[0]), [n for n, size in enumerate(values.shape) if size > 1]
    index = Index.of({n: int(values.take(1, n).flat[0]) - corner for n in axes}, corner)
    return index if (index.evaluate(values.shape) == values).all() else None
