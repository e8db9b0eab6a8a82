"""Channels-last streams: chooses the order in which every tensor travels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import dropwhile, groupby
from types import UnionType
from typing import TypeAlias

from onnx_fpga.ir import ops
from onnx_fpga.ir.feedback import Delay, Unstack
from onnx_fpga.ir.graph import Graph, Node, Origin, Port, Tensor
from onnx_fpga.ir.layout import Layout, Part, whole_axes
from onnx_fpga.ir.op import Op
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.view import View

_Order: TypeAlias = tuple[int, ...]


def choose_stream_order(graph: Graph) -> Graph:
    """Rewrites the graph so that every tensor's row-major order is the order of its stream.

    A Transpose only relabels the order. Elementwise ops, reductions, slices and joins take
    whatever order arrives, and constants are permuted to suit, as are the weights of a dense layer
    after a flatten. A window needs its input channels-last. A reorder goes in only where those
    demands clash.

    A port takes the order of its stream, as far as whole axes can describe that. Without a product
    or a window, any reorder is the work that the model asks for, so the ports stay as they are.
    """
    imposes_order = any(
        isinstance(node.op, ops.MatMul) or (isinstance(node.op, View) and node.op.is_window)
        for node in graph.nodes
    )
    best = _Streams(graph, {}, imposes_order)
    for shape in dict.fromkeys(port.stream_shape for port in graph.inputs if imposes_order):
        for order in best.promising_orders(shape):
            rival = _Streams(graph, {**best.input_orders, shape: order}, imposes_order)
            best = min(best, rival, key=lambda streams: streams.held)
    return best.result


def _axis_order(parts: Sequence[Part] | None, shape: Shape) -> _Order:
    """Whole axes, each where its outermost part is. Those of size 1 stay in their places."""
    moving = iter(dict.fromkeys(part.axis for part in parts or whole_axes(shape)))
    return tuple(next(moving, axis) if size > 1 else axis for axis, size in enumerate(shape))


def _layout(shape: Shape, order: _Order | None) -> Layout:
    return Layout.of(whole_axes(shape, order), shape)


def _permuted(port: Port, order: _Order | None) -> Port:
    axes = tuple(port.axes[axis] for axis in order) if order else port.axes
    return replace(port, order=None if list(axes) == sorted(axes) else axes)


class _Streams:
    """Maps each tensor of the old graph to the tensors that carry it, by layout.

    Inputs of one shape tend to meet, so they share an entry of `input_orders`. `held` counts the
    elements that reorders must hold.
    """

    def __init__(
        self, graph: Graph, input_orders: Mapping[Shape, _Order], outputs_follow: bool
    ) -> None:
        self._graph, self.input_orders, self.held = graph, input_orders, 0
        self.nodes: list[Node] = []
        self.origin = Origin("", "")
        self._demands: dict[Layout, int] = {}
        self._carriers: dict[Tensor, dict[Layout, Tensor]] = {}
        inputs = []
        for port in graph.inputs:
            order = input_orders.get(port.stream_shape)
            self._carriers[port.tensor] = {_layout(port.stream_shape, order): port.tensor}
            inputs.append(_permuted(port, order))
        for node in graph.nodes:
            self._lower(node)
        outputs = tuple(self._output(port, outputs_follow) for port in graph.outputs)
        self.result = replace(graph, inputs=tuple(inputs), outputs=outputs).rebuilt(self.nodes)

    def promising_orders(self, shape: Shape) -> list[_Order]:
        """Orders for an input that may save a reorder: those that a tensor of its size was put in,
        and channels-last, since a pad or a slice may come before the first window."""
        wanted = [want.parts(shape) for want, size in self._demands.items() if size == shape.size]
        if self._demands and len(shape) > 2:
            wanted.append(whole_axes(shape, [0, *range(2, len(shape)), 1]))
        orders = dict.fromkeys(_axis_order(parts, shape) for parts in wanted)
        return [order for order in orders if list(order) != sorted(order)]

    def _output(self, port: Port, follows: bool) -> Port:
        if producer := self._graph.producers.get(port.tensor):
            self.origin = producer.origin
        shape, order = port.stream_shape, None
        if port.link:
            order = self.input_orders.get(shape)  # That of the link's other end.
        elif follows and shape.size:
            order = _axis_order(self._parts(port.tensor, shape), shape)
        wanted = _layout(shape, order) if order else Layout.row_major(shape.size)
        return replace(_permuted(port, order), tensor=self._carrier(port.tensor, wanted))

    def _lower(self, node: Node) -> None:
        self.origin, op, inputs = node.origin, node.op, node.inputs
        match op:
            case ops.Transpose():
                parts = self._parts(inputs[0], op.source)
                tensor = self._ordered(inputs[0], parts, op.source)
                moved = (part._replace(axis=op.order.index(part.axis)) for part in parts)
                layout = Layout.of(moved, op.shape)
            case ops.Reshape() | Delay():
                layout, tensor = self._first(inputs[0])
                tensor = self._emit(op, [tensor])
            case ops.Map():
                layout, tensor = self._map(op.collapsed(), inputs, node.output)
            case ops.Reduce():
                layout, tensor = self._reduce(op, inputs[0])
            case ops.MatMul():
                layout, tensor = self._product(op, inputs)
            case ops.Concat():
                layout, tensor = self._concat(op, inputs)
            case View():
                layout, tensor = self._view(op, inputs[0], node.output)
            case ops.Lookup() if op.table[0] == 1:
                layout, tensor = self._lookup(op, *inputs)
            case _:
                layout = Layout.row_major(op.shape.size)
                tensor = self._emit(op, [self.row_major(tensor) for tensor in inputs])
        self._carriers[node.output] = {layout: tensor}

    def row_major(self, tensor: Tensor) -> Tensor:
        return self._carrier(tensor, Layout.row_major(tensor.shape.size))

    def _emit(self, op: Op, inputs: Sequence[Tensor]) -> Tensor:
        node = Node.create(op, inputs, self.origin)
        values = [tensor.value for tensor in inputs if tensor.value is not None]
        if len(values) == len(inputs) and not isinstance(op, Unstack):
            return Tensor.constant(node.evaluate(values))
        self.nodes.append(node)
        return node.output

    def _first(self, tensor: Tensor) -> tuple[Layout, Tensor]:
        known = self._carriers.setdefault(tensor, {Layout.row_major(tensor.shape.size): tensor})
        return next(iter(known.items()))

    def _carrier(self, tensor: Tensor, wanted: Layout) -> Tensor:
        layout, source = self._first(tensor)
        known = self._carriers[tensor]
        if wanted not in known:
            if layout.split(stride for _, stride in wanted.loops) is None:
                layout, source = Layout.row_major(tensor.shape.size), self.row_major(tensor)
            before = layout.split(stride for _, stride in wanted.loops) or []
            after = wanted.split(stride for _, stride in layout.loops) or []
            shape, order = Shape(size for size, _ in before), tuple(map(before.index, after))
            is_constant = source.value is not None
            move = ops.Transpose(shape, order) if is_constant else View.permutation(shape, order)
            known[wanted] = self._emit(move, [source])
            if not is_constant:
                moved = dropwhile(lambda axis: order[axis] == axis, range(len(order)))
                self.held += Shape(shape[axis] for axis in moved).size
                self._demands[wanted] = shape.size
        return known[wanted]

    def _ordered(self, tensor: Tensor, parts: Sequence[Part], shape: Shape) -> Tensor:
        return self._carrier(tensor, Layout.of(parts, shape))

    def _parts(self, tensor: Tensor, shape: Shape) -> list[Part]:
        """The order in which a tensor arrives or, if `shape` cannot describe that, row-major."""
        return self._first(tensor)[0].parts(shape) or whole_axes(shape)

    def _leader(self, options: Sequence[tuple[Tensor, Shape]]) -> tuple[Tensor, Shape] | None:
        """The run-time input whose order the others follow. A plain channels-last one is best."""

        def rank(option: tuple[Tensor, Shape]) -> tuple[bool, int]:
            layout = self._first(option[0])[0]
            return layout.is_row_major, len(layout.loops)

        return min((o for o in options if o[0].value is None), key=rank, default=None)

    def _readers(self, tensor: Tensor, through: type[Op] | UnionType) -> list[Node]:
        """The nodes that read a tensor after any unbranched run of some ops."""
        readers = self._graph.readers[tensor]
        while len(set(readers)) == 1 and isinstance(readers[0], Node):
            if not isinstance(readers[0].op, through):
                break
            readers = self._graph.readers[readers[0].output]
        return [reader for reader in readers if isinstance(reader, Node)]

    def _spreading(self, op: ops.Map, inputs: Sequence[Tensor], result: Tensor) -> list[Part]:
        """The order where every stream is broadcast. If the result is then reduced, the largest
        stream keeps its order and each element is used up at once, so no frame of it is held."""
        streams = [pair for pair in zip(inputs, op.operands) if pair[0].value is None]
        readers = self._readers(result, ops.Map | ops.Reshape) if streams else []
        if not readers or not all(isinstance(reader.op, ops.Reduce) for reader in readers):
            return whole_axes(op.shape)
        tensor, shape = max(streams, key=lambda pair: pair[1].size)
        is_cheap_to_hold = shape.size <= max(reader.output.shape.size for reader in readers)
        if is_cheap_to_hold and self._first(tensor)[0].is_row_major:
            return whole_axes(op.shape)
        return self._parts(tensor, shape) + [p for p in whole_axes(op.shape) if shape[p.axis] == 1]

    def _map(self, op: ops.Map, inputs: Sequence[Tensor], result: Tensor) -> tuple[Layout, Tensor]:
        pairs = list(zip(inputs, op.operands))
        leader = self._leader([pair for pair in pairs if pair[1] == op.shape])
        parts = self._parts(*leader) if leader else self._spreading(op, inputs, result)
        tensors = [self._ordered(t, [p for p in parts if s[p.axis] > 1], s) for t, s in pairs]
        shapes = tuple(Shape(min(p.size, s[p.axis]) for p in parts) for s in op.operands)
        return Layout.of(parts, op.shape), self._emit(ops.Map(op.formula, shapes), tensors)

    def _reduce(self, op: ops.Reduce, source: Tensor) -> tuple[Layout, Tensor]:
        parts = self._parts(source, op.source)
        tensor = self._ordered(source, parts, op.source)
        runs = [
            (is_reduced, Shape(part.size for part in run).size)
            for is_reduced, run in groupby(parts, key=lambda part: part.axis in op.axes)
        ]
        # The engine takes one run of neighbouring axes, so separate runs are reduced in turn.
        shape = Shape(size for _, size in runs)
        steps: list[tuple[int, ...]] = [(n,) for n, run in enumerate(runs) if run[0]] or [()]
        for axes in reversed(steps):
            step = ops.Reduce(op.combiner, shape, axes, op.epilogue if axes == steps[0] else None)
            tensor, shape = self._emit(step, [tensor]), step.shape
        return Layout.of((p for p in parts if p.axis not in op.axes), op.shape), tensor

    def _product(self, op: ops.MatMul, inputs: Sequence[Tensor]) -> tuple[Layout, Tensor]:
        arriving = self._parts(inputs[0], op.input_shapes[0])
        batch, rows, groups, depth = ([p for p in arriving if p.axis == a] for a in range(4))
        column = Part(3, op.columns, 1)

        def moved(parts: list[Part], by: int) -> list[Part]:
            return [part._replace(axis=part.axis - by) for part in parts]

        scales = []
        if op.block:
            inner = [part for part in whole_axes(op.input_shapes[2]) if part.axis >= 2]
            scales = [[*batch, *moved(groups, 1), *inner]]
            # The inputs that share a scale must stay together.
            depth = [Part(3, op.depth, 1)] if op.blocks > 1 else depth
        orders = [
            batch + rows + groups + depth,
            [*batch, *moved(groups + depth, 1), column],
            *scales,
            *[moved([*groups, column], 2)] * (op.has_bias + op.parameters),
        ]
        tensors = list(map(self._ordered, inputs, orders, op.input_shapes))
        return Layout.of([*batch, *rows, *groups, column], op.shape), self._emit(op, tensors)

    def _concat(self, op: ops.Concat, inputs: Sequence[Tensor]) -> tuple[Layout, Tensor]:
        pairs = list(zip(inputs, op.input_shapes))
        leader = self._leader([pair for pair in pairs if pair[1][1] > 1]) or self._leader(pairs)
        parts = self._parts(*leader) if leader else whole_axes(op.shape)
        joined = [n for n, part in enumerate(parts) if part.axis == 1]
        outermost = [n + 1 for n, part in enumerate(parts) if part.axis == 0]
        place = joined[-1] if joined else max(outermost, default=0)
        outer, inner = ([p for p in run if p.axis != 1] for run in (parts[:place], parts[place:]))
        tensors = [self._ordered(t, [*outer, Part(1, s[1], 1), *inner], s) for t, s in pairs]
        outer_size, inner_size = (Shape(p.size for p in run).size for run in (outer, inner))
        layout = Layout.of([*outer, Part(1, op.shape[1], 1), *inner], op.shape)
        return layout, self._emit(ops.Concat(outer_size, op.widths, inner_size), tensors)

    def _feeds_an_engine(self, window: Tensor) -> bool:
        """A window that is written for a product or a pool is in the order that suits it."""
        readers = self._readers(window, ops.Reshape)
        return any(isinstance(reader.op, ops.MatMul | ops.Reduce) for reader in readers)

    def _lookup(self, op: ops.Lookup, table: Tensor, indices: Tensor) -> tuple[Layout, Tensor]:
        parts = self._parts(indices, op.input_shapes[1])
        tensors = [self.row_major(table), self._ordered(indices, parts, op.input_shapes[1])]
        return Layout.of([*parts, Part(2, op.table[2], 1)], op.shape), self._emit(op, tensors)

    def _view(self, view: View, source: Tensor, result: Tensor) -> tuple[Layout, Tensor]:
        drivers = [[axis for axis, _ in index.terms] for index in view.coordinates]
        # An axis that arrives in pieces is gathered where its innermost piece is.
        places = {part.axis: n for n, part in enumerate(self._parts(source, view.source))}
        source_order = sorted(places, key=places.__getitem__)
        result_order = list(range(len(view.result)))
        if view.is_window and self._feeds_an_engine(result):
            source_order.sort(key=lambda axis: drivers[axis][:1])
        else:
            result_order = _following([drivers[axis] for axis in source_order], view.result)
            for axis in range(len(view.result)):
                if axis not in result_order:
                    result_order.insert(result_order.index(axis - 1) + 1 if axis else 0, axis)
        result_order = [axis for axis in result_order if view.result[axis] > 1]
        tensor = self._ordered(source, whole_axes(view.source, source_order), view.source)
        moved = view.reordered(source_order, result_order)
        if moved != View.permutation(moved.source, range(len(moved.source))):
            tensor = self._emit(moved, [tensor])
        return Layout.of(whole_axes(view.result, result_order), view.result), tensor


def _following(drivers: Sequence[Sequence[int]], result: Shape) -> list[int]:
    """The axes of a view's result in the order of the source axes that they run along.

    Where several slide along one, the longest takes its place. The others are taps, and go as far
    in as they can without parting neighbours, so that a few rows are all that must be held.
    """
    runs = [sorted(axes, key=lambda axis: -result[axis]) for axes in drivers]
    stops, taps = [a for run in runs for a in run[:1]], [a for run in runs for a in run[1:]]
    inner = len(stops) - bool(runs and len(runs[-1]) == 1)
    return list(dict.fromkeys([*stops[:inner], *taps, *stops[inner:]]))
