"""Scan: running sums and products."""

from collections.abc import Iterator
from dataclasses import dataclass

from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine, TiledEngine
from onnx_fpga.hardware.blocks.accumulator import Accumulator, resting_spaces
from onnx_fpga.hardware.blocks.space import Space, tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.functions.half import stored_as
from onnx_fpga.kernel.words import combined_type

_LENGTH, _INNER = range(1, 2), range(2, 3)


@dataclass(frozen=True, eq=False)
class Scan(TiledEngine):
    """Every running total is an output, so it cannot be split into partial totals. Where a round
    is shorter than the adder's latency, the engine idles after it."""

    op: ops.Scan

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if isinstance(op := node.op, ops.Scan):
            for (lanes,) in tiles(op.source[2:]):
                space, dtype = Space(op.source, (1, 1, lanes)), node.output.dtype
                yield cls(target, node, resting_spaces(space, _LENGTH, op.combiner, dtype)[-1], op)

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        (_, rounds, folds), combiner = self.space.counts, self.op.combiner
        with self.space.visit(kernel, [_LENGTH, _INNER]) as nest:
            x = ports.read(0)
            total = combined_type(combiner, x.type, rounds)
            totals = Accumulator(combiner, total, rounds, folds, self.space.ticks[1])
            running = totals.add(kernel, x, nest.position(0), nest.position(1))
            ports.write(running.map("y", lambda y: stored_as(self.node.output.dtype, y)))
