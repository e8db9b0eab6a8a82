"""The primitives of feedback: state between frames, and loops.

A graph stays acyclic. A value goes backwards through a *link*: an output port and an input port
that become one channel. Only a `Delay` or a `Carry` reads a link, and supplies its first value.

A loop's body lies between `Unstack` and `Stack`. Its nodes have the shapes of one round, and run
once for each round on the same hardware.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx_fpga.ir.op import Op, Unary
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import Array, DType


@dataclass(frozen=True)
class Delay(Unary):
    """What its input was some `frames` ago. It gives zeros until then."""

    source: Shape
    frames: int = 1

    def evaluate(self, *inputs: Array) -> Array:
        """The first frame's result."""
        return np.zeros_like(inputs[0])


@dataclass(frozen=True)
class _OverRounds(Op):
    """`item` is the shape in one of the `rounds`."""

    rounds: int
    item: Shape

    @property
    def stacked(self) -> Shape:
        return Shape((self.rounds, *self.item))

    def evaluate(self, *inputs: Array) -> Array:
        raise TypeError("one side of it has an array for each round")


class Carry(_OverRounds):
    """What each round starts from: the first input, and then what the round before it ended with.
    The second input holds every round's end."""

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        return self.item, self.stacked

    @property
    def shape(self) -> Shape:
        return self.stacked

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate([inputs[0][None], inputs[1][:-1]])


class Unstack(_OverRounds):
    """Gives each round its item. That needs no hardware, since a stream has them in order."""

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        return (self.stacked,)

    @property
    def shape(self) -> Shape:
        return self.item


class Stack(_OverRounds):
    """Every round's result. Like `Unstack`, it needs no hardware."""

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        return (self.item,)

    @property
    def shape(self) -> Shape:
        return self.stacked


@dataclass(frozen=True)
class Cache(Op):
    """A [batch, entries, width] table that starts at zero and lasts from frame to frame. A frame
    replaces `count` rows of each batch, in order, and gives the whole table.

    Its inputs are [batch, count] indices, which act as in Lookup, and their rows. If the batches
    `share` them, they are [count] indices and [count, batch, width] rows. With a `spare` row, an
    index past the table changes nothing. If it `rotates`, the result starts at the row after the
    new one, and so ends with that.
    """

    table: Shape
    count: int = 1
    share: bool = False
    spare: bool = False
    rotates: bool = False

    @property
    def new_rows(self) -> Shape:
        return Shape((self.count, self.table[0]) if self.share else (self.table[0], self.count))

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        indices = Shape([self.count]) if self.share else self.new_rows
        return indices, Shape((*self.new_rows, self.table[2]))

    @property
    def shape(self) -> Shape:
        return self.table

    def result_type(self, inputs: Sequence[DType]) -> DType:
        return inputs[1]

    def evaluate(self, *inputs: Array) -> Array:
        """The first frame's result."""
        (batch, entries, width), (indices, rows) = self.table, inputs
        table = np.zeros((batch, entries + self.spare, width), rows.dtype)
        places = entries - 1 if self.rotates else indices.clip(0, table.shape[1] - 1)
        table[np.arange(batch)[:, None], places] = rows.swapaxes(0, 1) if self.share else rows
        return table[:, :entries]
