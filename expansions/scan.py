"""Scan: running sums and products."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnx_fpga.hardware.accumulator import Accumulator, resting_spaces
from onnx_fpga.hardware.arithmetic import round_to
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.engine import Engine, Ports
from onnx_fpga.hardware.space import Space, tiles
from onnx_fpga.hardware.tiled import TiledEngine
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.stream import Walk
from onnx_fpga.ir.types import working_type

_LENGTH, _INNER = range(1, 2), range(2, 3)


@dataclass(frozen=True, eq=False)
class Scan(TiledEngine):
    """Every total is a result, so partial totals are no help: a short round rests instead."""

    op: ops.Scan

    @classmethod
    def candidates(cls, node: Node) -> Iterator[Engine]:
        if isinstance(op := node.op, ops.Scan):
            for (lanes,) in tiles(op.source[2:]):
                space = Space(op.source, (1, 1, lanes))
                yield cls(
                    node, resting_spaces(space, _LENGTH, op.combiner, node.output.dtype)[-1], op
                )

    @property
    def inputs(self) -> Sequence[Walk]:
        return [self.space.walk()]

    @property
    def output(self) -> Walk:
        return self.space.walk()

    @property
    def _accumulator(self) -> Accumulator:
        _, rounds, folds = self.space.counts
        dtype = working_type(self.node.output.dtype)
        return Accumulator(self.op.combiner, dtype, self.width, rounds, folds, self.space.ticks[1])

    @property
    def latency(self) -> int:
        return self._accumulator.latency

    def expand(self, kernel: KernelBuilder, ports: Ports) -> None:
        dtype = self.node.output.dtype
        with self.space.visit(kernel, [_LENGTH, _INNER]) as nest:
            total = self._accumulator.add(kernel, ports.reads[0](), *nest.positions)
            result = kernel.variable(kernel.word(dtype, self.width), "y")
            with kernel.unrolled(self.width) as lane:
                kernel.line(f"{result}.v[{lane}] = {round_to(dtype, f'{total}.v[{lane}]')};")
            ports.write(result)
