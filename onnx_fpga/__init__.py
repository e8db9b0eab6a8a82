"""A compiler from ONNX to streaming designs for Intel FPGAs."""

from onnx_fpga.errors import Error

__all__ = ["Error"]
