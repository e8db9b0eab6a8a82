"""Puts each line buffer in the kernel that reads it."""

import math
from dataclasses import replace

from onnx_fpga.ir.graph import Graph, Node
from onnx_fpga.ir.ops import MatMul, Reduce
from onnx_fpga.ir.shape import group_axes
from onnx_fpga.ir.view import View

# A stride of 2 in two dimensions. A sparser slice is cheaper by counters than through a buffer.
_MAX_THINNING = 4


def fuse_windows(graph: Graph) -> Graph:
    """A view that only feeds a product or a reduction becomes that node's window. This removes
    the widest channel of a convolution or a pool, which would carry every tap."""
    nodes = []
    for node in graph.nodes:
        before = graph.producers.get(node.inputs[0])
        alone = before and len(graph.readers[before.output]) == 1
        if before and alone and isinstance(before.op, View) and _suits(before.op, node):
            node = replace(node, inputs=(*before.inputs, *node.inputs[1:]), window=before.op)
        nodes.append(node)
    return graph.rebuilt(nodes)


def _suits(view: View, node: Node) -> bool:
    if isinstance(node.op, Reduce):
        runs, subsamples = node.op.runs, False
    elif isinstance(node.op, MatMul) and math.isfinite(view.fill):
        # The fill also pads lanes, where it meets a weight of zero.
        runs = node.op.input_shapes[0]
        dense_enough = view.result.size * _MAX_THINNING >= view.source.size
        subsamples = view.keeps_order and dense_enough and node.inputs[1].value is not None
    else:
        return False
    fits = runs is not None and 1 not in view.result and group_axes(view.result, runs) is not None
    return fits and (view.is_window or subsamples)
