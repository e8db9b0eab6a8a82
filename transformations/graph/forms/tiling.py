"""Sends wide tensors tile by tile, column after column, in networks far larger than the chip."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import networkx as nx

from onnx_fpga.hardware.blocks.products import row_tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.graph import Graph, Node, Port, Tensor
from onnx_fpga.ir.ops import Map, MatMul, Reduce, Tile
from onnx_fpga.ir.view import View
from onnx_fpga.transformations.graph.fusion.window_fusion import MANY_WEIGHTS

# With weights of this many times the chip's RAM, DRAM sets the pace, and a tile is worth its rows.
_LEAST_LOAD = 2
# Each column of a tile has an epilogue of its own. With more steps than this, there is only one.
_COLUMNS, _LIGHT_STEPS = 4, 6


class _Region(NamedTuple):
    """Tensors of `rows` by `columns`: the results of `makers`, and of the maps between them."""

    rows: int
    columns: int
    makers: Sequence[Node]
    tensors: Sequence[Tensor]

    def tile(self, rows: int) -> Tile:
        epilogues = (_product(node).epilogue for node in self.makers)
        is_heavy = any(len(formula.steps) > _LIGHT_STEPS for formula in epilogues if formula)
        return Tile(rows, 1 if is_heavy else _COLUMNS)


def tile_wide_tensors(graph: Graph, target: Target) -> Graph:
    """A product that shares each weight between the rows of a tile makes its result by columns,
    and reads its input by columns too. In row-major order, both ends of a tensor would hold two
    tiles of it. In a tile's own order, each holds only its other and narrower side."""
    room = target.room.ram_blocks * target.board.ram_block_bits
    weights = {x for n in graph.nodes if isinstance(n.op, MatMul) for x in n.inputs[1:2]}
    bits = sum(x.shape.size * 8 * x.dtype.itemsize for x in weights if x.value is not None)
    if bits < _LEAST_LOAD * room or max(graph.rounds.values()) > 1 or graph.links:
        return graph
    tiles = [(region, _rows(region, target)) for region in _regions(graph)]
    tiled = {t: (region, rows) for region, rows in tiles if rows for t in region.tensors}
    return _rewritten(graph, tiled) if tiled else graph


def _rows(region: _Region, target: Target) -> int:
    """A weight is read once for each tile, so DRAM keeps more DSPs busy with a longer one. A tile
    is as long as it can be, but no longer than all of the board's DSPs need."""
    common = set.intersection(*(set(row_tiles(n, _product(n))) for n in region.makers))
    weight = region.makers[0].inputs[1].dtype
    products = target.room.dsps * (1 if weight.kind == "f" else 2)
    needed = products * weight.itemsize / target.dram_bytes_per_cycle
    return max((rows for rows in common if rows <= needed), default=min(common, default=0))


def _product(node: Node) -> MatMul:
    assert isinstance(node.op, MatMul)
    return node.op


def _is_large(node: Node | Port) -> bool:
    if not (isinstance(node, Node) and isinstance(op := node.op, MatMul)):
        return False
    return node.inputs[1].shape.size >= MANY_WEIGHTS and bool(row_tiles(node, op))


def _widens(node: Node) -> bool:
    if not _is_large(node):
        return False
    return (op := _product(node)).columns >= 2 * op.depth and op.columns % _COLUMNS == 0


def _is_pointwise(node: Node | Port) -> bool:
    """Whether it works in any order that its inputs share."""
    if not (isinstance(node, Node) and isinstance(node.op, Map)):
        return False
    size = node.output.shape.size
    return all(x.shape.size == (size if x.value is None else 1) for x in node.inputs)


def _regions(graph: Graph) -> Iterator[_Region]:
    joined = nx.Graph()
    joined.add_nodes_from(node.output for node in graph.nodes if _widens(node))
    for node in filter(_is_pointwise, graph.nodes):
        sources = [tensor for tensor in node.inputs if tensor.value is None]
        if all(tensor in joined for tensor in sources):
            joined.add_edges_from((tensor, node.output) for tensor in sources)
    for members in nx.connected_components(joined):
        nodes = [node for node in graph.nodes if node.output in members]
        makers = [node for node in nodes if isinstance(node.op, MatMul)]
        shape, *others = {(op.rows, op.columns) for op in map(_product, makers)}
        region = _Region(*shape, makers, [node.output for node in nodes])
        direct, reordered = _exits(graph, region)
        if not others and len(makers) + len(direct) > len(reordered):
            yield region


def _takes_tiles(reader: Node | Port, tensor: Tensor, region: _Region) -> bool:
    if not isinstance(reader, Node) or reader.windows or reader.inputs[0] is not tensor:
        return False
    return _is_large(reader) and not _widens(reader) and _product(reader).rows == region.rows


def _sums_rows(reader: Node | Port, region: _Region) -> bool:
    if not (isinstance(reader, Node) and isinstance(reader.op, Reduce)) or reader.windows:
        return False
    return reader.op.runs == (1, region.rows, region.columns)


def _exits(graph: Graph, region: _Region) -> tuple[list[Node], set[Tensor]]:
    """The products that read a region's tiles, and the tensors that others need in rows."""
    direct, reordered = [], set()
    for tensor in region.tensors:
        for reader in graph.readers[tensor]:
            if isinstance(reader, Node) and _takes_tiles(reader, tensor, region):
                direct.append(reader)
            elif isinstance(reader, Port) or reader.output not in region.tensors:
                reordered |= set() if _sums_rows(reader, region) else {tensor}
    return direct, reordered


def _rewritten(graph: Graph, tiled: dict[Tensor, tuple[_Region, int]]) -> Graph:
    def in_rows(tensor: Tensor) -> View:
        region, rows = tiled[tensor]
        columns = region.tile(rows).columns
        sizes = region.rows // rows, region.columns // columns, rows, columns
        kept = [axis for axis, size in enumerate(sizes) if size > 1]
        order = [kept.index(axis) for axis in (0, 2, 1, 3) if axis in kept]
        return View.permutation([sizes[axis] for axis in kept], order)

    # Each tiled tensor gets a twin, and keeps its own order for the readers that need it.
    twins = {tensor: replace(tensor) for tensor in tiled}
    nodes = []
    for node in graph.nodes:
        first = node.inputs[0]
        if node.output in tiled and isinstance(node.op, MatMul):
            node = replace(node, op=replace(node.op, tile=_Region.tile(*tiled[node.output])))
        elif node.output in tiled:
            node = replace(node, inputs=tuple(twins.get(x, x) for x in node.inputs))
        elif first in tiled and _takes_tiles(node, first, tiled[first][0]):
            inputs = twins[first], *node.inputs[1:]
            node = replace(node, inputs=inputs, windows={0: in_rows(first)})
        elif first in tiled and _sums_rows(node, tiled[first][0]):
            assert isinstance(node.op, Reduce)
            region, rows = tiled[first]
            # Only in a single tile do the rows lie along one axis.
            if rows == region.rows:
                op = replace(node.op, source=in_rows(first).source, axes=(1,))
                node = replace(node, op=op, inputs=(twins[first],))
        if (result := node.output) in tiled:
            nodes.append(replace(node, output=twins[result]))
            node = Node(in_rows(result), (twins[result],), result, node.origin)
        nodes.append(node)
    return graph.rebuilt(nodes)
