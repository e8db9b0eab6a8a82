"""MatVec: a stream of vectors times weights on chip. With a window, it is a convolution."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx_fpga.expansions.engine import Knobs
from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine, TiledEngine
from onnx_fpga.hardware.blocks.accumulator import Accumulator, resting_spaces
from onnx_fpga.hardware.blocks.products import chain_lengths, finish, sum_type
from onnx_fpga.hardware.blocks.space import MAX_PRODUCT_LANES, Space, lane_counts, tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import axis_runs
from onnx_fpga.ir.stream import Walk
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.nodes import Place
from onnx_fpga.kernel.scalars import Control, Scalar, select
from onnx_fpga.kernel.types import Type
from onnx_fpga.kernel.words import Word, dot, lanes

_MAX_MULTIPLIERS = 8192


@dataclass(frozen=True, eq=False)
class MatVec(TiledEngine):
    """`batch`, `rows`, `groups` and `depth` are consecutive ranges of the space's axes. The last
    axis is the columns.

    A word of the vector is held while it is multiplied by every column. So each total gets a new
    term only once in a pass over the columns, which gives its adder time. Groups are unrolled only
    once a group's whole product is, and rows only after that.
    """

    op: ops.MatMul
    batch: range
    rows: range
    groups: range
    depth: range

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if not isinstance(op := node.op, ops.MatMul):
            return
        if node.in_dram is None and chain_lengths(node, op):
            return
        shape = node.windows[0].result if 0 in node.windows else op.input_shapes[0]
        sizes = tuple(size for size in shape if size > 1)
        batch, rows, groups, depth = axis_runs(sizes, op.input_shapes[0])
        columns = lane_counts(op.columns, padded=True)
        for tile in tiles(sizes[batch.stop :], padded=True, limit=MAX_PRODUCT_LANES):
            unrolled = math.prod(tile)
            for outputs in columns if unrolled <= op.depth else columns[-1:]:
                if unrolled * outputs > _MAX_MULTIPLIERS:
                    break
                space = Space((*sizes, op.columns), (*[1] * len(batch), *tile, outputs))
                for option in resting_spaces(space, depth, "add", op.dtype):
                    yield cls(target, node, option, op, batch, rows, groups, depth)

    @property
    def _column(self) -> int:
        return self.depth.stop

    @property
    def parallelism(self) -> Knobs:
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

    @cached_property
    def walks(self) -> Sequence[Walk]:
        walk, per_column = self.space.walk, [*self.groups, self._column]
        weight_axes = [*self.batch, *self.groups, *self.depth, self._column]
        return [
            walk(range(self._column)),
            walk(weight_axes, lane_order=[*per_column, *self.depth]),
            *[walk(per_column)] * self.op.has_bias,
            *[walk(per_column, at_last=self.depth)] * self.op.parameters,
        ]

    @cached_property
    def result_walk(self) -> Walk:
        return self.space.walk([*range(self.depth.start), self._column], at_last=self.depth)

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        space, op = self.space, self.op
        folds, total = space.counts[self._column], sum_type(self.node, op)
        totals = Accumulator("add", total, space.count(self.depth), folds, folds + space.idle)
        with space.visit(kernel, [self.depth, [self._column]]) as nest:
            terms = self._multiply(ports, total, nest.first([0]))
            with totals.finished(kernel, terms, nest.position(0), nest.position(1)) as sums:
                parameters, pixels = ports.read_from(2 + op.has_bias), space.lanes(self.rows)
                columns = sums.lanes // pixels

                def result(pixel: Place, lane: Place) -> Scalar:
                    own = [word[lane] for word in parameters]
                    return finish(kernel, op, sums[pixel * columns + lane], own)

                ports.write(lanes("y", {"pixel": pixels, "lane": columns}, result))

    def _multiply(self, ports: Ports, total: Type, is_first_round: Control) -> Word:
        """The multiplier array. The bias is added in the first round. That takes no extra float
        DSP, since n products come with n adders and their sum needs only n - 1."""
        pixels, groups, inputs = map(self.space.lanes, (self.rows, self.groups, self.depth))
        outputs, x, weights = self.space.tile[self._column], ports.read(0), ports.read(1)
        bias = ports.read(2) if self.op.has_bias else None

        def products(pixel: Place, group: Place, output: Place) -> Scalar:
            column = group * outputs + output
            left = x.run((pixel * groups + group) * inputs, inputs)
            addend = select(is_first_round, bias[column], 0) if bias else None
            return dot(left, weights.run(column * inputs, inputs), total, addend, self.in_logic)

        return lanes("products", {"pixel": pixels, "group": groups, "output": outputs}, products)
