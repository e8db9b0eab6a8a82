"""MatVec: a stream of vectors times a matrix of weights. With a window, it is a convolution."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onnx_fpga.expansions.engine import Knobs
from onnx_fpga.expansions.family import Family
from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine, TiledEngine
from onnx_fpga.hardware.blocks.accumulator import Accumulator, settling_time
from onnx_fpga.hardware.blocks.block_scales import multipliers, scaled_dot, scales_walk
from onnx_fpga.hardware.blocks.depth_lanes import DepthLanes, depth_lanes, flattened
from onnx_fpga.hardware.blocks.products import finish, sum_type
from onnx_fpga.hardware.blocks.space import (
    MAX_LANES,
    MAX_PRODUCT_LANES,
    InterleavedSpace,
    Space,
    tiles,
    turns_for,
)
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import Shape, axis_runs, ceil_div
from onnx_fpga.ir.stream import Walk
from onnx_fpga.ir.types import Array
from onnx_fpga.ir.view import View
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import at, within
from onnx_fpga.kernel.nodes import Place
from onnx_fpga.kernel.scalars import Scalar, select
from onnx_fpga.kernel.words import Word, dot, lanes

_MAX_MULTIPLIERS = 8192
_VECTOR_LANES = 8
# Limits on the engines that are not plain: the copies of their buffer, and their turns.
_MOST_COPIES, _MOST_TURNS = 64, 256
_SNUG_SHARE, _SNUG_COPIES = 0.75, 3


@dataclass(frozen=True, eq=False)
class MatVec(TiledEngine):
    """`batch`, `rows`, `groups` and `depth` are consecutive ranges of the space's axes. The last
    axis is the columns.

    A word of the vector is held while it is multiplied by every column. So each total gets a new
    term only once in a pass over the columns, which gives its adder time. With too few columns
    for that, several rows or groups take turns. The depth is unrolled apart from the result, whose
    lanes are in order: groups once all columns are, and rows after that.
    """

    op: ops.MatMul
    batch: range
    rows: range
    groups: range
    depth: range
    summed: DepthLanes
    is_plain: bool

    @classmethod
    def families(cls, target: Target, node: Node) -> Iterable[Family[NodeEngine]]:
        op = node.op
        if not isinstance(op, ops.MatMul) or op.tile:
            return []
        return _Choices(target, node, op).families()

    @property
    def _column(self) -> int:
        return self.depth.stop

    @property
    def _turns(self) -> int:
        return self.space.turns if isinstance(self.space, InterleavedSpace) else 1

    @property
    def family(self) -> int | None:
        return None if self.is_plain else 1

    @property
    def width(self) -> int:
        inputs = self.space.lanes(self.depth)
        return self.space.lanes() // inputs * multipliers(self.op, inputs)

    @property
    def parallelism(self) -> Knobs:
        return {
            "inputs": self.summed.inputs,
            "outputs": self.space.tile[self._column],
            "taps": self.summed.taps,
            "groups": self.space.lanes(self.groups),
            "pixels": self.space.lanes(self.rows),
            "rest": bool(self.space.idle),
            "turns": self._turns,
        }

    @property
    def windows(self) -> Mapping[int, View]:
        if not self.summed.is_flat:
            return self.node.windows
        return {0: flattened(self.node.windows[0], self.depth.start, self.summed.sizes)}

    @property
    def _is_across(self) -> bool:
        """Whether a word of weights has those of one input side by side, not those of one output.
        To hardware it is all the same, but a CPU vectorises along the longer side."""
        inputs = self.space.lanes(self.depth)
        return inputs < _VECTOR_LANES <= self.space.lanes([*self.groups, self._column]) * 2

    @cached_property
    def walks(self) -> Sequence[Walk]:
        walk, per_column = self.space.walk, [*self.groups, self._column]
        weight_axes = [*self.batch, *self.groups, *self.depth, self._column]
        order = [*self.depth, *per_column] if self._is_across else [*per_column, *self.depth]
        weights = walk(weight_axes, lane_order=order)
        return [
            walk(range(self._column)),
            weights,
            *([scales_walk(self.op, weights)] if self.op.block else []),
            *[walk(per_column)] * self.op.has_bias,
            *[walk(per_column, at_last=self.depth)] * self.op.parameters,
        ]

    @cached_property
    def result_walk(self) -> Walk:
        return self.space.walk([*range(self.depth.start), self._column], at_last=self.depth)

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        space, op = self.space, self.op
        rounds, folds = space.count(self.depth), space.counts[self._column] * self._turns
        totals = Accumulator("add", sum_type(self.node, op), rounds, folds, folds + space.idle)
        tick = kernel.cycle("tick", folds + space.idle if space.idle else 1)
        with kernel.when(within(tick, 0, folds)):
            nest = kernel.nest("fold", [rounds, folds])
            x, weights = ports.read(0), ports.read(1)
            bias, pixels = ports.read(2) if op.has_bias else None, space.lanes(self.rows)
            if bias and rounds > 1:
                # Only the first round has it: later ones may start partial totals of their own.
                is_first = at(nest.position(0), 0)
                bias = bias.map("bias", lambda own: select(is_first, own, 0))
            # n float products come with n adders, and their sum needs n - 1. The last one adds the
            # running total, which starts from the bias, or else the bias itself.
            starts = None
            if bias and totals.is_running and totals.total.is_float:
                starts, bias = lanes("start", {"pixel": pixels}, lambda _, own=bias: own), None
            terms = self._multiply(x, weights, ports.read(2) if op.block else None, bias)
            with totals.finished(kernel, terms, nest.position(0), nest.position(1), starts) as sums:
                parameters, columns = ports.read_from(op.summed), sums.lanes // pixels

                def result(pixel: Place, lane: Place) -> Scalar:
                    own = [word[lane] for word in parameters]
                    return finish(kernel, op, sums[pixel * columns + lane], own)

                ports.write(lanes("y", {"pixel": pixels, "lane": columns}, result))

    def _multiply(self, x: Word, weights: Word, scales: Word | None, bias: Word | None) -> Word:
        """The multiplier array."""
        pixels, groups, inputs = map(self.space.lanes, (self.rows, self.groups, self.depth))
        outputs, total = self.space.tile[self._column], sum_type(self.node, self.op)

        def products(pixel: Place, group: Place, output: Place) -> Scalar:
            column = group * outputs + output
            left = x.run((pixel * groups + group) * inputs, inputs)
            if self._is_across:
                right = weights.run(column, inputs, groups * outputs)
            else:
                right = weights.run(column * inputs, inputs)
            if scales:
                return scaled_dot(self.op, left, right, scales, column, self.in_logic)
            return dot(left, right, total, bias[column] if bias else None, self.in_logic)

        return lanes("products", {"pixel": pixels, "group": groups, "output": outputs}, products)


def _keeps_to_blocks(op: ops.MatMul, lanes: DepthLanes) -> bool:
    """Whether a word is always whole blocks, or an equal part of one."""
    walk = Space(lanes.sizes, lanes.tile).walk()
    return not lanes.is_flat and walk.over(Shape((op.blocks, op.block))) is not None


class _Choices:
    """A product's engines: every way to unroll its depth, with every way to unroll its result.

    A plain one unrolls whole axes of the depth, and rows or groups only once all of it is unrolled.
    It needs the least buffering. A snug one also wastes little of its ROM, or of DRAM's bandwidth.
    Each sort has its own family, so that the search sees some of each when the chip is short.
    """

    def __init__(self, target: Target, node: Node, op: ops.MatMul) -> None:
        self._target, self._node, self._op = target, node, op
        window = node.windows.get(0)
        sizes = tuple(
            size for size in (window.result if window else op.input_shapes[0]) if size > 1
        )
        self._batch, self._rows, self._groups, depth = axis_runs(sizes, op.input_shapes[0])
        self._outer = sizes[: depth.start]
        self._depths = [
            lanes
            for lanes in depth_lanes(sizes, depth, window)
            if not op.block or _keeps_to_blocks(op, lanes)
        ]
        tiled = (*self._outer[self._batch.stop :], op.columns)
        self._results = [
            (1,) * len(self._batch) + tile for tile in tiles(tiled, True, _MAX_MULTIPLIERS)
        ]
        self._settling = settling_time("add", op.dtype)

    def _result_row(self, tile: tuple[int, ...]) -> tuple[int, ...]:
        *counts, folds = map(ceil_div, (*self._outer, self._op.columns), tile)
        pixels, groups = (math.prod(tile[a] for a in axes) for axes in (self._rows, self._groups))
        turns = turns_for(counts, ceil_div(self._settling, folds))
        return pixels, groups, tile[-1], math.prod(counts), folds, turns

    def families(self) -> Iterable[Family[NodeEngine]]:
        node, settling = self._node, self._settling
        depths = [(x.inputs, x.taps, x.rounds, x.is_flat, x.copies) for x in self._depths]
        inputs, taps, rounds, is_flat, copies = np.array(depths).T[:, :, None]
        results = np.array([*map(self._result_row, self._results)])
        pixels, groups, outputs, visits, folds, turns = results.T[:, None, :]
        vectors, turns = pixels * groups, np.where((rounds > 1) & (turns <= _MOST_TURNS), turns, 1)
        own = np.array([[multipliers(self._op, x.inputs * x.taps)] for x in self._depths])
        widths = own * vectors * outputs
        fits = (widths <= _MAX_MULTIPLIERS) & (inputs * taps * vectors <= MAX_PRODUCT_LANES)
        is_plain = fits & (is_flat == 0) & ((vectors == 1) | (rounds == 1))
        knobs = {
            "inputs": inputs,
            "taps": taps,
            "pixels": pixels,
            "groups": groups,
            "outputs": outputs,
        }

        def family(
            kept: Array, ticks: Array, rest: Array, turn: Array, plain: bool
        ) -> Family[NodeEngine]:
            """Arrays are [2, depth, result], or broadcast to that."""
            _, depth, result = places = np.nonzero(kept)
            order = np.argsort((copies * pixels)[depth, result], kind="stable")
            _, depth, result = places = tuple(place[order] for place in places)

            def column(values: Array) -> Array:
                return np.asarray(np.broadcast_to(values, kept.shape)[places])

            own = {key: column(x) for key, x in {**knobs, "rest": rest, "turns": turn}.items()}

            def make(n: int) -> NodeEngine:
                lanes, tile = self._depths[depth[n]], self._results[result[n]]
                return self._engine(lanes, tile, bool(own["rest"][n]), int(own["turns"][n]), plain)

            return Family(column(widths), column(1.0 * visits * rounds * ticks), make, own)

        rests, no, one = np.array([False, True])[:, None, None], np.array(False), np.array(1)
        plain = is_plain & (~rests | ((rounds > 1) & (folds < settling)))
        ticks = np.where(rests, settling, folds)
        is_rom = not node.in_dram and node.inputs[1].value is not None
        word = inputs * taps * groups * outputs
        if is_rom:
            # A ROM's depth may be rounded up to a power of two.
            words = self._op.batch * -(-self._op.groups // groups) * rounds * folds
            filled = node.inputs[1].shape.size / (word * 2 ** np.ceil(np.log2(words)))
            is_snug = (filled >= _SNUG_SHARE) & (copies <= _SNUG_COPIES)
        else:
            # Only a power of two fills DRAM's beats, and only whole blocks read each scale once.
            is_snug = (
                (word & word - 1 == 0) & (inputs * taps >= self._op.block) & (1 in node.in_dram)
            )
        sorts = (plain & kept for kept in (is_snug, ~is_snug))
        yield from (family(kept, ticks, rests, one, True) for kept in sorts if kept.any())
        if not is_rom:
            return
        is_free = fits & (~is_plain | (turns > 1)) & (vectors * outputs <= MAX_LANES)
        yield family((is_free & (copies * pixels <= _MOST_COPIES))[None], folds, no, turns, False)

    def _engine(
        self, summed: DepthLanes, result: tuple[int, ...], rest: bool, turns: int, is_plain: bool
    ) -> NodeEngine:
        sizes = (*self._outer, *summed.sizes, self._op.columns)
        depth = range(len(self._outer), len(sizes) - 1)
        space = Space(sizes, tile := (*result[:-1], *summed.tile, result[-1]))
        if rest:
            space = replace(space, idle_axis=depth[-1], idle=self._settling - space.counts[-1])
        elif turns > 1:
            space = InterleavedSpace(sizes, tile, rounds=depth, turns=turns)
        axes = self._batch, self._rows, self._groups, depth
        return MatVec(self._target, self._node, space, self._op, *axes, summed, is_plain)
