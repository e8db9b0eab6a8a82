"""Branches and loops, which are decided and unrolled at compile time."""

from collections.abc import Sequence

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend import limits, tensors
from onnx_fpga.frontend.builder import current, require
from onnx_fpga.frontend.lowering import Subgraph
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.tensors import checked_axis
from onnx_fpga.frontend.value import Value, integer
from onnx_fpga.ir.types import INT64


@built_in("If")
def if_op(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    return then_branch() if integer(condition, "condition") else else_branch()


def _returns_its_condition(body: Subgraph) -> bool:
    given, returned = body.graph.input[1].name, body.graph.output[0].name
    copies = (n for n in body.graph.node if n.op_type == "Identity" and given in n.input)
    return given == returned or any(returned in node.output for node in copies)


@built_in("Loop")
def loop(
    trips: Value | None = None, condition: Value | None = None, *carried: Value, body: Subgraph
) -> list[Value]:
    most = limits.NODES if trips is None else integer(trips, "trip count")
    if condition is None or _returns_its_condition(body):
        limits.check_nodes(most * len(body.graph.node))
    going = Value.of(True) if condition is None else condition
    states, rounds = list(carried), list[list[Value]]()
    while (trips is None or len(rounds) < most) and (
        condition is None or integer(going, "condition")
    ):
        limits.check_nodes(len(rounds))
        going, *results = body(Value.of(len(rounds), INT64), going, *states)
        states = results[: len(states)]
        rounds.append(results[len(states) :])
    if not rounds and current().outputs > len(states):
        raise UnsupportedError("it never runs, so its scan outputs have no shape; remove it")
    return states + [tensors.stack(series, 0) for series in zip(*rounds)]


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
    limits.check_nodes(steps * max(len(body.graph.node), 1))
    rounds = []
    for step in range(steps):
        items = [
            tensors.pick(x, axis, steps - 1 - step if backward else step)
            for x, axis, backward in zip(scanned, axes, directions, strict=True)
        ]
        results = body(*states, *items)
        states = results[: len(states)]
        rounds.append(results[len(states) :])
    zeros = [0] * len(rounds[0])
    layouts = zip(scan_output_axes or zeros, scan_output_directions or zeros, strict=True)
    return states + [
        tensors.stack(series[::-1] if backward else series, checked_axis(axis, series[0].rank + 1))
        for series, (axis, backward) in zip(zip(*rounds), layouts, strict=True)
    ]
