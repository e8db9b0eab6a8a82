"""State that grows by some rows in each frame. It is held at the size of its input."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.values import checks
from onnx_fpga.frontend.values.builder import Builder
from onnx_fpga.frontend.values.value import Value, apply
from onnx_fpga.ir.feedback import Delay
from onnx_fpga.ir.graph import Graph, Node, Origin, Port, Tensor
from onnx_fpga.ir.ops import Concat, Reshape, Transpose
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import INT32
from onnx_fpga.ir.view import View


def growing_caches(graph: Graph, state: Mapping[str, str]) -> dict[str, tuple[int, int]]:
    """For each state that grows, its axis and the rows that a frame adds."""
    inputs, outputs = ({p.name: p for p in side} for side in (graph.inputs, graph.outputs))
    return {
        name: (axis, outputs[source].shape[axis] - inputs[name].shape[axis])
        for name, source in state.items()
        if (axis := _growing_axis(graph, inputs[name], outputs[source])) is not None
    }


def _growing_axis(graph: Graph, old: Port, new: Port) -> int | None:
    """The axis along which `new` is `old` with rows appended, if it is. The elements of `old` are
    numbered, and followed through the nodes that only move elements."""
    axes = [axis for axis, (a, b) in enumerate(zip(old.shape, new.shape)) if a != b]
    if len(old.shape) != len(new.shape) or len(axes) != 1:
        return None
    numbers = {old.tensor: np.arange(1.0, old.shape.size + 1).reshape(old.shape)}
    for node in graph.nodes:
        moves = isinstance(node.op, Concat | Reshape | Transpose | View)
        if moves and any(x in numbers for x in node.inputs):
            arrays = [numbers.get(x, np.zeros(x.shape)) for x in node.inputs]
            numbers[node.output] = node.evaluate(arrays)
    start = numbers.get(new.tensor, np.zeros(new.shape))[tuple(map(slice, old.shape))]
    return axes[0] if np.array_equal(start, numbers[old.tensor]) else None


def newest_rows(graph: Graph, new: Port, axis: int, old: Port) -> tuple[Graph, Port]:
    """Cuts `new` to the size of `old`."""
    builder, rows = Builder(()), range(new.shape[axis])[-old.shape[axis] :]
    builder.origin = Origin(old.name, "State")
    with builder.active():
        kept = tensors.select(Value(new.tensor), {axis: rows})
    nodes = (*graph.nodes, *builder.producers.values())
    return replace(graph, nodes=nodes), Port(new.name, kept.tensor, kept.shape)


def with_frame_limit(graph: Graph, most: int, state: str, capacity: int) -> Graph:
    """Counts the frames. After `most`, the smallest output raises a fault about `state`."""
    builder, link, shape = Builder(()), f"frames of {state}", Shape()
    builder.origin = Origin(state, "State")
    builder.faults = {fault: code for code, fault in enumerate(graph.faults, 1)}
    back = Tensor(INT32, shape, known_span=(0, most))
    delay = Node.create(Delay(shape), [back], builder.origin)
    visible = (port for port in graph.outputs if not port.link)
    guarded = min(visible, key=lambda port: port.shape.size or np.inf)
    problem = (
        f"the state {state!r} has outgrown its capacity of {capacity} rows, which lasts for {most} "
        "frames; reset the design sooner, or give it more rows in shapes"
    )
    with builder.active():
        past = Value(delay.output)
        counted = apply("min", past + 1, most)
        result = checks.checked(Value(guarded.tensor), past >= most, problem)
    outputs = (replace(p, tensor=result.tensor) if p is guarded else p for p in graph.outputs)
    return replace(
        graph,
        inputs=(*graph.inputs, Port(link, back, shape, link=link)),
        outputs=(*outputs, Port(link, counted.tensor, shape, link=link)),
        nodes=(*graph.nodes, delay, *builder.producers.values()),
        faults=tuple(builder.faults),
    )
