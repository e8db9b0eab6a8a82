"""MatVec: a stream of vectors times weights on chip. With a window, it is a convolution."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnx_fpga.hardware.accumulator import Accumulator, resting_spaces
from onnx_fpga.hardware.arithmetic import dot, dot_latency
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.costs import formula_latency
from onnx_fpga.hardware.engine import Engine, Knobs, Ports
from onnx_fpga.hardware.products import chain_lengths, factor_bits, finish
from onnx_fpga.hardware.space import MAX_PRODUCT_LANES, Space, lane_counts, tiles
from onnx_fpga.hardware.syntax import linear
from onnx_fpga.hardware.tiled import TiledEngine
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import axis_runs
from onnx_fpga.ir.stream import Walk
from onnx_fpga.ir.types import working_type

_MAX_MULTIPLIERS = 8192


@dataclass(frozen=True, eq=False)
class MatVec(TiledEngine):
    """The axes of the space are four runs (`batch`, `rows`, `groups`, `depth`), then the columns.

    A word of the vector stays put while every column uses it, so each sum rests for a whole pass
    over the columns. Groups unroll once a group's whole product is unrolled, and rows after that.
    """

    op: ops.MatMul
    batch: range
    rows: range
    groups: range
    depth: range

    @classmethod
    def candidates(cls, node: Node) -> Iterator[Engine]:
        if not isinstance(op := node.op, ops.MatMul):
            return
        if node.in_dram is None and chain_lengths(node, op):
            return
        shape = node.windows[0].result if 0 in node.windows else op.input_shapes[0]
        sizes = tuple(size for size in shape if size > 1)
        batch, rows, groups, depth = axis_runs(sizes, op.input_shapes[0])
        columns = lane_counts(op.columns, padded=True)
        for tile in tiles(sizes[batch.stop :], padded=True, limit=MAX_PRODUCT_LANES):
            lanes = math.prod(tile)
            for outputs in columns if lanes <= op.depth else columns[-1:]:
                if lanes * outputs > _MAX_MULTIPLIERS:
                    break
                space = Space((*sizes, op.columns), (*[1] * len(batch), *tile, outputs))
                for option in resting_spaces(space, depth, "add", op.dtype):
                    yield cls(node, option, op, batch, rows, groups, depth)

    @property
    def _column(self) -> int:
        return self.depth.stop

    @property
    def knobs(self) -> Knobs:
        space, window = self.space, self.node.windows.get(0)
        # The taps of a window are the axes that share a coordinate with another axis.
        sliding = [i.terms for i in window.coordinates if len(i.terms) > 1] if window else []
        taps = space.lanes({axis for terms in sliding for axis, _ in terms} & set(self.depth))
        knobs: Knobs = {
            "inputs": space.lanes(self.depth) // taps,
            "outputs": space.tile[self._column],
            "taps": taps,
            "groups": space.lanes(self.groups),
            "pixels": space.lanes(self.rows),
        }
        return knobs | {"rest": bool(space.idle)}

    @property
    def inputs(self) -> Sequence[Walk]:
        walk, per_column = self.space.walk, [*self.groups, self._column]
        weight_axes = [*self.batch, *self.groups, *self.depth, self._column]
        return [
            walk(range(self._column)),
            walk(weight_axes, lane_order=[*per_column, *self.depth]),
            *[walk(per_column)] * self.op.has_bias,
            *[walk(per_column, at_last=self.depth)] * self.op.parameters,
        ]

    @property
    def output(self) -> Walk:
        return self.space.walk([*range(self.depth.start), self._column], at_last=self.depth)

    @property
    def _accumulator(self) -> Accumulator:
        space, dtype = self.space, working_type(self.op.dtype)
        lanes, folds = self.width // space.lanes(self.depth), space.counts[self._column]
        fused = space.lanes(self.depth) == 1 and not self.op.has_bias
        rounds, period = space.count(self.depth), folds + space.idle
        return Accumulator("add", dtype, lanes, rounds, folds, period, fused)

    @property
    def latency(self) -> int:
        totals = self._accumulator
        products = dot_latency(self.space.lanes(self.depth), totals.dtype)
        return products + totals.latency + formula_latency(self.op.epilogue)

    def expand(self, kernel: KernelBuilder, ports: Ports) -> None:
        totals, pixels = self._accumulator, self.space.lanes(self.rows)
        per_pixel = totals.lanes // pixels
        with self.space.visit(kernel, [self.depth, [self._column]]) as nest:
            terms = self._multiply(kernel, ports, nest.first([0]))
            with totals.total(kernel, terms, *nest.positions) as total:
                parameters = [read() for read in ports.reads[2 + self.op.has_bias :]]
                result = kernel.variable(kernel.word(self.node.output.dtype, totals.lanes), "y")
                with kernel.unrolled(pixels, "pixel") as pixel, kernel.unrolled(per_pixel) as lane:
                    place = linear((per_pixel, pixel), (1, lane))
                    own = [f"{word}.v[{lane}]" for word in parameters]
                    value = finish(kernel, self.op, f"{total}.v[{place}]", own)
                    kernel.line(f"{result}.v[{place}] = {value};")
                ports.write(result)

    def _multiply(self, kernel: KernelBuilder, ports: Ports, first_round: str) -> str:
        """The multiplier array. The bias joins the first round, in an adder that is spare."""
        totals, outputs = self._accumulator, self.space.tile[self._column]
        pixels, groups, inputs = map(self.space.lanes, (self.rows, self.groups, self.depth))
        x, weights, *bias = (read() for read in ports.reads[: 2 + self.op.has_bias])
        terms = kernel.variable(kernel.word(totals.dtype, totals.lanes), "products")
        with (
            kernel.unrolled(pixels, "pixel") as pixel,
            kernel.unrolled(groups, "group") as group,
            kernel.unrolled(outputs, "output") as output,
        ):

            def factors(i: str) -> tuple[str, str]:
                left = linear((groups * inputs, pixel), (inputs, group), (1, i))
                right = linear((outputs * inputs, group), (inputs, output), (1, i))
                return f"{x}.v[{left}]", f"{weights}.v[{right}]"

            column = linear((outputs, group), (1, output))
            addend = f"{bias[0]}.v[{column}]" if bias else None
            if addend and first_round != "true":
                addend = f"{first_round} ? {addend} : 0"
            value = dot(kernel, totals.dtype, inputs, factors, addend, factor_bits(self.node))
            kernel.line(f"{terms}.v[{linear((groups * outputs, pixel), (1, column))}] = {value};")
        return terms
