"""The targets: the ways in which a design can become hardware."""

from onnx_fpga.errors import ScheduleError
from onnx_fpga.hardware.boards import Board, find_board
from onnx_fpga.hardware.targets.opencl import OpenClTarget
from onnx_fpga.hardware.targets.target import Target
from onnx_fpga.hardware.targets.verilog.target import VerilogTarget

__all__ = ["TARGETS", "Target", "find_target"]

TARGETS: dict[str, type[Target]] = {kind.name: kind for kind in (OpenClTarget, VerilogTarget)}


def find_target(name: str, board: str | Board) -> Target:
    if not isinstance(name, str) or name not in TARGETS:
        raise ScheduleError(f"unknown target {name!r}: use one of {', '.join(TARGETS)}")
    return TARGETS[name](find_board(board))
