"""Branches and loops. A branch on data builds both sides, and a loop builds its body once if it
can."""

from collections.abc import Sequence

import numpy as np

from onnx_fpga.errors import InvalidShapeError, LimitError, ModelError, UnsupportedError
from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.loops import Body, rolled
from onnx_fpga.frontend.algebra.tensors import checked_axis
from onnx_fpga.frontend.lowering import Subgraph
from onnx_fpga.frontend.model.structure import needed_in_order, reads
from onnx_fpga.frontend.ops.indexing import gather
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values import checks, limits
from onnx_fpga.frontend.values.builder import NeedsConstant, current, require
from onnx_fpga.frontend.values.containers import NOTHING, Item, Series, unpacked
from onnx_fpga.frontend.values.value import Value, integer, where
from onnx_fpga.ir.types import INT64


@built_in("If")
def if_op(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Item]:
    if condition.constant is not None:
        return then_branch() if integer(condition, "condition") else else_branch()
    try:
        condition = condition.reshape()
        with checks.only_if(condition):
            chosen = then_branch()
        with checks.only_if(~condition):
            otherwise = else_branch()
        return [_either(condition, *pair) for pair in zip(chosen, otherwise, strict=True)]
    except (InvalidShapeError, ModelError, NeedsConstant) as problem:
        role = f"condition (since both branches cannot be built: {problem})"
        return then_branch() if integer(condition, role) else else_branch()


def _either(condition: Value, first: Item, second: Item) -> Item:
    if first is second:
        return first
    forms = [
        (type(item), item is NOTHING, [value.shape for value in unpacked([item])])
        for item in (first, second)
    ]
    require(forms[0] == forms[1], f"they give the shapes {forms[0][-1]} and {forms[1][-1]}")
    chosen = [_select(condition, *pair) for pair in zip(unpacked([first]), unpacked([second]))]
    return Series(tuple(chosen)) if isinstance(first, Series) else chosen[0]


def _select(condition: Value, a: Value, b: Value) -> Value:
    # A constant that both sides agree on may yet set a shape.
    if a.constant is not None and b.constant is not None and np.array_equal(a.constant, b.constant):
        return a
    return where(condition, a, b)


def repeated(count: int, body: Body, firsts: Sequence[Item]) -> list[Item]:
    """The last carried values, and then every round's other results, stacked."""
    builder, states, rounds = current(), list(firsts), list[list[Value]]()
    with builder.repeating(count):
        if whole := rolled(count, body, firsts):
            return [*whole]
        before = builder.onnx_nodes
        for number in range(count):
            if number == 1:  # What the first round took shows whether all would be too many.
                limits.check_nodes(before + count * max(builder.onnx_nodes - before, 1))
            results = body(Value.of(number, INT64), states)
            states = list(results[: len(states)])
            rounds.append(unpacked(results[len(states) :]))
    return [*states, *(tensors.stack(series, 0) for series in zip(*rounds))]


def _deciding_outputs(body: Subgraph) -> list[int]:
    """A loop's condition, and the states that it depends on over any number of rounds."""
    inputs, outputs = [i.name for i in body.graph.input[1:]], [o.name for o in body.graph.output]
    positions = {0}
    while True:
        wanted = {outputs[position] for position in positions}
        used = wanted.union(*map(reads, needed_in_order(body.graph.node, wanted)))
        if (found := {n for n, name in enumerate(inputs) if name in used}) <= positions:
            return sorted(positions)
        positions |= found


def _goes_on(condition: Item) -> bool:
    return bool(integer(unpacked([condition])[0], "condition"))


def _trips(most: int | None, condition: Value, carried: Sequence[Item], body: Subgraph) -> int:
    """The rounds until a loop's condition fails. Only what decides that is lowered, so that a
    loop without end is soon refused."""
    positions, states, count = _deciding_outputs(body), [condition, *carried], 0
    while (most is None or count < most) and _goes_on(states[0]):
        if count == limits.UNDECIDED_ROUNDS:
            raise LimitError(
                f"its condition still holds after {count:,} rounds, which is the limit; "
                "use fewer rounds, or a trip count alone"
            )
        for position, state in zip(
            positions, body.only(positions, Value.of(count, INT64), *states)
        ):
            states[position] = state
        count += 1
    return count


def _may_stop_early(body: Subgraph) -> bool:
    """Whether the condition depends on the round or on the states."""
    condition = body.graph.output[0].name
    used = {condition}.union(*map(reads, needed_in_order(body.graph.node, [condition])))
    return any(info.name in used for n, info in enumerate(body.graph.input) if n != 1)


@built_in("Loop")
def loop(
    trips: Value | None = None, condition: Value | None = None, *carried: Item, body: Subgraph
) -> list[Item]:
    most = None if trips is None else max(integer(trips, "trip count"), 0)
    if condition is None:
        count = most
    elif _may_stop_early(body):
        count = _trips(most, condition, carried, body)
    else:
        # A condition that has held twice is the same ever after.
        start = _trips(2 if most is None else min(most, 2), condition, carried, body)
        count = most if start == 2 else start
    if count is None:
        raise LimitError("it never ends; give it a trip count")
    going: Item = Value.of(True) if condition is None else condition
    results = repeated(count, lambda number, values: body(number, *values), [going, *carried])
    if not count and current().outputs > len(carried):
        raise UnsupportedError("it never runs, so its scan outputs have no shape; remove it")
    return results[1:]


@built_in("Scan")
def scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    if current().opset < 9:
        raise UnsupportedError("its batched form is not supported; export with opset 9 or later")
    states, scanned = list(inputs[:-num_scan_inputs]), inputs[-num_scan_inputs:]
    axes = [checked_axis(a, x.rank) for a, x in zip(scan_input_axes or [0] * len(scanned), scanned)]
    directions = scan_input_directions or [0] * len(scanned)
    steps = scanned[0].shape[axes[0]]
    require(
        steps and all(x.shape[axis] == steps for x, axis in zip(scanned, axes)),
        f"its scanned inputs {[x.shape for x in scanned]} are empty or differ in length",
    )

    def one_step(step: Value, carried: Sequence[Item]) -> list[Value]:
        items = (
            gather(x, steps - 1 - step if backward else step, axis=axis)
            for x, axis, backward in zip(scanned, axes, directions, strict=True)
        )
        return unpacked(body(*carried, *items))

    zeros = [0] * (len(body.graph.output) - len(states))
    layouts = zip(scan_output_axes or zeros, scan_output_directions or zeros, strict=True)
    results = unpacked(repeated(steps, one_step, states))
    return results[: len(states)] + [
        tensors.move_axis(tensors.flip(x, 0) if backward else x, 0, checked_axis(axis, x.rank))
        for x, (axis, backward) in zip(results[len(states) :], layouts, strict=True)
    ]
