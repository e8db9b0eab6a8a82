"""Reduce: sums, products, minima and maxima over neighbouring axes, and so every pool."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnx_fpga.hardware.accumulator import Accumulator, resting_spaces
from onnx_fpga.hardware.arithmetic import compute, round_to, tree
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.costs import formula_latency, tree_latency
from onnx_fpga.hardware.engine import Engine, Knobs, Ports
from onnx_fpga.hardware.space import Space, tiles
from onnx_fpga.hardware.syntax import c_type, linear
from onnx_fpga.hardware.tiled import TiledEngine
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import axis_runs
from onnx_fpga.ir.stream import Walk
from onnx_fpga.ir.types import working_type


@dataclass(frozen=True, eq=False)
class Reduce(TiledEngine):
    """The axes of the space fall into three runs: `outer`, `reduced` and `inner`."""

    op: ops.Reduce
    outer: range
    reduced: range
    inner: range

    @classmethod
    def candidates(cls, node: Node) -> Iterator[Engine]:
        if not isinstance(op := node.op, ops.Reduce) or not (runs := op.runs):
            return
        sizes = node.windows[0].result if node.windows else tuple(size for size in runs if size > 1)
        outer, reduced, inner = axis_runs(sizes, runs)
        dtype = node.inputs[0].dtype
        for tile in tiles(sizes):
            for space in resting_spaces(Space(sizes, tile), reduced, op.combiner, dtype):
                yield cls(node, space, op, outer, reduced, inner)

    @property
    def knobs(self) -> Knobs:
        return {"lanes": self.width, "rest": bool(self.space.idle)}

    @property
    def inputs(self) -> Sequence[Walk]:
        return [self.space.walk()]

    @property
    def output(self) -> Walk:
        return self.space.walk([*self.outer, *self.inner], at_last=self.reduced)

    @property
    def _accumulator(self) -> Accumulator:
        space, folds = self.space, self.space.count(self.inner)
        lanes = math.prod(map(space.lanes, (self.outer, self.inner)))
        dtype = working_type(self.node.inputs[0].dtype)
        rounds = space.count(self.reduced)
        return Accumulator(self.op.combiner, dtype, lanes, rounds, folds, folds + space.idle)

    @property
    def latency(self) -> int:
        totals = self._accumulator
        unrolled = tree_latency(self.space.lanes(self.reduced), totals.dtype)
        return unrolled + totals.latency + formula_latency(self.op.epilogue)

    def expand(self, kernel: KernelBuilder, ports: Ports) -> None:
        totals, dtype = self._accumulator, self.node.inputs[0].dtype
        outer, reduced, inner = map(self.space.lanes, (self.outer, self.reduced, self.inner))
        with self.space.visit(kernel, [self.reduced, self.inner]) as nest:
            x = ports.reads[0]()
            terms = kernel.variable(kernel.word(totals.dtype, totals.lanes), "partial")
            with kernel.unrolled(outer) as row, kernel.unrolled(inner) as column:
                value = tree(
                    kernel, totals.combiner, totals.dtype, reduced,
                    lambda i: f"{x}.v[{linear((reduced * inner, row), (inner, i), (1, column))}]",
                )  # fmt: skip
                kernel.line(f"{terms}.v[{linear((inner, row), (1, column))}] = {value};")
            with totals.total(kernel, terms, *nest.positions) as total:
                result = kernel.variable(kernel.word(self.node.output.dtype, totals.lanes), "y")
                with kernel.unrolled(totals.lanes) as lane:
                    value = kernel.let(c_type(dtype), "t", round_to(dtype, f"{total}.v[{lane}]"))
                    value = compute(kernel, self.op.epilogue, [value])
                    kernel.line(f"{result}.v[{lane}] = {value};")
                ports.write(result)
