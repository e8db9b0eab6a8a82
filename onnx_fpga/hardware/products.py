"""What the two matrix engines share."""

from collections.abc import Sequence

from onnx_fpga.hardware.arithmetic import compute, round_to
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.syntax import c_type
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.ops import MatMul
from onnx_fpga.ir.shape import common_refinement
from onnx_fpga.ir.types import span_bits

# A longer chain of processing elements would need more accumulator RAM than it saves elsewhere.
MAX_CHAIN = 256


def factor_bits(node: Node) -> tuple[int, int]:
    """The widths of an integer product's two factors. A window's fill is a factor too."""

    def bits(position: int) -> int:
        tensor, window = node.inputs[position], node.windows.get(position)
        if tensor.dtype.kind == "f" or not (window and window.guards):
            return tensor.bits
        return span_bits((min(*tensor.span, window.fill), max(*tensor.span, window.fill)))

    return bits(0), bits(1)


def finish(kernel: KernelBuilder, op: MatMul, total: str, parameters: Sequence[str]) -> str:
    """One element of the result, from its finished sum."""
    value = kernel.let(c_type(op.dtype), "t", round_to(op.dtype, total))
    return compute(kernel, op.epilogue, [value, *parameters])


def chain_lengths(node: Node, op: MatMul) -> list[int]:
    """The systolic arrays that suit a product. Without any, it is built as a MatVec."""
    left, right = node.inputs[:2]
    on_chip = right.value is not None and node.in_dram is None
    if op.groups > 1 or left.value is not None or on_chip:
        return []
    source = node.windows[0].result if 0 in node.windows else [left.shape.size]
    return [
        chain
        for chain in range(2, min(MAX_CHAIN, op.depth) + 1)
        if op.rows % chain == 0
        and common_refinement(source, [op.batch, op.rows // chain, chain, op.depth]) is not None
    ]
