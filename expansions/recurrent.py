"""Recurrent: the state loop of RNN, GRU and LSTM."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

from onnx_fpga.expansions.engine import Knobs
from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine
from onnx_fpga.hardware.blocks.accumulator import Accumulator
from onnx_fpga.hardware.blocks.feeds import element_type
from onnx_fpga.hardware.blocks.space import MAX_LANES, Space
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import divisors
from onnx_fpga.ir.stream import Walk
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import all_of, negated
from onnx_fpga.kernel.formulas import compute_together
from onnx_fpga.kernel.functions.half import stored_as
from onnx_fpga.kernel.nodes import Place
from onnx_fpga.kernel.scalars import Control
from onnx_fpga.kernel.state import SAFE_DISTANCE, Ram, hold
from onnx_fpga.kernel.types import WordType
from onnx_fpga.kernel.words import Word, dot, join, lanes

_TURN, _PHASE, _SAMPLE, _DEPTH, _UNIT, _PART = range(6)


@dataclass(frozen=True, eq=False)
class Recurrent(NodeEngine):
    """A MatVec whose vector is its own last result. Each iteration multiplies `depth_lanes` values
    of that vector by the weights of `unit_lanes` units.

    One extra time step comes first, to load the initial states. After each time step the engine
    idles until the new states have been computed and stored.
    """

    op: ops.Recurrent
    depth_lanes: int
    unit_lanes: int

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if isinstance(op := node.op, ops.Recurrent):
            for depth_lanes in divisors(op.units):
                for unit_lanes in divisors(depth_lanes):
                    if depth_lanes <= MAX_LANES and unit_lanes * op.drives <= MAX_LANES:
                        yield cls(target, node, op, depth_lanes, unit_lanes)

    def _space(self, parts: int) -> Space:
        """The time steps after the loading one, for a tensor with `parts` values per unit."""
        op = self.op
        sizes = (op.steps // op.phases, op.phases, op.batch, op.units, op.units, parts)
        return Space(sizes, (1, 1, 1, self.depth_lanes, self.unit_lanes, parts), _PHASE, self._rest)

    @cached_property
    def _rest(self) -> int:
        """The idle iterations after each time step. They must cover the latency of the products
        and the cell, which is found by building a trial kernel of only those."""
        kind, op = element_type(self.node.output), self.op
        per_unit = self.depth_lanes * op.gates, op.drives, len(op.updates)
        words = [
            WordType(kind, n) for n in (self.depth_lanes, *(self.unit_lanes * n for n in per_unit))
        ]
        probe = KernelBuilder(1, words, words[-1:], None, self.target.library)
        vector, weights, drives, old = map(probe.receive, range(len(words)))
        nest = probe.nest("fold", self._counts)
        with self._products(probe, vector, weights, nest.position(0), nest.position(1)) as products:
            probe.send(0, self._update(probe, [products, drives, old]))
        return SAFE_DISTANCE + self.target.settling_time(self.target.latency(probe.finish()))

    @property
    def _counts(self) -> tuple[int, int]:
        """The rounds and the folds of one sample's product."""
        return self.op.units // self.depth_lanes, self.op.units // self.unit_lanes

    @property
    def _step_ticks(self) -> int:
        return self._space(1).ticks[_PHASE]

    @property
    def parallelism(self) -> Knobs:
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

    @cached_property
    def walks(self) -> Sequence[Walk]:
        op = self.op
        matrices = self._space(op.gates).walk(
            [_PHASE, *[_SAMPLE] * op.has_own_matrices, _DEPTH, _UNIT, _PART],
            lane_order=[_UNIT, _PART, _DEPTH],
        )
        once = self._space(len(op.updates))
        once = replace(once, sizes=(1, 1, *once.sizes[_SAMPLE:]))
        first = once.walk([_SAMPLE, _UNIT, _PART], at_last=[_DEPTH])
        return [self._per_unit(op.drives), matrices.at(self._step_ticks), first]

    @cached_property
    def result_walk(self) -> Walk:
        return self._per_unit(len(self.op.updates))

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        op, (rounds, folds), kind = self.op, self._counts, element_type(self.node.output)
        count, half = len(op.updates), op.batch * rounds
        states = Ram(
            "states", WordType(kind, self.unit_lanes * count), op.batch * folds, self._rest
        )
        # One half holds the last time step's vectors while the other takes the new ones.
        vectors = Ram("vectors", WordType(kind, self.depth_lanes), 2 * half, self._rest)
        sizes = (op.steps + 1, op.batch, op.units, op.units)
        space = Space(sizes, (1, 1, self.depth_lanes, self.unit_lanes), 0, self._rest)
        with space.visit(kernel, [[0], [1], [2], [3]]) as nest:
            is_loading, is_last_round = nest.first([0]), nest.last([2])
            source = kernel.nest("read", [2, half, folds]).track("source", [-half, 1, 0], half)
            own = nest.track("own", [0, folds, 0, 1])
            with kernel.when(all_of([is_loading, is_last_round])):
                first = kernel.put(ports.read(2))
            with kernel.when(negated(is_loading)):
                factors = kernel.load(vectors, source), ports.read(1)
                with self._products(kernel, *factors, nest.position(2), nest.position(3)) as sums:
                    updated = self._update(kernel, [sums, ports.read(0), kernel.load(states, own)])
                    later = kernel.put(updated)
                    ports.write(updated)
            with kernel.when(is_last_round):
                new = hold("new", first, later)
                kernel.store(states, own, new)
                self._store_vector(kernel, new.run(0, self.unit_lanes, count), vectors)

    def _products(
        self, kernel: KernelBuilder, vector: Word, weights: Word, round_: Control, fold: Control
    ) -> AbstractContextManager[Word]:
        inputs, (rounds, folds) = self.depth_lanes, self._counts
        terms = lanes(
            "products",
            {"gate": self.unit_lanes * self.op.gates},
            lambda gate: dot(vector, weights.run(gate * inputs, inputs), vector.type),
        )
        return Accumulator("add", vector.type, rounds, folds, folds).finished(
            kernel, terms, round_, fold
        )

    def _update(self, kernel: KernelBuilder, words: Sequence[Word]) -> Word:
        """The new states. `words` are the recurrent products, the drives (what the layer's input
        adds in this time step) and the old states."""
        op, dtype = self.op, self.node.output.dtype

        def cell(unit: Place) -> Word:
            operands = [
                word[unit * parts + part]
                for word, parts in zip(words, (op.gates, op.drives, len(op.updates)))
                for part in range(parts)
            ]
            operands[: op.gates] = [stored_as(dtype, total) for total in operands[: op.gates]]
            return join("cell", compute_together(op.updates, operands, kernel.library))

        return lanes("y", {"unit": self.unit_lanes}, cell)

    def _store_vector(self, kernel: KernelBuilder, first_states: Word, vectors: Ram) -> None:
        """Stores each unit's first state, which is the next time step's vector. They are collected
        until they fill a word, since a RAM is written in whole words."""
        pieces = self.depth_lanes // self.unit_lanes
        nest = kernel.nest("stored", [vectors.depth, pieces])
        collected = hold("collected", kernel.put(first_states, nest.position(1)), slots=pieces)
        with kernel.when(nest.last([1])):
            kernel.store(vectors, nest.position(0), collected)
