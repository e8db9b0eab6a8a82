"""A compiler from ONNX to streaming designs for Intel FPGAs."""

from onnx_fpga.compiler import compile
from onnx_fpga.design import Design
from onnx_fpga.errors import Error
from onnx_fpga.hardware.boards import Board
from onnx_fpga.ir.shape import Shape

__all__ = ["Board", "Design", "Error", "Shape", "compile"]
