"""What the matrix engines share."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.ops import MatMul
from onnx_fpga.ir.shape import common_refinement, divisors
from onnx_fpga.ir.spans import sum_span
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.cost import total_cost
from onnx_fpga.kernel.functions.half import stored_as
from onnx_fpga.kernel.nodes import in_order
from onnx_fpga.kernel.scalars import Scalar
from onnx_fpga.kernel.state import SAFE_DISTANCE
from onnx_fpga.kernel.types import Type, WordType

# A tile of more rows would need more accumulator RAM than it saves elsewhere.
_MAX_TILE_ROWS = 256
# Cached, since finding a sum's type reads every weight and the search asks for each candidate.
_SUM_TYPES: WeakKeyDictionary[Node, Type] = WeakKeyDictionary()
_EPILOGUE_DSPS: WeakKeyDictionary[Node, float] = WeakKeyDictionary()


def sum_type(node: Node, op: MatMul) -> Type:
    """A type that holds every partial sum of a product, allowing for a window's padding value."""
    if op.dtype.kind == "f":
        return Type.of(op.dtype)
    if node not in _SUM_TYPES:
        inputs = list(node.inputs)
        for position, window in node.windows.items():
            if window.guards:
                ends = *inputs[position].span, window.fill
                inputs[position] = replace(inputs[position], known_span=(min(ends), max(ends)))
        _SUM_TYPES[node] = Type.of(op.dtype, sum_span(op, inputs))
    return _SUM_TYPES[node]


def finish(
    kernel: KernelBuilder, op: MatMul, total: Scalar, parameters: Sequence[Scalar]
) -> Scalar:
    """One element of the result, from its finished sum."""
    return kernel.compute(op.epilogue, [stored_as(op.dtype, total), *parameters])


def epilogue_dsps(target: Target, node: Node, op: MatMul) -> float:
    """What each lane of the result takes for `finish`. It is 0 where that depends on the engine,
    as it does if constants can be wired in."""
    if op.epilogue is None or target.has_logic_multipliers:
        return 0
    if node not in _EPILOGUE_DSPS:
        spans = ((x.dtype, x.span) for x in node.inputs[op.summed :])
        kinds = [sum_type(node, op), *(Type.of(t, None if t.kind == "f" else s) for t, s in spans)]
        words = [WordType(kind, 1) for kind in kinds]
        kernel = KernelBuilder(1, words, [], None, target.library)
        total, *parameters = (kernel.receive(port)[0] for port in range(len(words)))
        nodes = in_order([finish(kernel, op, total, parameters)])
        _EPILOGUE_DSPS[node] = total_cost(nodes, target.node_cost).dsps
    return _EPILOGUE_DSPS[node]


def tile_lengths(node: Node, op: MatMul) -> list[int]:
    """The numbers of rows that can share each weight in a Stationary engine, rising."""
    if op.groups > 1 or op.depth == 1 or node.inputs[0].value is not None:
        return []
    source = node.windows[0].result if 0 in node.windows else [node.inputs[0].shape.size]
    return [
        rows
        for rows in divisors(op.rows)[1:]
        if rows <= _MAX_TILE_ROWS
        and common_refinement(source, [op.batch, op.rows // rows, rows, op.depth]) is not None
    ]


def row_tiles(node: Node, op: MatMul) -> list[int]:
    """For one matrix of constant weights, the tile lengths that hide a float adder's latency."""
    if op.batch > 1 or any(tensor.value is None for tensor in node.inputs[1:]):
        return []
    return [rows for rows in tile_lengths(node, op) if rows >= SAFE_DISTANCE]
