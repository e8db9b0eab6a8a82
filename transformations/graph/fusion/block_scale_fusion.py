"""Joins a product of weights in blocks with the scaling, the sum and the zero points after it."""

from dataclasses import replace

import numpy as np

from onnx_fpga.hardware.boards import Board
from onnx_fpga.ir.block_product import BlockProduct
from onnx_fpga.ir.graph import Graph, Node, Tensor
from onnx_fpga.ir.ops import Map, MatMul, Reduce
from onnx_fpga.ir.types import FLOAT32

# Weights and scales that take more than this share of the RAM stream from DRAM.
MAX_WEIGHT_SHARE = 1 / 2
# The fused engine multiplies a whole block at once, and the board needs DSPs for this many.
_LEAST_ENGINES = 16


def fuse_block_scales(graph: Graph, board: Board) -> Graph:
    """The frontend writes such a product as several nodes, any of which can be as narrow as one
    lane and keep its constants on chip. Where the weights cannot stay there, one kernel takes less.
    """
    fused = {x.output: found for x in graph.nodes if (found := _fused(graph, x, board))}
    bits = sum(x.shape.size * x.bits for node in fused.values() for x in node.inputs[1:])
    if bits <= board.free_ram_blocks * board.ram_block_bits * MAX_WEIGHT_SHARE:
        return graph
    for node in graph.nodes:
        if (product := fused.get(node.inputs[0])) and (
            whole := _with_offsets(graph, node, product)
        ):
            fused[node.output] = whole
    return graph.rebuilt(fused.get(node.output, node) for node in graph.nodes)


def _weighted(graph: Graph, result: Tensor) -> tuple[Node, MatMul] | None:
    """The plain float product with constant weights that makes a tensor with one reader."""
    node = graph.producers.get(result)
    if not (node and isinstance(op := node.op, MatMul) and len(graph.readers[result]) == 1):
        return None
    is_plain = len(node.inputs) == 2 and not (node.windows or op.epilogue) and op.batch == 1
    has_weights = node.inputs[0].dtype == op.dtype == FLOAT32 and node.inputs[1].value is not None
    return (node, op) if is_plain and has_weights else None


def _is_sum(node: Node | None, *runs: int) -> bool:
    if not (node and isinstance(op := node.op, Reduce)):
        return False
    return op.combiner == "add" and op.runs == runs and not (op.epilogue or node.windows)


def _fused(graph: Graph, total: Node, board: Board) -> Node | None:
    if not (scaled := _weighted(graph, total.inputs[0])):
        return None
    if not (summed := _weighted(graph, scaled[0].inputs[0])):
        return None
    (scaling, by), (product, op) = scaled, summed
    if (by.rows, by.depth, by.columns) != (op.rows, 1, 1) or scaling.inputs[1].dtype != FLOAT32:
        return None
    if product.inputs[1].dtype.kind not in "iu" or op.depth * _LEAST_ENGINES > board.dsps:
        return None
    if not _is_sum(total, op.rows, op.groups, op.columns):
        return None
    whole = BlockProduct(op.rows, op.groups, op.depth, op.columns)
    return replace(
        product, op=whole, inputs=(*product.inputs, scaling.inputs[1]), output=total.output
    )


def _with_offsets(graph: Graph, node: Node, product: Node) -> Node | None:
    """Zero points come back as the sums of the blocks' inputs, times weights of their own."""
    op, (x, codes, scales) = product.op, product.inputs
    assert isinstance(op, BlockProduct)
    if not (isinstance(node.op, Map) and node.op.applies("add")) or op.has_offsets:
        return None
    if len(graph.readers[product.output]) > 1 or not (found := _weighted(graph, node.inputs[1])):
        return None
    restoring, by = found
    sums, offsets = graph.producers.get(restoring.inputs[0]), restoring.inputs[1]
    if not (sums and sums.inputs[0] is x and _is_sum(sums, op.rows * op.blocks, op.block, 1)):
        return None
    shape = by.rows, by.groups, by.depth, by.columns
    if shape != (op.rows, 1, op.blocks, op.columns) or node.op.shape.size != op.shape.size:
        return None
    both = np.stack([t.version(0).ravel().astype(FLOAT32) for t in (scales, offsets)], axis=1)
    inputs = x, codes, Tensor.constant(both)
    return replace(product, op=replace(op, has_offsets=True), inputs=inputs, output=node.output)
