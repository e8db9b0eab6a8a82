"""Lowers a loop's body once, for all of its rounds.

The body is lowered on stand-ins for the round's number and the carried values. Each of its
primitives is then of one of three kinds:

- it uses no stand-in, so it runs once, before the loop;
- it follows from the round's number and constants, so it is worked out now, for every round;
- it depends on data that changes, and stays in the loop.

If no data is carried, the rounds are independent, and are one more axis of each primitive.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnx_fpga.errors import Error, UnsupportedError
from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.stacking import for_each
from onnx_fpga.frontend.values import limits
from onnx_fpga.frontend.values.builder import current
from onnx_fpga.frontend.values.containers import Item
from onnx_fpga.frontend.values.value import Value, emit
from onnx_fpga.ir.feedback import Carry, Stack, Unstack
from onnx_fpga.ir.graph import Node, Port, Tensor
from onnx_fpga.ir.ops import Lookup
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import INT64, Array

# Takes the round's number and the carried values. Gives their next values, and then any others.
Body: TypeAlias = Callable[[Value, Sequence[Item]], Sequence[Item]]
# A shorter loop is unrolled, which takes hardly more kernels.
_FEWEST_ROUNDS = 3


def rolled(rounds: int, body: Body, firsts: Sequence[Item]) -> list[Value] | None:
    """The last carried values, and then every round's other results, stacked. None if the rounds
    differ in more than their data, as when the round's number sets a shape."""
    if not current().rolls_loops or rounds < _FEWEST_ROUNDS:
        return None
    try:
        with current().trying_loop(rounds):
            return _Loop(rounds, body, _tensors(firsts)).results()
    except Error:
        return None


def _tensors(items: Sequence[Item]) -> list[Tensor]:
    values = [x for x in items if isinstance(x, Value) and x.shape.size and x.sub_byte is None]
    if len(values) < len(items):
        raise UnsupportedError("only plain tensors go round a loop")
    return [value.tensor for value in values]


