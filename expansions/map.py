"""Map: any elementwise formula, with broadcasting."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from onnx_fpga.hardware.arithmetic import compute
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.costs import formula_latency
from onnx_fpga.hardware.engine import Engine, Ports
from onnx_fpga.hardware.space import Space, tiles
from onnx_fpga.hardware.syntax import linear
from onnx_fpga.hardware.tiled import TiledEngine
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.stream import Walk


@dataclass(frozen=True, eq=False)
class Map(TiledEngine):
    op: ops.Map

    @classmethod
    def candidates(cls, node: Node) -> Iterator[Engine]:
        if isinstance(node.op, ops.Map):
            op = node.op.collapsed()
            yield from (cls(node, Space(op.shape, tile), op) for tile in tiles(op.shape))

    @property
    def _operand_axes(self) -> list[list[int]]:
        return [[a for a, size in enumerate(shape) if size > 1] for shape in self.op.operands]

    @property
    def inputs(self) -> Sequence[Walk]:
        return [self.space.walk(axes) for axes in self._operand_axes]

    @property
    def output(self) -> Walk:
        return self.space.walk()

    @property
    def latency(self) -> int:
        return formula_latency(self.op.formula)

    def expand(self, kernel: KernelBuilder, ports: Ports) -> None:
        words = [read() for read in ports.reads]
        result = kernel.variable(kernel.word(self.node.output.dtype, self.width), "y")
        with ExitStack() as stack:
            lanes = [stack.enter_context(kernel.unrolled(count)) for count in self.space.tile]

            def element(word: str, axes: Sequence[int]) -> str:
                strides = Shape(self.space.tile[axis] for axis in axes).strides
                return f"{word}.v[{linear(*zip(strides, (lanes[axis] for axis in axes)))}]"

            value = compute(kernel, self.op.formula, list(map(element, words, self._operand_axes)))
            kernel.line(f"{element(result, range(len(lanes)))} = {value};")
        ports.write(result)
