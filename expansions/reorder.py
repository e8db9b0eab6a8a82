"""Reorder: any view, transpose or reshape, replayed from a ring buffer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine, TiledEngine
from onnx_fpga.hardware.blocks.space import Space, tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.view import View
from onnx_fpga.kernel.builder import KernelBuilder


@dataclass(frozen=True, eq=False)
class Reorder(TiledEngine):
    """The engine only passes words on: its buffer does the work. A reshape that was not
    eliminated has no view, and becomes a plain copy."""

    view: View | None

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        op = node.op
        if isinstance(op, ops.Transpose):
            op = View.permutation(op.source, op.order)
        if isinstance(op, View | ops.Reshape):
            view = op if isinstance(op, View) else None
            yield from (cls(target, node, Space(op.shape, tile), view) for tile in tiles(op.shape))

    @property
    def windows(self) -> Mapping[int, View]:
        return {0: self.view} if self.view else {}

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        ports.write(ports.read(0))
