"""Lets like recurrent cells that work side by side take turns on one engine, as one batch."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from onnx_fpga.ir.graph import Graph, Node, Tensor
from onnx_fpga.ir.ops import Concat, Recurrent
from onnx_fpga.ir.view import Index, View


def share_cells(graph: Graph) -> Graph:
    """Such are the directions and the groups of a layer. A small cell's hardware is mostly its
    float functions, which are idle for most of each step."""
    # Cells that have as many others before them cannot depend on each other.
    depths: dict[Tensor, int] = {}
    alike: dict[tuple[Recurrent, int], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        depth = max(depths.get(tensor, 0) for tensor in node.inputs)
        depths[node.output] = depth + isinstance(op := node.op, Recurrent)
        is_fixed = isinstance(op, Recurrent) and node.inputs[1].value is not None
        if isinstance(op, Recurrent) and is_fixed and graph.rounds[node.output] == 1:
            alike[op, depth].append(node)
    merged = (new for (op, _), own in alike.items() if own[1:] for new in _merged(op, own))
    nodes = {node.output: node for node in merged}
    kept = (node for node in graph.nodes if node.output not in nodes)
    return graph.reordered([*kept, *nodes.values()]) if nodes else graph


def _merged(op: Recurrent, cells: Sequence[Node]) -> list[Node]:
    nodes, origin, count = list[Node](), cells[0].origin, len(cells)

    def joined(position: int, outer: int) -> Tensor:
        """One input of all cells, along the axis that follows `outer` elements."""
        parts = [cell.inputs[position] for cell in cells]
        join = Concat(outer, (1,) * count, parts[0].shape.size // outer)
        if all(part.value is not None for part in parts):
            return Tensor.constant(
                join.evaluate(*(x.version(0).reshape(outer, 1, -1) for x in parts))
            )
        nodes.append(Node.create(join, parts, origin))
        return nodes[-1].output

    matrices = joined(1, op.phases).version(0)
    inputs = joined(0, op.steps), Tensor.constant(np.repeat(matrices, op.batch, 1)), joined(2, 1)
    whole = Node.create(replace(op, batch=count * op.batch, has_own_matrices=True), inputs, origin)
    shape = op.steps, op.shape.size // op.steps
    for number, cell in enumerate(cells):
        along = Index.of({0: 1}), Index.of({1: 1}, number * shape[1])
        part = View.of((op.steps, count * shape[1]), shape, along)
        nodes.append(Node(part, (whole.output,), cell.output, cell.origin))
    return [whole, *nodes]
