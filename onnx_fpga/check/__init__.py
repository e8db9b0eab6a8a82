"""Checks generated OpenCL against the rules of real hardware, from its text alone."""

from onnx_fpga.check.counts import Counts, count_hardware
from onnx_fpga.check.rules import check_source
from onnx_fpga.check.violation import Violation

__all__ = ["Counts", "Violation", "check_source", "count_hardware"]
