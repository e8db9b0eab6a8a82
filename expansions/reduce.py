"""Reduce: sums, products, minima and maxima over neighbouring axes, and so every pool."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from onnx_fpga.expansions.engine import Knobs
from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine, TiledEngine
from onnx_fpga.hardware.blocks.accumulator import Accumulator, resting_spaces
from onnx_fpga.hardware.blocks.space import Space, tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import axis_runs
from onnx_fpga.ir.stream import Walk
from onnx_fpga.ir.types import FLOAT32
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.functions.half import stored_as
from onnx_fpga.kernel.words import combined_type, lanes, tree


@dataclass(frozen=True, eq=False)
class Reduce(TiledEngine):
    """`outer`, `reduced` and `inner` are consecutive ranges of the space's axes."""

    op: ops.Reduce
    outer: range
    reduced: range
    inner: range

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if not isinstance(op := node.op, ops.Reduce) or not (runs := op.runs):
            return
        sizes = node.windows[0].result if node.windows else tuple(size for size in runs if size > 1)
        outer, reduced, inner = axis_runs(sizes, runs)
        dtype = node.inputs[0].dtype
        for tile in tiles(sizes):
            for space in resting_spaces(Space(sizes, tile), reduced, op.combiner, dtype):
                yield cls(target, node, space, op, outer, reduced, inner)

    @property
    def parallelism(self) -> Knobs:
        return {"lanes": self.width, "rest": bool(self.space.idle)}

    @property
    def least_dsps(self) -> float:
        """A hard adder for each lane, or for each but one of a tree's."""
        adds = self.op.combiner == "add" and self.node.inputs[0].dtype == FLOAT32 and self.reduced
        return self.width / 2 if adds and self.target.has_hard_float else 0

    @cached_property
    def result_walk(self) -> Walk:
        return self.space.walk([*self.outer, *self.inner], at_last=self.reduced)

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        space, combiner, dtype = self.space, self.op.combiner, self.node.inputs[0].dtype
        outer, reduced, inner = map(space.lanes, (self.outer, self.reduced, self.inner))
        rounds, folds = space.count(self.reduced), space.count(self.inner)
        with space.visit(kernel, [self.reduced, self.inner]) as nest:
            x = ports.read(0)
            terms = lanes(
                "terms",
                {"row": outer, "column": inner},
                lambda row, column: tree(
                    combiner, x.run(row * reduced * inner + column, reduced, inner)
                ),
            )
            total = combined_type(combiner, x.type, reduced * rounds)
            totals = Accumulator(combiner, total, rounds, folds, folds + space.idle)
            with totals.finished(kernel, terms, nest.position(0), nest.position(1)) as results:
                epilogue = self.op.epilogue
                ports.write(
                    results.map("y", lambda y: kernel.compute(epilogue, [stored_as(dtype, y)]))
                )
