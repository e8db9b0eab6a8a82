"""What the report says about a design's number formats."""

from onnx_fpga.hardware.boards import Board
from onnx_fpga.ir.graph import Graph


def design_notes(graph: Graph, board: Board) -> tuple[str, ...]:
    return ()
