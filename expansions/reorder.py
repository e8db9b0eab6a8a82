"""Reorder: any view, transpose or reshape, replayed from a ring buffer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.engine import Engine, Ports
from onnx_fpga.hardware.space import Space, tiles
from onnx_fpga.hardware.tiled import TiledEngine
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.stream import Walk
from onnx_fpga.ir.view import View


@dataclass(frozen=True, eq=False)
class Reorder(TiledEngine):
    """The engine only passes words on: the layer's buffer does the work. A reshape that was not
    eliminated has no view, and becomes a plain copy."""

    view: View | None

    @classmethod
    def candidates(cls, node: Node) -> Iterator[Engine]:
        op = node.op
        if isinstance(op, ops.Transpose):
            op = View.permutation(op.source, op.order)
        if isinstance(op, View | ops.Reshape):
            view = op if isinstance(op, View) else None
            yield from (cls(node, Space(op.shape, tile), view) for tile in tiles(op.shape))

    @property
    def windows(self) -> Mapping[int, View]:
        return {0: self.view} if self.view else {}

    @property
    def inputs(self) -> Sequence[Walk]:
        return [self.space.walk()]

    @property
    def output(self) -> Walk:
        return self.space.walk()

    def expand(self, kernel: KernelBuilder, ports: Ports) -> None:
        ports.write(ports.reads[0]())
