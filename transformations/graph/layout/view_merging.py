"""Joins consecutive views, so that data moves once."""

from dataclasses import replace

from onnx_fpga.ir.graph import Graph, Node
from onnx_fpga.ir.view import Guard, Index, View


def merge_views(graph: Graph) -> Graph:
    """A view of a view becomes one view. A window takes in padding, but no other movement: its
    buffer is copied for each tap, and must stay a few rows long."""
    return graph.merged(_merged)


def _merged(source: Node, reader: Node) -> Node | None:
    outer, inner = reader.op, source.op
    if isinstance(outer, View) and isinstance(inner, View) and _can_merge(outer, inner):
        return replace(reader, op=_compose(outer, inner), inputs=source.inputs)
    return None


def _can_merge(outer: View, inner: View) -> bool:
    indices = (*inner.coordinates, *(guard.index for guard in inner.guards))
    return (
        inner.result == outer.source
        and all(index.is_affine for index in indices)
        and not inner.is_window
        and not (outer.guards and inner.guards and repr(outer.fill) != repr(inner.fill))
        and (not outer.is_window or (inner.keeps_order and inner.result.size > inner.source.size))
    )


def _compose(outer: View, inner: View) -> View:
    def through_outer(index: Index) -> Index:
        parts = [(t, outer.coordinates[axis]) for axis, t in index.terms if isinstance(t, int)]
        return Index.combine(parts, outer.result, index.offset)

    guards = (Guard(through_outer(guard.index), guard.limit) for guard in inner.guards)
    return View(
        inner.source,
        outer.result,
        tuple(map(through_outer, inner.coordinates)),
        (*(guard for guard in guards if guard.can_fail(outer.result)), *outer.guards),
        inner.fill if inner.guards else outer.fill,
    )
