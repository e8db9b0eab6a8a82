"""What the two matrix engines share."""

from collections.abc import Sequence

from onnx_fpga.hardware.arithmetic import compute, round_to
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.syntax import c_type
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.ops import MatMul

# A longer chain of processing elements would need more accumulator RAM than it saves elsewhere.
MAX_CHAIN = 64


def factor_bits(node: Node) -> tuple[int, int]:
    """The widths of an integer product's two factors."""
    return node.inputs[0].bits, node.inputs[1].bits


def finish(kernel: KernelBuilder, op: MatMul, total: str, parameters: Sequence[str]) -> str:
    """One element of the result, from its finished sum."""
    value = kernel.let(c_type(op.dtype), "t", round_to(op.dtype, total))
    return compute(kernel, op.epilogue, [value, *parameters])


def chain_lengths(node: Node, op: MatMul) -> list[int]:
    """The systolic arrays that suit a product. Without any, it is built as a MatVec."""
    if op.groups > 1 or op.depth == 1 or any(t.value is not None for t in node.inputs[:2]):
        return []
    if node.window:
        return []
    return [n for n in range(2, min(MAX_CHAIN, op.depth) + 1) if op.rows % n == 0]
