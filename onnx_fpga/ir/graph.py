"""The dataflow graph: immutable nodes in topological order, joined by tensors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from onnx_fpga.errors import InvalidShapeError, UnsupportedError
from onnx_fpga.ir.op import Op
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.spans import result_span
from onnx_fpga.ir.types import STREAM_TYPES, Array, DType, Span, extremes, span_bits
from onnx_fpga.ir.view import View


@dataclass(frozen=True, eq=False)
class Tensor:
    """A run-time value or, if it has a `value`, a constant. Tensors compare by identity."""

    dtype: DType
    shape: Shape
    value: Array | None = field(default=None, repr=False)
    known_span: Span | None = None

    @staticmethod
    def constant(value: Array) -> Tensor:
        return Tensor(value.dtype, Shape(value.shape), value)

    @cached_property
    def span(self) -> Span:
        """The lowest and the highest value that an element can have."""
        if self.value is not None and self.value.size:
            low, high = self.value.min().item(), self.value.max().item()
            if low <= high:  # NaN is not.
                return low, high
        return self.known_span or extremes(self.dtype)

    @property
    def bits(self) -> int:
        """The width of an element. An integer needs only that of its span."""
        return span_bits(self.span) if self.dtype.kind in "iu" else 8 * self.dtype.itemsize


@dataclass(frozen=True)
class Origin:
    """The ONNX node that a primitive comes from. `layer` is unique among the model's nodes."""

    layer: str
    op_type: str

    def __str__(self) -> str:
        return f"node {self.layer!r} ({self.op_type})"


@dataclass(frozen=True, eq=False)
class Node:
    """One primitive. The op reads some inputs through `windows`, by position. `in_dram` is the
    position of an input that is kept in DRAM: weights, or the source of a transpose."""

    op: Op
    inputs: tuple[Tensor, ...]
    output: Tensor
    origin: Origin
    windows: Mapping[int, View] = field(default_factory=dict)
    in_dram: int | None = None

    @staticmethod
    def create(op: Op, inputs: Sequence[Tensor], origin: Origin) -> Node:
        """A checked node with a new output tensor."""
        dtype = _result_type(op, inputs, origin)
        output = Tensor(dtype, op.shape, known_span=result_span(op, inputs, dtype))
        return Node(op, tuple(inputs), output, origin)

    def evaluate(self, arrays: Sequence[Array]) -> Array:
        arrays = [
            self.windows[n].evaluate(x) if n in self.windows else x for n, x in enumerate(arrays)
        ]
        return self.op.evaluate(*(x.reshape(s) for x, s in zip(arrays, self.op.input_shapes)))

    def verify(self) -> None:
        """Checks shapes and types."""
        inputs = list(self.inputs)
        for position, window in self.windows.items():
            inputs[position] = Node.create(window, [inputs[position]], self.origin).output
        made = _result_type(self.op, inputs, self.origin), self.op.shape.size
        if made != (self.output.dtype, self.output.shape.size):
            raise InvalidShapeError(
                f"{self.origin} gives {made[0]}{self.op.shape}, "
                f"not {self.output.dtype}{self.output.shape}"
            )


def _result_type(op: Op, inputs: Sequence[Tensor], origin: Origin) -> DType:
    shapes = [tensor.shape for tensor in inputs]
    if [shape.size for shape in shapes] != [shape.size for shape in op.input_shapes]:
        raise InvalidShapeError(f"{origin} takes {list(op.input_shapes)}, not {shapes}")
    try:
        dtype = op.result_type([tensor.dtype for tensor in inputs])
    except TypeError as error:
        raise UnsupportedError(f"{origin}: {error}") from None
    for used in (dtype, *(tensor.dtype for tensor in inputs)):
        if used not in STREAM_TYPES:
            raise UnsupportedError(f"{origin}: no hardware for {used}; export it as float32")
    return dtype


@dataclass(frozen=True)
class Port:
    """An input or output of the model, with the name and shape that the user sees. Its `tensor`
    holds the user's array with the axes in `order`, if there is one."""

    name: str
    tensor: Tensor
    shape: Shape
    order: tuple[int, ...] | None = None

    @property
    def axes(self) -> tuple[int, ...]:
        return self.order or tuple(range(len(self.shape)))

    @property
    def stream_shape(self) -> Shape:
        return Shape(self.shape[axis] for axis in self.axes)


@dataclass(frozen=True, eq=False)
class Graph:
    """`single_frame` is the error for a call with several frames, where the model has an unbound
    batch whose samples are not known to be independent. `constants` are the inputs that were fixed
    at compile time. `onnx_nodes` names the model's nodes, also those that left no primitive. With
    `fixed_ports`, no pass changes the order of a port's axes."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    single_frame: str | None = None
    constants: Mapping[str, Array] = field(default_factory=dict)
    onnx_nodes: frozenset[str] = frozenset()
    fixed_ports: bool = False

    @cached_property
    def producers(self) -> Mapping[Tensor, Node]:
        return {node.output: node for node in self.nodes}

    @cached_property
    def readers(self) -> Mapping[Tensor, Sequence[Node | Port]]:
        """Every use of each tensor. A node that reads it twice is listed twice."""
        readers: dict[Tensor, list[Node | Port]] = defaultdict(list)
        for node in self.nodes:
            for tensor in node.inputs:
                readers[tensor].append(node)
        for port in self.outputs:
            readers[port.tensor].append(port)
        return readers

    @property
    def multiply_adds(self) -> int:
        return sum(node.op.multiply_adds for node in self.nodes)

    def rebuilt(
        self, nodes: Iterable[Node], aliases: Mapping[Tensor, Tensor] | None = None
    ) -> Graph:
        """This graph with other nodes, less those that no output needs. Whatever read a key of
        `aliases` reads its value instead."""
        aliases = aliases or {}
        outputs = tuple(replace(p, tensor=aliases.get(p.tensor, p.tensor)) for p in self.outputs)
        needed, kept = {port.tensor for port in outputs}, []
        for node in reversed(list(nodes)):
            if node.output in needed:
                kept.append(replace(node, inputs=tuple(aliases.get(t, t) for t in node.inputs)))
                needed.update(kept[-1].inputs)
        return replace(self, outputs=outputs, nodes=tuple(reversed(kept)))

    def verify(self) -> None:
        """Checks every node, and that each tensor is made before it is read."""
        made = {port.tensor for port in self.inputs}
        for node in self.nodes:
            node.verify()
            assert all(t in made or t.value is not None for t in node.inputs), node.origin
            made.add(node.output)

    def evaluate(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """One frame in numpy. It defines what passes must keep; no runner uses it."""
        values: dict[Tensor, Array] = {
            port.tensor: np.reshape(feeds[port.name], port.shape).transpose(port.axes)
            for port in self.inputs
        }

        def lookup(tensor: Tensor) -> Array:
            return values[tensor] if tensor.value is None else tensor.value

        for node in self.nodes:
            values[node.output] = node.evaluate([lookup(tensor) for tensor in node.inputs])
        return {
            port.name: lookup(port.tensor)
            .reshape(port.stream_shape)
            .transpose(np.argsort(port.axes))
            for port in self.outputs
        }
