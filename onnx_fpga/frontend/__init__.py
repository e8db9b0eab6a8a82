"""Imports ONNX models into the IR. `register_op` adds or replaces an op from outside."""

from onnx_fpga.frontend import ops
from onnx_fpga.frontend.importer import import_model
from onnx_fpga.frontend.lowering import call_op
from onnx_fpga.frontend.model.loading import ModelSource
from onnx_fpga.frontend.registry import register_op
from onnx_fpga.frontend.values.builder import NeedsConstant
from onnx_fpga.frontend.values.value import Value

__all__ = ["ModelSource", "NeedsConstant", "Value", "call_op", "import_model", "ops", "register_op"]
