"""Makes one layer of the like layers of several blocks."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from onnx_fpga.ir.formula import Formula
from onnx_fpga.ir.graph import Node, Tensor
from onnx_fpga.ir.ops import Map, MatMul, Reduce, formula_of
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import BOOL, INT32, Array, DType
from onnx_fpga.transformations.graph.feedback.round_constants import versioned
from onnx_fpga.transformations.graph.forms.formula_merging import merge_formulas
from onnx_fpga.transformations.graph.forms.repeats import paired_inputs


def _bits(values: Array) -> tuple[DType, bytes]:
    return values.dtype, values.tobytes()


def constant_by_round(values: Sequence[Array]) -> Tensor:
    if all(x is values[0] or _bits(x) == _bits(values[0]) for x in values[1:]):
        return Tensor.constant(values[0])
    return versioned(np.stack([x.reshape(values[0].shape) for x in values]))


def shared_layer(nodes: Sequence[Node], inputs: Sequence[Tensor], output: Tensor) -> list[Node]:
    """`inputs` stand for the nodes' paired inputs."""
    if isinstance(nodes[0].op, MatMul):
        nodes = _in_one_form(nodes)
    formulas = [formula for own in nodes if (formula := formula_of(own.op))]
    node = replace(nodes[0], inputs=tuple(inputs), output=output)
    if isinstance(op := node.op, MatMul) and op.has_bias and nodes[0].inputs[2].value is not None:
        bias = constant_by_round([own.inputs[2].version(0) for own in nodes])
        node = replace(node, inputs=(*inputs[:2], bias, *inputs[2:]))
    if not formulas:
        return [node]
    if not isinstance(op, Reduce):
        return [_Operands(node, nodes).merged()]
    if len(set(map(repr, formulas))) == 1:
        return [node]
    # These epilogues take no operands, so one that changes with the round becomes a Map.
    total = Tensor(inputs[0].dtype, op.shape)
    maps = [Node(Map(x, (op.shape,)), (total,), output, node.origin) for x in formulas]
    bare = replace(node, op=replace(op, epilogue=None), output=total)
    return [bare, _Operands(maps[0], maps).merged()]


def _in_one_form(products: Sequence[Node]) -> list[Node]:
    """Each gets the widest sum, and a bias and an epilogue if any has one."""
    ops = [node.op for node in products if isinstance(node.op, MatMul)]
    dtype, has_bias = np.result_type(*(op.dtype for op in ops)), any(op.has_bias for op in ops)
    has_epilogue, changed = any(op.epilogue for op in ops), []
    for node, op in zip(products, ops):
        inputs, total = list(node.inputs), Formula.operand(0, dtype).cast(op.dtype)
        parameters = [Formula.operand(n, x.dtype) for n, x in enumerate(inputs[op.summed :], 1)]
        epilogue = op.epilogue.substitute([total, *parameters]) if op.epilogue else total
        if has_bias and not op.has_bias:
            inputs.insert(2, Tensor.constant(np.zeros((op.groups, op.columns), op.dtype)))
        op = replace(
            op, dtype=dtype, has_bias=has_bias, epilogue=epilogue if has_epilogue else None
        )
        changed.append(replace(node, op=op, inputs=tuple(inputs)))
    return changed


def _placed_inputs(node: Node) -> list[int]:
    """The positions of the inputs that a shared layer has before its formula adds any."""
    has_bias = isinstance(node.op, MatMul) and node.op.has_bias
    return sorted({*paired_inputs(node), *[2] * has_bias})


class _Operands:
    """Gives a shared Map or MatMul its formula, and the constants which that reads."""

    def __init__(self, shared: Node, nodes: Sequence[Node]) -> None:
        self._shared, self._nodes, op = shared, nodes, nodes[0].op
        self._inputs = list(shared.inputs)
        self._shapes = [op.input_shapes[n] for n in _placed_inputs(nodes[0])]
        # A product's formula takes the sum in place of the inputs that go into it.
        self._skipped = op.summed - 1 if isinstance(op, MatMul) else 0

    def merged(self) -> Node:
        formulas = [formula for node in self._nodes if (formula := formula_of(node.op))]
        kinds = [[*self._kinds(node)][self._skipped :] for node in self._nodes]
        formula = merge_formulas(formulas, kinds, self._operand, self._by_round)
        if isinstance(op := self._shared.op, MatMul):
            op = replace(op, epilogue=formula, parameters=len(self._inputs) - self._skipped - 1)
        else:
            shapes = self._shapes
            if Map(formula, (*shapes,)).shape != op.shape:  # Only a constant gave it an axis.
                self._added(Tensor.constant(np.zeros(op.shape, BOOL)), op.shape)
            op = Map(formula, (*shapes,))
        return replace(self._shared, op=op, inputs=tuple(self._inputs))

    def _kinds(self, node: Node) -> Iterator[Hashable]:
        paired = _placed_inputs(node)
        for position, shape in enumerate(node.op.input_shapes):
            yield paired.index(position) if position in paired else shape

    def _added(self, tensor: Tensor, shape: Shape) -> Formula:
        self._inputs.append(tensor)
        self._shapes.append(shape)
        return Formula.operand(len(self._inputs) - 1 - self._skipped, tensor.dtype)

    def _operand(self, positions: Mapping[int, int]) -> Formula:
        first, position = next(iter(positions.items()))
        node, position = self._nodes[first], position + self._skipped
        if isinstance(node.op, MatMul) and position == self._skipped:
            return Formula.operand(0, node.op.dtype)
        if position in (paired := _placed_inputs(node)):
            dtype = node.inputs[position].dtype
            return Formula.operand(paired.index(position) - self._skipped, dtype)
        own = {n: self._nodes[n].inputs[at + self._skipped] for n, at in positions.items()}
        values = [own.get(n, own[first]).version(0) for n in range(len(self._nodes))]
        return self._added(constant_by_round(values), node.op.input_shapes[position])

    def _by_round(self, entries: Array) -> Formula:
        """A product's operands have an entry for each column, so it only gets the round."""
        if isinstance(op := self._shared.op, MatMul):
            return self._round.looked_up(entries)
        shape = Shape([1] * len(op.shape))
        return self._added(versioned(entries.reshape(-1, *shape)), shape)

    @cached_property
    def _round(self) -> Formula:
        shape, rounds = Shape(self._shared.op.shape[2:]), range(len(self._nodes))
        return self._added(versioned(np.stack([np.full(shape, n, INT32) for n in rounds])), shape)
