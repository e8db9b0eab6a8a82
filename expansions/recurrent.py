"""Recurrent: the state loop of RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from onnx_fpga.hardware.accumulator import Accumulator
from onnx_fpga.hardware.arithmetic import compute, dot, dot_latency, round_to
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.costs import SAFE_DISTANCE, formula_latency
from onnx_fpga.hardware.counters import Nest
from onnx_fpga.hardware.engine import Engine, Knobs, Ports
from onnx_fpga.hardware.space import MAX_LANES, Space
from onnx_fpga.hardware.syntax import linear
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import divisors
from onnx_fpga.ir.stream import Walk
from onnx_fpga.ir.types import working_type

_TURN, _PHASE, _SAMPLE, _DEPTH, _UNIT, _PART = range(6)


@dataclass(frozen=True, eq=False)
class Recurrent(Engine):
    """A MatVec whose vector is its own last result. `depth_lanes` values of that vector meet
    `unit_lanes` units in a cycle.

    One extra step comes first, to load the states. After each step the engine rests until the
    new states have left the pipeline.
    """

    op: ops.Recurrent
    depth_lanes: int
    unit_lanes: int

    @classmethod
    def candidates(cls, node: Node) -> Iterator[Engine]:
        if isinstance(op := node.op, ops.Recurrent):
            for depth_lanes in divisors(op.units):
                for unit_lanes in divisors(depth_lanes):
                    if depth_lanes <= MAX_LANES and unit_lanes * op.drives <= MAX_LANES:
                        yield cls(node, op, depth_lanes, unit_lanes)

    @property
    def _accumulator(self) -> Accumulator:
        rounds, folds = self.op.units // self.depth_lanes, self.op.units // self.unit_lanes
        dtype, lanes = working_type(self.node.output.dtype), self.unit_lanes * self.op.gates
        return Accumulator("add", dtype, lanes, rounds, folds, folds)

    @property
    def latency(self) -> int:
        totals = self._accumulator
        cell = max(map(formula_latency, self.op.updates))
        return dot_latency(self.depth_lanes, totals.dtype) + totals.latency + cell

    @property
    def _rest(self) -> int:
        # The latencies are estimates, and a rest that is too short would halve the clock rate.
        return SAFE_DISTANCE + self.latency * 3 // 2

    def _space(self, parts: int) -> Space:
        """The steps after the first, for a tensor with `parts` values per unit."""
        op = self.op
        sizes = (op.steps // op.phases, op.phases, op.batch, op.units, op.units, parts)
        return Space(sizes, (1, 1, 1, self.depth_lanes, self.unit_lanes, parts), _PHASE, self._rest)

    @property
    def _step_ticks(self) -> int:
        return self._space(1).ticks[_PHASE]

    @property
    def knobs(self) -> Knobs:
        return {"inputs": self.depth_lanes, "outputs": self.unit_lanes}

    @property
    def width(self) -> int:
        return self.depth_lanes * self.unit_lanes * self.op.gates

    @property
    def iterations(self) -> int:
        return (self.op.steps + 1) * self._step_ticks

    def _per_unit(self, parts: int) -> Walk:
        walk = self._space(parts).walk([_TURN, _PHASE, _SAMPLE, _UNIT, _PART], at_last=[_DEPTH])
        return walk.at(self._step_ticks)

    @property
    def inputs(self) -> Sequence[Walk]:
        op = self.op
        matrices = self._space(op.gates).walk(
            [_PHASE, _DEPTH, _UNIT, _PART], lane_order=[_UNIT, _PART, _DEPTH]
        )
        once = self._space(len(op.updates))
        once = replace(once, sizes=(1, 1, *once.sizes[_SAMPLE:]))
        first = once.walk([_SAMPLE, _UNIT, _PART], at_last=[_DEPTH])
        return [self._per_unit(op.drives), matrices.at(self._step_ticks), first]

    @property
    def output(self) -> Walk:
        return self._per_unit(len(self.op.updates))

    def expand(self, kernel: KernelBuilder, ports: Ports) -> None:
        op, totals, dtype = self.op, self._accumulator, self.node.output.dtype
        count, rounds = len(op.updates), totals.rounds
        states_word = kernel.word(dtype, self.unit_lanes * count)
        states = kernel.memory("states", states_word, op.batch * totals.folds, distance=self._rest)
        # One half holds the last step's vectors while the other takes this step's.
        vector_word, half = kernel.word(dtype, self.depth_lanes), op.batch * rounds
        vectors = kernel.memory("vectors", vector_word, 2 * half, distance=self._rest)
        sizes = (op.steps + 1, op.batch, op.units, op.units)
        space = Space(sizes, (1, 1, self.depth_lanes, self.unit_lanes), 0, self._rest)
        with space.visit(kernel, [[0], [1], [2], [3]]) as nest:
            pieces = self.depth_lanes // self.unit_lanes
            loading, (_, _, round_, fold) = nest.first([0]), nest.positions
            reads = Nest(kernel, "read", [2, half, totals.folds])
            source = reads.track("source", [-half, 1, 0], half)
            own = nest.track("own", [0, totals.folds, 0, 1])
            terms = kernel.variable(kernel.word(totals.dtype, totals.lanes), "products", "{{0}}")
            with kernel.when(f"!({loading})"):
                vector = kernel.let(vector_word, "vector", f"{vectors}[{source}]")
                self._multiply(kernel, vector, ports.reads[1](), terms)
            with totals.total(kernel, terms, round_, fold) as total:
                new = kernel.variable(states_word, "y")
                with kernel.when(loading):
                    kernel.line(f"{new} = {ports.reads[2]()};")
                with kernel.otherwise():
                    old = kernel.let(states_word, "old", f"{states}[{own}]")
                    self._update(kernel, [total, ports.reads[0](), old], new)
                    ports.write(new)
                kernel.line(f"{states}[{own}] = {new};")
                self._store_vector(kernel, new, vectors, 2 * half, pieces)
            reads.advance()

    def _multiply(self, kernel: KernelBuilder, vector: str, weights: str, terms: str) -> None:
        totals, inputs = self._accumulator, self.depth_lanes
        with kernel.unrolled(totals.lanes, "gate") as gate:
            value = dot(
                kernel, totals.dtype, inputs,
                lambda i: (f"{vector}.v[{i}]", f"{weights}.v[{linear((inputs, gate), (1, i))}]"),
            )  # fmt: skip
            kernel.line(f"{terms}.v[{gate}] = {value};")

    def _update(self, kernel: KernelBuilder, words: Sequence[str], new: str) -> None:
        """The cell. `words` are the products, the drives and the old states."""
        op, count = self.op, len(self.op.updates)
        with kernel.unrolled(self.unit_lanes, "unit") as unit:
            operands = [
                f"{word}.v[{linear((parts, unit), offset=part)}]"
                for word, parts in zip(words, (op.gates, op.drives, count))
                for part in range(parts)
            ]
            operands[: op.gates] = [
                round_to(self.node.output.dtype, total) for total in operands[: op.gates]
            ]
            known: dict[str, str] = {}
            for part, update in enumerate(op.updates):
                value = compute(kernel, update, operands, known)
                kernel.line(f"{new}.v[{linear((count, unit), offset=part)}] = {value};")

    def _store_vector(
        self, kernel: KernelBuilder, new: str, vectors: str, depth: int, pieces: int
    ) -> None:
        """Collects first states until they fill a word, so that the RAM sees whole stores."""
        dtype, lanes = self.node.output.dtype, self.depth_lanes
        collected = kernel.registers("collected", kernel.word(dtype, lanes), 1) + "[0]"
        kept = lanes - self.unit_lanes
        if kept:
            with kernel.unrolled(kept) as lane:
                later = linear((1, lane), offset=self.unit_lanes)
                kernel.line(f"{collected}.v[{lane}] = {collected}.v[{later}];")
        with kernel.unrolled(self.unit_lanes, "unit") as unit:
            first_state = f"{new}.v[{linear((len(self.op.updates), unit))}]"
            kernel.line(f"{collected}.v[{linear((1, unit), offset=kept)}] = {first_state};")
        nest = Nest(kernel, "stored", [depth, pieces])
        with kernel.when(nest.last([1])):
            kernel.line(f"{vectors}[{nest.positions[0]}] = {collected};")
        nest.advance()
