"""Tiles long attention, so that its keys and values need not be on the chip."""

from dataclasses import replace

from onnx_fpga.hardware.blocks.products import MAX_CHAIN
from onnx_fpga.hardware.boards import Board
from onnx_fpga.ir.graph import Graph, Node
from onnx_fpga.ir.ops import MatMul
from onnx_fpga.ir.shape import divisors
from onnx_fpga.ir.view import Index, View
from onnx_fpga.kernel.types import Type

# The share of the chip's RAM that a product of two streams may hold.
_MAX_SHARE = 1 / 10
# It holds two of its right operands, or about this many tiles of its left one or its result.
_TILES_HELD = 6


def replay_long_operands(graph: Graph, board: Board) -> Graph:
    """A product of two streams holds the right one while all rows of the left pass. Where that is
    too large, each tile of rows becomes a product of its own, and DRAM replays the right operand
    for each."""
    room = int(board.free_ram_blocks * board.ram_block_bits * _MAX_SHARE)
    return graph.rebuilt(new for node in graph.nodes for new in _tiled(node, room) or [node])


def _tiled(node: Node, room: int) -> list[Node] | None:
    if not isinstance(op := node.op, MatMul) or op.groups > 1:
        return None
    left, right, *others = node.inputs
    bits, matrix = Type.of(right.dtype).stored_bits, op.depth * op.columns
    if left.value is not None or right.value is not None or 2 * matrix * bits <= room:
        return None
    row_bits = max(op.depth, op.columns) * Type.of(op.dtype).stored_bits
    # A Systolic engine then takes a whole tile at once, and each word as it comes.
    most = min(max(room // (_TILES_HELD * row_bits), 1), op.depth, MAX_CHAIN)
    rows = max(n for n in divisors(op.rows) if n <= most)
    if (tiles := op.rows // rows) == 1 or any(tensor.value is None for tensor in others):
        return None
    again = View.of(
        [op.batch, matrix], [op.batch, tiles, matrix], [Index.of({0: 1}), Index.of({2: 1})]
    )
    replay = replace(Node.create(again, [right], node.origin), in_dram=0)
    product = replace(op, batch=op.batch * tiles, rows=rows)
    return [replay, replace(node, op=product, inputs=(left, replay.output, *others))]
