"""The primitives that every ONNX op is written in. `View` has a module of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from onnx_fpga.ir.formula import Formula
from onnx_fpga.ir.op import Op, Unary
from onnx_fpga.ir.shape import Shape, axis_runs, common_refinement
from onnx_fpga.ir.types import FLOAT32, Array, DType, working_type

Combiner: TypeAlias = Literal["add", "mul", "min", "max"]
_UFUNCS: dict[Combiner, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


def _formula_type(formula: Formula, operands: Sequence[DType]) -> DType:
    for step in formula.steps:
        if step.operator == "operand" and operands[int(step.value)] != step.dtype:
            raise TypeError(f"it takes {step.dtype}, not {operands[int(step.value)]}")
    return formula.dtype


def _require_integer(indices: DType) -> None:
    if indices.kind not in "iu":
        raise TypeError(f"its indices are {indices}, not integers")


@dataclass(frozen=True)
class Reshape(Unary):
    source: Shape
    result: Shape

    @property
    def shape(self) -> Shape:
        return self.result

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].reshape(self.result)


@dataclass(frozen=True)
class Transpose(Unary):
    source: Shape
    order: tuple[int, ...]

    @property
    def shape(self) -> Shape:
        return Shape(self.source[axis] for axis in self.order)

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.order)


@dataclass(frozen=True)
class Map(Op):
    """A formula applied to every element. The operands have one rank, and broadcast."""

    formula: Formula
    operands: tuple[Shape, ...]

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        return self.operands

    @property
    def shape(self) -> Shape:
        return Shape(max(dims) for dims in zip(*self.operands))

    def result_type(self, inputs: Sequence[DType]) -> DType:
        return _formula_type(self.formula, inputs)

    def applies(self, operator: str) -> bool:
        """Whether it is just this operator, on its operands in their order."""
        *reads, last = self.formula.steps
        is_plain = [(x.operator, x.value) for x in reads] == [("operand", n) for n in last.args]
        return is_plain and (last.operator, last.args) == (operator, (*range(len(self.operands)),))

    def collapsed(self) -> Map:
        """The same op with the fewest axes: neighbours that broadcast alike become one."""
        columns = [dims for dims in zip(*self.operands) if max(dims) > 1]
        runs = groupby(columns, key=lambda dims: [size > 1 for size in dims])
        merged = [[math.prod(sizes) for sizes in zip(*run)] for _, run in runs]
        operands = (Shape(dims[n] for dims in merged) for n in range(len(self.operands)))
        return Map(self.formula, tuple(operands))

    def refined(self, shape: Shape) -> Map:
        """The same op over a shape that splits its axes further."""
        runs = axis_runs(shape, self.shape)
        operands = (
            Shape(min(shape[axis], size) for run, size in zip(runs, operand) for axis in run)
            for operand in self.operands
        )
        return Map(self.formula, tuple(operands))

    def per_column(self, values: Sequence[Array | None], shape: Shape) -> list[Array | None] | None:
        """The constant operands as arrays over the last two axes of `shape`, if they vary along no
        other and the result has that size. None stands for a run-time operand."""
        op, columns = self.collapsed(), Shape(shape[-2:])
        halves = shape.size // columns.size, columns.size
        if op.shape.size != shape.size or (fine := common_refinement(op.shape, halves)) is None:
            return None
        rows = len(axis_runs(fine, halves)[0])
        arrays: list[Array | None] = []
        for value, operand in zip(values, op.refined(fine).operands):
            if value is not None:
                if math.prod(operand[:rows]) > 1:
                    return None
                value = np.broadcast_to(value.reshape(operand[rows:]), fine[rows:]).reshape(columns)
            arrays.append(value)
        return arrays

    def evaluate(self, *inputs: Array) -> Array:
        return np.broadcast_to(self.formula.evaluate(inputs), self.shape)


@dataclass(frozen=True)
class Reduce(Unary):
    """Combines the elements along `axes`, which stay as dimensions of 1, then applies
    `epilogue` to each result."""

    combiner: Combiner
    source: Shape
    axes: tuple[int, ...]
    epilogue: Formula | None = None

    @property
    def shape(self) -> Shape:
        return Shape(1 if axis in self.axes else size for axis, size in enumerate(self.source))

    @property
    def runs(self) -> Shape | None:
        """The source as [outer, reduced, inner], if no kept axis lies between reduced ones."""
        axes = [axis for axis in self.axes if self.source[axis] > 1]
        first, stop = (min(axes), max(axes) + 1) if axes else (0, 0)
        if math.prod(self.shape[first:stop]) > 1:
            return None
        parts = self.source[:first], self.source[first:stop], self.source[stop:]
        return Shape(map(math.prod, parts))

    def result_type(self, inputs: Sequence[DType]) -> DType:
        return _formula_type(self.epilogue, inputs) if self.epilogue else inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        total = _UFUNCS[self.combiner].reduce(x, self.axes, working_type(x.dtype), keepdims=True)
        result = np.asarray(total).astype(x.dtype)
        return self.epilogue.evaluate([result]) if self.epilogue else result


@dataclass(frozen=True)
class Scan(Unary):
    """The running total along the middle axis of [outer, length, inner]."""

    combiner: Combiner
    source: Shape

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        totals: Array = _UFUNCS[self.combiner].accumulate(x, 1, working_type(x.dtype))
        return totals.astype(x.dtype)


class Tile(NamedTuple):
    rows: int
    columns: int


@dataclass(frozen=True)
class MatMul(Op):
    """[batch, rows, groups, depth] times [batch, groups, depth, columns], summed in `dtype`,
    gives [batch, rows, groups, columns].

    Further inputs hold a value per group and column: first the bias, if there is one, then the
    `parameters` operands that `epilogue` takes after the sum. The weights of a float32 product may
    be integers of one byte, which are converted as they are multiplied.

    With a `block`, each run of that many weights along the depth has a scale. The scales take the
    place of the bias, as [batch, groups, blocks, columns, 1 or 2]. If it `has_offsets`, the second
    value multiplies the sum of the block's inputs, which is how zero points come in. The total is
    a float32, even if the left operand holds integers.

    With a `tile`, batch and groups are 1, and the result is a matrix of such tiles.
    """

    batch: int
    rows: int
    groups: int
    depth: int
    columns: int
    dtype: DType
    has_bias: bool = False
    epilogue: Formula | None = None
    parameters: int = 0
    tile: Tile | None = None
    block: int = 0
    has_offsets: bool = False

    @property
    def blocks(self) -> int:
        return self.depth // self.block

    @property
    def scales_per_block(self) -> int:
        return 1 + self.has_offsets

    @property
    def summed(self) -> int:
        """How many inputs go into the sum. The epilogue's operands follow them."""
        return 3 if self.has_bias or self.block else 2

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        scales = []
        if self.block:
            scales = [
                Shape((self.batch, self.groups, self.blocks, self.columns, self.scales_per_block))
            ]
        return (
            Shape((self.batch, self.rows, self.groups, self.depth)),
            Shape((self.batch, self.groups, self.depth, self.columns)),
            *scales,
            *[Shape((self.groups, self.columns))] * (self.has_bias + self.parameters),
        )

    @property
    def shape(self) -> Shape:
        if tile := self.tile:
            return Shape((self.rows // tile.rows, self.columns // tile.columns, *tile))
        return Shape((self.batch, self.rows, self.groups, self.columns))

    @property
    def multiply_adds(self) -> int:
        return self.shape.size * self.depth

    def result_type(self, inputs: Sequence[DType]) -> DType:
        # Narrow integers may be summed in a wider type. Floats keep theirs.
        summed = list(inputs[: self.summed])
        if self.block and summed[0].kind in "iu":
            summed[0] = self.dtype
        if self.dtype == FLOAT32 and summed[1].kind in "iu" and summed[1].itemsize == 1:
            summed[1] = self.dtype
        if any(t != self.dtype and not {t.kind, self.dtype.kind} <= {"i", "u"} for t in summed):
            raise TypeError(f"it cannot sum {', '.join(map(str, summed))} in {self.dtype}")
        if self.epilogue:
            return _formula_type(self.epilogue, [self.dtype, *inputs[len(summed) :]])
        return self.dtype

    def evaluate(self, *inputs: Array) -> Array:
        left, right = (x.astype(working_type(self.dtype), copy=False) for x in inputs[:2])
        if self.block:
            scales = inputs[2].repeat(self.block, axis=2)
            right = right * scales[..., 0] + (scales[..., 1] if self.has_offsets else 0)
        total = (left.transpose(0, 2, 1, 3) @ right).transpose(0, 2, 1, 3)
        result: Array = (total + inputs[2] if self.has_bias else total).astype(self.dtype)
        if self.epilogue:
            result = self.epilogue.evaluate([result, *inputs[self.summed :]])
        if tile := self.tile:
            return result.reshape(self.shape[0], tile.rows, -1, tile.columns).swapaxes(1, 2)
        return result


@dataclass(frozen=True)
class Concat(Op):
    """Joins inputs of [outer, width, inner] along the middle axis."""

    outer: int
    widths: tuple[int, ...]
    inner: int

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        return tuple(Shape((self.outer, width, self.inner)) for width in self.widths)

    @property
    def shape(self) -> Shape:
        return Shape((self.outer, sum(self.widths), self.inner))

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, axis=1)


@dataclass(frozen=True)
class Lookup(Op):
    """Rows of a [batch, entries, width] table at [batch, count] run-time indices.

    An index outside the table takes the nearest row. A check before it reports that.
    """

    table: Shape
    count: int

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        return self.table, Shape((self.table[0], self.count))

    @property
    def shape(self) -> Shape:
        return Shape((self.table[0], self.count, self.table[2]))

    def result_type(self, inputs: Sequence[DType]) -> DType:
        _require_integer(inputs[1])
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        table, indices = inputs
        rows = indices.astype(np.int64).clip(0, self.table[1] - 1)
        return np.take_along_axis(table, rows[:, :, None], axis=1)


@dataclass(frozen=True)
class Scatter(Op):
    """A [batch, entries, width] table after [batch, count, width] updates, applied in order, at
    [batch, count] run-time indices. Inputs: table, indices, updates. No index is negative, and one
    past the table changes nothing."""

    table: Shape
    count: int
    combiner: Combiner | None = None

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        batch, _, width = self.table
        return self.table, Shape((batch, self.count)), Shape((batch, self.count, width))

    @property
    def shape(self) -> Shape:
        return self.table

    def result_type(self, inputs: Sequence[DType]) -> DType:
        _require_integer(inputs[1])
        return super().result_type([inputs[0], inputs[2]])

    def evaluate(self, *inputs: Array) -> Array:
        table, inside = inputs[0].copy(), inputs[1] < self.table[1]
        places, updates = (np.nonzero(inside)[0], inputs[1][inside]), inputs[2][inside]
        if self.combiner:
            _UFUNCS[self.combiner].at(table, places, updates)
        else:
            table[places] = updates
        return table


@dataclass(frozen=True)
class Recurrent(Op):
    """The state loop of a recurrent layer. Each of its `units` holds `len(updates)` states.

    A step multiplies the vector of every unit's first state by a matrix, which gives each unit
    `gates` products. Each formula of `updates` then gives a new state from the unit's products,
    its `drives` inputs for this step, and its old states, numbered in that order. Steps take the
    `phases` matrices in turn, so that a cell with two dependent products is two steps.

    Inputs: drives [steps, batch, units, drives], matrices [phases, units, units, gates] (the
    summed axis first) and first states [batch, units, states]. The result is every step's states.
    If each sample `has_own_matrices`, those have a batch axis after the phases.
    """

    steps: int
    batch: int
    units: int
    gates: int
    drives: int
    updates: tuple[Formula, ...]
    phases: int = 1
    has_own_matrices: bool = False

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        return (
            Shape((self.steps, self.batch, self.units, self.drives)),
            Shape(
                (
                    self.phases,
                    *[self.batch] * self.has_own_matrices,
                    self.units,
                    self.units,
                    self.gates,
                )
            ),
            Shape((self.batch, self.units, len(self.updates))),
        )

    @property
    def shape(self) -> Shape:
        return Shape((self.steps, self.batch, self.units, len(self.updates)))

    @property
    def multiply_adds(self) -> int:
        return self.steps * self.batch * self.units**2 * self.gates

    def evaluate(self, *inputs: Array) -> Array:
        drives, matrices, states = inputs
        history = []
        for step in range(self.steps):
            products = np.einsum("...i,...iug->...ug", states[..., 0], matrices[step % self.phases])
            operands = list(np.moveaxis(np.dstack([products, drives[step], states]), -1, 0))
            states = np.stack([update.evaluate(operands) for update in self.updates], axis=-1)
            history.append(states)
        return np.stack(history)


def formula_of(op: Op) -> Formula | None:
    """A Map's formula, or the epilogue of a product or a reduction."""
    if isinstance(op, MatMul | Reduce):
        return op.epilogue
    return op.formula if isinstance(op, Map) else None