class _Loop:
    def __init__(self, rounds: int, body: Body, firsts: Sequence[Tensor]) -> None:
        self._rounds, self._builder = rounds, current()
        self._number = Tensor(INT64, Shape(), known_span=(0, rounds - 1))
        self._firsts = {Tensor(first.dtype, first.shape): first for first in firsts}
        before = len(self._builder.producers)
        results = _tensors(body(Value(self._number), [*map(Value, self._firsts)]))
        self._nodes = self._builder.take_since(before)
        self._ends, self._others = dict(zip(self._firsts, results)), results[len(firsts) :]
        if any((x.dtype, x.shape) != (end.dtype, end.shape) for x, end in self._ends.items()):
            raise UnsupportedError("a carried value changes its shape")
        self._tables = self._worked_out()
        self._aliases: dict[Tensor, Tensor] = {}
        self._inside: set[Tensor] = set()
        self._entered: dict[Tensor, Tensor] = {}
        self._stacks: dict[Tensor, Value] = {}

    def _known_tensors(self) -> set[Tensor]:
        """Those that depend on no data, in any round."""
        carried = {x for x, first in self._firsts.items() if first.value is not None}
        while True:
            known = {self._number, *carried}
            for node in self._nodes:
                if all(x in known or x.value is not None for x in node.inputs):
                    known.add(node.output)
            ends = self._ends.items()
            if not (lost := carried & {x for x, e in ends if e not in known and e.value is None}):
                return known
            carried -= lost

    def _worked_out(self) -> dict[Tensor, Array]:
        """Known tensors' values in every round. Those that must be found round by round stay in
        the hardware if there are too many."""
        known = self._known_tensors()
        limits.check_constant([self._rounds, sum(x.shape.size for x in known)])
        tables: dict[Tensor, Array] = {self._number: np.arange(self._rounds)}
        for node in self._nodes:
            is_ready = all(x in tables or x.value is not None for x in node.inputs)
            inputs = (Value.of(tables[x]) if x in tables else Value(x) for x in node.inputs)
            if is_ready and (table := for_each(self._rounds, node, [*inputs])) is not None:
                tables[node.output] = table.require_constant("rounds")
        rest = known - tables.keys()
        if not rest or self._rounds * len(rest) > limits.NODES:
            return tables
        tables |= {x: np.empty((self._rounds, *x.shape), x.dtype) for x in rest}

        def value(tensor: Tensor, number: int) -> Array:
            return tables[tensor][number, ...] if tensor.value is None else tensor.value

        nodes = [node for node in self._nodes if node.output in rest]
        for number in range(self._rounds):
            for carried in rest & self._firsts.keys():
                source = self._ends[carried] if number else self._firsts[carried]
                tables[carried][number] = value(source, number - 1)
            for node in nodes:
                with np.errstate(all="ignore"):
                    result = node.evaluate([value(x, number) for x in node.inputs])
                tables[node.output][number] = result
        return tables

    def results(self) -> list[Value]:
        links = {}
        for carried, first in self._firsts.items():
            if self._ends[carried] is carried and carried not in self._tables:
                self._aliases[carried] = first
            elif carried not in self._tables:
                links[carried] = Tensor(carried.dtype, Shape([self._rounds * carried.shape.size]))
                carry = Carry(self._rounds, carried.shape)
                self._enter(carried, emit(carry, Value(first), Value(links[carried])))
        for node in self._nodes:
            if node.output not in self._tables:
                self._place(node, is_independent=not links)
        for carried, link in links.items():
            name = f"{self._builder.origin.layer}/link {len(self._builder.links)}"
            ends = link, self._stacked(self._ends[carried]).tensor
            self._builder.links.append([Port(name, end, link.shape, link=name) for end in ends])
        return [*map(self._last, self._ends.values()), *map(self._stacked, self._others)]

    def _place(self, node: Node, is_independent: bool) -> None:
        inputs = [self._aliases.get(tensor, tensor) for tensor in node.inputs]
        if isinstance(node.op, Lookup) and inputs[0] in self._tables:
            raise UnsupportedError("a table changes with the round")
        if (items := self._items(node, inputs)) is not None:
            self._enter_whole(node.output, items)
            return
        varying = {tensor for tensor in inputs if tensor in self._inside or tensor in self._tables}
        if varying and is_independent:
            stacks = [self._stacked(x) if x in varying else Value(x) for x in inputs]
            if (items := for_each(self._rounds, node, stacks)) is not None:
                self._enter_whole(node.output, items)
                return
        if varying:
            inputs = list(map(self._in_each_round, inputs))
            self._inside.add(node.output)
        self._builder.producers[node.output] = replace(node, inputs=tuple(inputs))

    def _items(self, node: Node, inputs: Sequence[Tensor]) -> Value | None:
        """Every round's result of a Lookup that picks rows from outside the loop by the round."""
        if not isinstance(node.op, Lookup) or inputs[0] in self._inside:
            return None
        if inputs[1] not in self._tables:
            return None
        batch, entries, width = node.op.table
        rows = self._tables[inputs[1]].reshape(self._rounds, batch, -1).clip(0, entries - 1)
        if (rows != rows[:, :1]).any():
            return None
        table = Value(inputs[0]).reshape(*node.op.table)
        taken = tensors.take(table, 1, rows[:, 0].ravel()).reshape(batch, self._rounds, -1, width)
        return taken.transpose(1, 0, 2, 3)

    def _enter(self, stand_in: Tensor, items: Value) -> None:
        self._aliases[stand_in] = item = self._unstacked(items, stand_in.shape)
        self._inside.add(item)

    def _enter_whole(self, stand_in: Tensor, items: Value) -> None:
        """What needs all rounds' items can then have them without the loop."""
        self._enter(stand_in, items)
        self._stacks[self._aliases[stand_in]] = items.reshape(self._rounds, *stand_in.shape)

    def _unstacked(self, items: Value, shape: Shape) -> Tensor:
        node = Node.create(Unstack(self._rounds, shape), [items.tensor], self._builder.origin)
        self._builder.producers[node.output] = node
        return node.output

    def _in_each_round(self, tensor: Tensor) -> Tensor:
        """What comes from outside is sent again for each round."""
        if tensor in self._inside or tensor.value is not None:
            return tensor
        if tensor not in self._entered:
            self._entered[tensor] = self._unstacked(self._stacked(tensor), tensor.shape)
        return self._entered[tensor]

    def _stacked(self, tensor: Tensor) -> Value:
        tensor = self._aliases.get(tensor, tensor)
        if tensor in self._tables:
            return Value.of(self._tables[tensor])
        if tensor not in self._inside:
            return tensors.insert_axis(Value(tensor), 0, self._rounds)
        if tensor not in self._stacks:
            self._stacks[tensor] = emit(Stack(self._rounds, tensor.shape), Value(tensor))
        return self._stacks[tensor]

    def _last(self, tensor: Tensor) -> Value:
        tensor = self._aliases.get(tensor, tensor)
        if tensor in self._inside or tensor in self._tables:
            return tensors.pick(self._stacked(tensor), 0, self._rounds - 1)
        return Value(tensor)
