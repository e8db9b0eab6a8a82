"""BlockMatVec: vectors times weights of a few bits, which stream from DRAM with their scales."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx_fpga.expansions.engine import Engine, Knobs
from onnx_fpga.expansions.transfers import Load
from onnx_fpga.hardware.blocks.accumulator import Accumulator
from onnx_fpga.hardware.blocks.feeds import repeated, stream_of
from onnx_fpga.hardware.blocks.space import MAX_PRODUCT_LANES, Space
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.block_product import BlockProduct
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import divisors
from onnx_fpga.ir.steps import Steps
from onnx_fpga.ir.stream import Stream
from onnx_fpga.ir.types import FLOAT32, INT32
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.functions.float_bits import BIAS
from onnx_fpga.kernel.nodes import Place
from onnx_fpga.kernel.scalars import Scalar
from onnx_fpga.kernel.words import Word, dot, lanes, tree

_ROW, _BLOCK, _DEPTH, _COLUMN = range(4)

_FRACTION_BITS = 23


def _as_floats(weights: Word) -> tuple[Word, int]:
    """Each weight plus an offset, and that offset. Its bits lead the fraction of a float with a
    fixed exponent, which takes wires where a conversion would take hundreds of ALUTs."""
    bits, low = weights.type.bits, weights.type.low
    exponent, shift = BIAS + bits << _FRACTION_BITS, _FRACTION_BITS - bits
    floats = weights.map(
        "raised", lambda weight: (weight - low << shift | exponent).cast(INT32).bitcast(FLOAT32)
    )
    return floats, (1 << bits) - low


@dataclass(frozen=True, eq=False)
class BlockMatVec(Engine):
    """Holds one block of the vector while the weights of every column pass, `columns` in a step.
    The weights and their scales each come from a Load."""

    node: Node
    op: BlockProduct
    columns: int

    @staticmethod
    def candidates(target: Target, node: Node, op: BlockProduct) -> Iterator[BlockMatVec]:
        """Only a power of two fills its beats."""
        for columns in divisors(op.columns):
            if columns.bit_count() == 1 and columns * op.block <= MAX_PRODUCT_LANES:
                yield BlockMatVec(target, node, op, columns)

    @cached_property
    def _space(self) -> Space:
        op = self.op
        return Space((op.rows, op.blocks, op.block, op.columns), (1, 1, op.block, self.columns))

    @cached_property
    def suppliers(self) -> Mapping[int, Sequence[Engine]]:
        walk = self._space.walk([_BLOCK, _DEPTH, _COLUMN], lane_order=[_COLUMN, _DEPTH])
        shape = self.op.input_shapes[2]
        space = Space((self.op.rows, *shape), (1, 1, self.columns, shape[2]))
        walks = enumerate((walk, space.walk([1, 2, 3])), 1)
        return {n: [Load.of_constant(self.target, self.node.inputs[n], own)] for n, own in walks}

    @property
    def knobs(self) -> Knobs:
        return {"outputs": self.columns}

    @property
    def tensor_inputs(self) -> Sequence[Stream]:
        return [stream_of(self.node.inputs[0], self.op.block)]

    @property
    def inputs(self) -> Sequence[Stream]:
        return [*self.tensor_inputs, *(x.outputs[0] for x, *_ in self.suppliers.values())]

    @property
    def outputs(self) -> Sequence[Stream]:
        return [stream_of(self.node.output, self.columns)]

    @property
    def period(self) -> int:
        return self._space.iterations

    def read_pattern(self, port: int) -> Steps:
        period, apart = self.period, 1 if port else self._space.counts[_COLUMN]
        return Steps.nested([(period // apart, apart)], 0, period, period)

    def write_pattern(self, port: int) -> Steps:
        period, folds = self.period, self._space.counts[_COLUMN]
        row = self.op.blocks * folds
        return Steps.nested([(self.op.rows, row), (folds, 1)], row - folds, period, period)

    def expand(self, kernel: KernelBuilder) -> None:
        block, folds = self.op.block, self._space.counts[_COLUMN]
        x = repeated(kernel, folds, lambda: kernel.receive(0))
        weights, scales = kernel.receive(1), kernel.receive(2)
        raised, offset = _as_floats(weights)
        inputs = tree("add", x)
        excess = inputs * -offset

        def term(n: Place) -> Scalar:
            total = dot(x, raised.run(n * block, block), x.type, excess)
            if self.op.has_offsets:
                return total * scales[n * 2] + inputs * scales[n * 2 + 1]
            return total * scales[n]

        terms = lanes("products", {"output": self.columns}, term)
        nest = kernel.nest("fold", [self.op.blocks, folds])
        totals = Accumulator("add", x.type, self.op.blocks, folds, folds)
        with totals.finished(kernel, terms, nest.position(0), nest.position(1)) as sums:
            kernel.send(0, sums.map("y", lambda y: kernel.compute(self.op.epilogue, [y])))
