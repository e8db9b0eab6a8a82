"""Puts each line buffer in the kernel that reads it."""

import math
from dataclasses import replace

from onnx_fpga.ir.graph import Graph, Node
from onnx_fpga.ir.ops import MatMul, Reduce
from onnx_fpga.ir.shape import axis_runs, common_refinement, group_axes
from onnx_fpga.ir.view import View

# A stride of 2 in two dimensions. A sparser slice is cheaper by counters than through a buffer.
_MAX_THINNING = 4
# So many weights may stream from DRAM. A buffer then holds whole tiles, with all that is skipped.
MANY_WEIGHTS = 2**18


def fuse_windows(graph: Graph) -> Graph:
    """A view that only feeds a product or a reduction becomes a window of that node.

    This removes the widest channel of a convolution or a pool, which would carry every tap. A
    product of two streams buffers them anyway, so it takes in their transposes too.
    """
    nodes = []
    for node in graph.nodes:
        inputs = list(node.inputs)
        windows: dict[int, View] = {}
        for position, tensor in enumerate(node.inputs[:2]):
            before = graph.producers.get(tensor)
            if not before or len(graph.readers[tensor]) > 1:
                continue
            if isinstance(before.op, View) and _suits(before.op, node, position):
                if windows and not _agree(windows[0], before.op, node):
                    continue
                inputs[position], windows[position] = before.inputs[0], before.op
        nodes.append(replace(node, inputs=tuple(inputs), windows=windows))
    return graph.rebuilt(nodes)


def _agree(left: View, right: View, product: Node) -> bool:
    """Whether one loop nest can follow both windows along the axes that the operands share."""
    (batch, _, groups, depth), (*shared, _) = (
        [view.result[run.start : run.stop] for run in axis_runs(view.result, shape)]
        for view, shape in zip((left, right), product.op.input_shapes)
    )
    return None not in map(common_refinement, (batch, groups, depth), shared)


def _suits(view: View, node: Node, position: int) -> bool:
    if not view.address.is_affine:
        return False
    if isinstance(node.op, Reduce):
        runs, is_cheap = node.op.runs, False
    elif isinstance(node.op, MatMul) and math.isfinite(view.fill):
        # The fill also pads lanes, where it meets a zero.
        runs = node.op.input_shapes[position]
        if (block := node.op.block) and not common_refinement(
            view.result, [runs.size // block, block]
        ):
            return False
        if all(tensor.value is None for tensor in node.inputs[:2]):
            is_cheap = view.permuted_axes is not None
        else:
            thinning = 1 if node.inputs[1].shape.size >= MANY_WEIGHTS else _MAX_THINNING
            is_cheap = view.keeps_order and view.result.size * thinning >= view.source.size
    else:
        return False
    fits = runs is not None and 1 not in view.result and group_axes(view.result, runs) is not None
    return fits and (is_cheap or (view.is_window and position == 0))
