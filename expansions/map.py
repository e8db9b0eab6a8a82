"""Map: any elementwise formula, with broadcasting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine, TiledEngine
from onnx_fpga.hardware.blocks.space import Space, tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.stream import Stream, Walk
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.nodes import Place
from onnx_fpga.kernel.scalars import Scalar
from onnx_fpga.kernel.words import lanes


@dataclass(frozen=True, eq=False)
class Map(TiledEngine):
    op: ops.Map

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if isinstance(node.op, ops.Map):
            op = node.op.collapsed()
            yield from (cls(target, node, Space(op.shape, tile), op) for tile in tiles(op.shape))

    @property
    def _operand_axes(self) -> list[list[int]]:
        return [[a for a, size in enumerate(shape) if size > 1] for shape in self.op.operands]

    @cached_property
    def walks(self) -> Sequence[Walk]:
        return [self.space.walk(axes) for axes in self._operand_axes]

    def is_paced_by(self, stream: Stream) -> bool:
        return stream.words == self.period and not self.loads

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        words, tile = ports.read_from(0), self.space.tile

        def element(*places: Place) -> Scalar:
            operands = [
                word[
                    Place.weighted((places[a] for a in axes), Shape(tile[a] for a in axes).strides)
                ]
                for word, axes in zip(words, self._operand_axes)
            ]
            return kernel.compute(self.op.formula, operands)

        ports.write(lanes("y", {f"lane{axis or ''}": n for axis, n in enumerate(tile)}, element))
