"""Systolic: the product of two streams, on a chain of processing elements. The right-hand stream
is a run-time tensor, or weights from DRAM."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from onnx_fpga.hardware.accumulator import Accumulator, settling_time
from onnx_fpga.hardware.arithmetic import dot, dot_latency, operate
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.costs import SAFE_DISTANCE, Resources, formula_latency
from onnx_fpga.hardware.counters import Nest, after, cycle, during
from onnx_fpga.hardware.engine import Engine, Knobs, Ports
from onnx_fpga.hardware.products import chain_lengths, factor_bits, finish
from onnx_fpga.hardware.space import lane_counts
from onnx_fpga.hardware.syntax import all_of, c_type, linear
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import Shape, ceil_div
from onnx_fpga.ir.stream import Loop, Walk
from onnx_fpga.ir.types import working_type

_MAX_ELEMENT_LANES = 128


def _walk(shape: Sequence[int], loops: Sequence[Loop], lanes: Sequence[Loop], start: int) -> Walk:
    kept = (tuple(loop for loop in group if loop.count > 1) for group in (loops, lanes))
    return Walk(Shape(shape), next(kept), next(kept), start)


@dataclass(frozen=True, eq=False)
class Systolic(Engine):
    """Each of `chain` elements computes one row of a tile of the result.

    In a round, an element holds `depth_lanes` values of its row of the left operand, while the
    matching rows of the right operand pass down the chain, `column_lanes` columns at a time. So
    the right operand is read once per tile. Three parts overlap: the next round's left values are
    loaded, this round is multiplied, and the previous tile drains.
    """

    op: ops.MatMul
    chain: int
    depth_lanes: int
    column_lanes: int
    rest: bool

    @classmethod
    def candidates(cls, node: Node) -> Iterator[Engine]:
        if not isinstance(op := node.op, ops.MatMul):
            return
        column_options = lane_counts(op.columns, padded=True)
        depth_options = lane_counts(op.depth, padded=True)
        for chain, depth_lanes in product(chain_lengths(node, op), depth_options):
            # A tile must last long enough for the one before it to drain.
            if ceil_div(op.depth, depth_lanes) < chain:
                continue
            for column_lanes in column_options:
                if depth_lanes * column_lanes > _MAX_ELEMENT_LANES:
                    break
                yield cls(node, op, chain, depth_lanes, column_lanes, rest=False)
                if max(ceil_div(op.columns, column_lanes), chain) < settling_time("add", op.dtype):
                    yield cls(node, op, chain, depth_lanes, column_lanes, rest=True)

    @property
    def _rounds(self) -> int:
        return ceil_div(self.op.depth, self.depth_lanes)

    @property
    def _folds(self) -> int:
        return ceil_div(self.op.columns, self.column_lanes)

    @property
    def _round_ticks(self) -> int:
        return max(self._folds, self.chain, SAFE_DISTANCE * self.rest)

    @property
    def _tile_ticks(self) -> int:
        return self._rounds * self._round_ticks

    @property
    def _drain_gap(self) -> int:
        """Results leave evenly over the next tile's time. A burst would need a deep FIFO."""
        return self._tile_ticks // (self.chain * self._folds)

    @property
    def knobs(self) -> Knobs:
        lanes = {"rows": self.chain, "inputs": self.depth_lanes, "outputs": self.column_lanes}
        return {**lanes, "rest": self.rest}

    @property
    def family(self) -> int:
        return self.chain

    @property
    def width(self) -> int:
        return self.chain * self.depth_lanes * self.column_lanes

    @property
    def iterations(self) -> int:
        return self.op.batch * self.op.rows // self.chain * self._tile_ticks

    @property
    def drain(self) -> int:
        return self._round_ticks + self._tile_ticks + SAFE_DISTANCE

    @property
    def inputs(self) -> Sequence[Walk]:
        op, tiles = self.op, self.op.rows // self.chain
        left = _walk(
            (op.batch * tiles, self.chain, op.depth),
            [
                Loop(op.batch * tiles, 0, 1, self._tile_ticks),
                Loop(self._rounds, 2, self.depth_lanes, self._round_ticks),
                Loop(self.chain, 1, 1, 1),
            ],
            [Loop(self.depth_lanes, 2)],
            0,
        )
        right = _walk(
            (op.batch, op.depth, op.columns),
            [
                Loop(op.batch, 0, 1, tiles * self._tile_ticks),
                Loop(tiles, None, 1, self._tile_ticks),
                Loop(self._rounds, 1, self.depth_lanes, self._round_ticks),
                Loop(self._folds, 2, self.column_lanes, 1),
            ],
            [Loop(self.column_lanes, 2), Loop(self.depth_lanes, 1)],
            self._round_ticks,
        )
        return [left, right, *[self._draining(per_row=False)] * (op.has_bias + op.parameters)]

    @property
    def output(self) -> Walk:
        return self._draining(per_row=True)

    def _draining(self, per_row: bool) -> Walk:
        tiles = self.op.batch * self.op.rows // self.chain
        return _walk(
            (tiles, self.chain, self.op.columns) if per_row else (1, 1, self.op.columns),
            [
                Loop(tiles, 0 if per_row else None, 1, self._tile_ticks),
                Loop(self.chain, 1 if per_row else None, 1, self._folds * self._drain_gap),
                Loop(self._folds, 2, self.column_lanes, self._drain_gap),
            ],
            [Loop(self.column_lanes, 2)],
            self.drain,
        )

    @property
    def _accumulator(self) -> Accumulator:
        dtype, lanes = working_type(self.op.dtype), self.chain * self.column_lanes
        timing = self._rounds, self._folds, self._round_ticks
        return Accumulator("add", dtype, lanes, *timing, is_fused=self.depth_lanes == 1)

    @property
    def _result_slots(self) -> int:
        """The tiles that the result RAM holds, so that none is overwritten before it drains."""
        last_read = 2 * self._tile_ticks + SAFE_DISTANCE
        first_write = self._tile_ticks - self._round_ticks
        return ceil_div(last_read + SAFE_DISTANCE - first_write, self._tile_ticks)

    @property
    def latency(self) -> int:
        totals = self._accumulator
        products = self.chain + dot_latency(self.depth_lanes, totals.dtype)
        return products + totals.latency + formula_latency(self.op.epilogue)

    def expand(self, kernel: KernelBuilder, ports: Ports) -> None:
        totals = self._accumulator
        left = kernel.word(self.node.inputs[0].dtype, self.depth_lanes)
        waiting, held = (kernel.registers(hint, left, self.chain) for hint in ("waiting", "held"))
        results = kernel.memory(
            "results", kernel.word(totals.dtype, totals.lanes), self._result_slots * self._folds
        )
        tick = cycle(kernel, "tick", self._round_ticks)
        with kernel.when(f"{tick} == 0"), kernel.unrolled(self.chain, "element") as element:
            kernel.line(f"{held}[{element}] = {waiting}[{element}];")
        with kernel.when(all_of([ports.filling, f"{tick} < {self.chain}"])):
            kernel.line(f"{waiting}[{tick}] = {ports.reads[0]()};")
        # The multipliers trail the loader by one round, at the start and at the end.
        loaded = kernel.counter("loaded")
        with kernel.when(f"{loaded} && {tick} < {self._folds}"):
            self._multiply(kernel, ports, held, results)
        with kernel.when(f"{tick} == {self._round_ticks - 1}"):
            kernel.line(f"{loaded} = {ports.filling};")
        with kernel.when(after(kernel, "draining", self.drain)):
            words = self.chain * self._folds
            tile = Walk(Shape([words]), (Loop(words, 0, 1, self._drain_gap),), ())
            with kernel.when(during(kernel, tile, cycle(kernel, "drain_tick", self._tile_ticks))):
                self._drain(kernel, ports, results)

    def _multiply(self, kernel: KernelBuilder, ports: Ports, held: str, results: str) -> None:
        totals, inputs, outputs = self._accumulator, self.depth_lanes, self.column_lanes
        nest = Nest(kernel, "fold", [self._rounds, self._folds])
        right = kernel.word(self.node.inputs[1].dtype, inputs * outputs)
        passing = kernel.variable(right, "passing", ports.reads[1]())
        terms = kernel.variable(kernel.word(totals.dtype, totals.lanes), "products")
        with kernel.unrolled(self.chain, "element") as element:
            with kernel.unrolled(outputs, "output") as output:

                def factors(i: str) -> tuple[str, str]:
                    across = linear((inputs, output), (1, i))
                    return f"{held}[{element}].v[{i}]", f"{passing}.v[{across}]"

                value = dot(kernel, totals.dtype, inputs, factors, None, factor_bits(self.node))
                kernel.line(f"{terms}.v[{linear((outputs, element), (1, output))}] = {value};")
            # The register between neighbours is what makes the array systolic, not a broadcast.
            with kernel.unrolled(right.lanes) as lane:
                kernel.line(f"{passing}.v[{lane}] = __fpga_reg({passing}.v[{lane}]);")
        with totals.total(kernel, terms, *nest.positions) as total:
            slot = cycle(kernel, "slot", self._result_slots * self._folds)
            kernel.line(f"{results}[{slot}] = {total};")
        nest.advance()

    def _drain(self, kernel: KernelBuilder, ports: Ports, results: str) -> None:
        totals, outputs = self._accumulator, self.column_lanes
        nest = Nest(kernel, "drained", [self._result_slots, self.chain, self._folds])
        slot = nest.track("drain_slot", [self._folds, 0, 1])
        first = nest.track("drain_lane", [0, outputs, 0])
        kernel.charge(Resources(aluts=kernel.word(totals.dtype, totals.lanes).bits / 3))
        per_column = [read() for read in ports.reads[2:]]
        result = kernel.variable(kernel.word(self.node.output.dtype, outputs), "y")
        with kernel.unrolled(outputs) as lane:
            own = [f"{word}.v[{lane}]" for word in per_column]
            value = f"{results}[{slot}].v[{linear((1, first), (1, lane))}]"
            if self.op.has_bias:
                biased = operate(kernel, "add", totals.dtype, value, own.pop(0))
                value = kernel.let(c_type(totals.dtype), "t", biased)
            kernel.line(f"{result}.v[{lane}] = {finish(kernel, self.op, value, own)};")
        ports.write(result)
        nest.advance()
