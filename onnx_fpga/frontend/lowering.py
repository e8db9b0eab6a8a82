"""Walks ONNX graphs and functions, and turns each node into primitives."""

import functools
import inspect
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import onnx
from onnx import helper, numpy_helper

from onnx_fpga.errors import Error, ModelError, UnsupportedError
from onnx_fpga.frontend import schemas
from onnx_fpga.frontend.algebra.grids import with_codes
from onnx_fpga.frontend.model.loading import read_sparse_tensor, read_tensor
from onnx_fpga.frontend.model.structure import (
    Functions,
    called_function,
    label,
    needed_in_order,
    subgraphs,
)
from onnx_fpga.frontend.registry import BUILT_IN_OPS, USER_OPS, canonical_domain
from onnx_fpga.frontend.values.builder import current
from onnx_fpga.frontend.values.containers import CONTAINER_OPS, Item, Series
from onnx_fpga.frontend.values.value import Value
from onnx_fpga.ir.graph import Origin

_signature = functools.cache(inspect.signature)

# Sees each node that is not expanded into others, with its inputs and results. Gives the results.
Watcher: TypeAlias = Callable[[onnx.NodeProto, Sequence[Item | None], list[Item]], list[Item]]


class MissingOp(UnsupportedError):
    """An op with run-time inputs has no lowering."""


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph or function can see."""

    opsets: Mapping[str, int]
    functions: Functions = field(default_factory=dict)
    values: ChainMap[str, Item] = field(default_factory=ChainMap)
    # The attributes of the call, inside a function.
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    # Whether these nodes spell out a standard op. They are then not layers of their own.
    is_standard_body: bool = False
    watcher: Watcher = field(default=lambda node, inputs, results: results)

    def value(self, name: str) -> Item:
        if name not in self.values:
            raise ModelError(f"nothing in the model makes the tensor {name!r}; check the name")
        return self.values[name]


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Calling it lowers its nodes once more."""

    graph: onnx.GraphProto
    scope: Scope

    def __call__(self, *inputs: Item) -> list[Item]:
        return self.only(range(len(self.graph.output)), *inputs)

    def only(self, outputs: Iterable[int], *inputs: Item) -> list[Item]:
        """Lowers no more than some of the outputs need."""
        bound = dict(zip((info.name for info in self.graph.input), inputs, strict=True))
        names = [self.graph.output[position].name for position in outputs]
        return lower_graph(self.graph, self.scope, bound, names)


def opset_versions(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {canonical_domain(opset.domain): opset.version for opset in proto.opset_import}


def lower_graph(
    graph: onnx.GraphProto, outer: Scope, inputs: Mapping[str, Item], outputs: Sequence[str]
) -> list[Item]:
    values = {tensor.name: Value.of(read_tensor(tensor)) for tensor in graph.initializer}
    values |= {s.values.name: Value.of(read_sparse_tensor(s)) for s in graph.sparse_initializer}
    scope = replace(outer, values=outer.values.new_child({**values, **inputs}))
    return _lower_nodes(graph.node, scope, outputs)


def _lower_nodes(
    nodes: Sequence[onnx.NodeProto], scope: Scope, outputs: Sequence[str]
) -> list[Item]:
    builder = current()
    for node in needed_in_order(nodes, outputs):
        origin = builder.origin
        if not scope.is_standard_body:
            path = f"{origin.layer}/{label(node)}" if origin.layer else label(node)
            origin = Origin(builder.unique_name(path), node.op_type)
        with _blaming(origin, node):
            inputs = [scope.value(name) if name else None for name in node.input]
            results = _lower_node(_with_call_attributes(node, scope), inputs, scope, origin)
            if any(node.output[len(results) :]):
                raise UnsupportedError(f"only its first {len(results)} outputs are supported")
        scope.values.update((name, value) for name, value in zip(node.output, results) if name)
    return [scope.value(name) for name in outputs]


@contextmanager
def _blaming(origin: Origin, node: onnx.NodeProto) -> Iterator[None]:
    """Puts the innermost node at the head of an error's message."""
    try:
        yield
    except Error as error:
        if isinstance(error, UnsupportedError):
            error.outputs = tuple(node.output)
        if not str(error).startswith("node "):
            error.args = (f"{origin}: {error}",)
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # What ONNX's own checks let through, such as a list of the wrong length, ends up here.
        raise ModelError(f"{origin}: its inputs or attributes do not suit it: {error}") from error


def _with_call_attributes(node: onnx.NodeProto, scope: Scope) -> onnx.NodeProto:
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    bound = deepcopy(node)
    del bound.attribute[:]
    for attribute in node.attribute:
        reference = attribute.ref_attr_name
        if (source := scope.attributes.get(reference) if reference else attribute) is not None:
            bound.attribute.append(source)
            bound.attribute[-1].name = attribute.name
    return bound


def _lower_node(
    node: onnx.NodeProto,
    inputs: Sequence[Item | None],
    scope: Scope,
    origin: Origin,
    replaceable: bool = True,
) -> list[Item]:
    key = canonical_domain(node.domain), node.op_type
    opset = scope.opsets.get(key[0], 0)
    with current().lowering(origin, opset, len(node.output)):
        if replaceable and key in USER_OPS:
            return scope.watcher(node, inputs, _call(USER_OPS[key], node, inputs, scope))
        if (function := called_function(node, scope.functions)) is not None:
            return _expand(function, node, inputs, scope)
        schema = schemas.find_schema(node, scope.opsets)
        tensors = [item for item in inputs if not isinstance(item, Series)]
        if len(tensors) < len(inputs):
            if node.op_type not in CONTAINER_OPS:
                raise UnsupportedError("it takes tensors, not a sequence or an empty optional")
        # Subgraphs are checked as they are lowered. The check refuses every deprecated op.
        elif schema and not (scope.is_standard_body or schema.deprecated or any(subgraphs(node))):
            schemas.check_node(schema, node, tensors)
        if key in BUILT_IN_OPS:
            count = len(current().producers)
            results = _call(BUILT_IN_OPS[key], node, inputs, scope)
            if len(results) == 1 and isinstance(results[0], Value) and not any(subgraphs(node)):
                results = [
                    with_codes(
                        results[0],
                        [x for x in tensors if x is not None],
                        current().made_since(count),
                    )
                ]
            return scope.watcher(node, inputs, results)
        if schema and schemas.has_body(schema):
            body = schemas.function_body(schema, opset, node, tensors)
            return _expand(body, node, inputs, replace(scope, is_standard_body=True))
        is_constant = all(value is None or value.constant is not None for value in tensors)
        if schema and is_constant and node.op_type not in schemas.RANDOM_OPS:
            folded = schemas.fold_with_reference(schema, opset, node, tensors)
            return scope.watcher(node, inputs, [*folded])
        raise MissingOp(node.op_type)


def _decode(attribute: Any, scope: Scope) -> Any:
    match attribute:
        case [int() | float(), *_]:  # A forest has millions of these.
            return attribute
        case list():
            return [_decode(item, scope) for item in attribute]
        case bytes():
            return attribute.decode()
        case onnx.TensorProto():
            return Value.of(read_tensor(attribute))
        case onnx.SparseTensorProto():
            return Value.of(read_sparse_tensor(attribute))
        case onnx.GraphProto():
            return Subgraph(attribute, scope)
    return attribute


def _call(
    function: Callable[..., Any], node: onnx.NodeProto, inputs: Sequence[Item | None], scope: Scope
) -> list[Item]:
    attributes = {a.name: _decode(helper.get_attribute_value(a), scope) for a in node.attribute}
    inputs = list(inputs)
    while inputs and inputs[-1] is None:
        inputs.pop()
    try:
        _signature(function).bind(*inputs, **attributes)
    except TypeError as error:
        raise UnsupportedError(f"its inputs or attributes are not supported: {error}") from None
    returned = function(*inputs, **attributes)
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    if not all(isinstance(result, Item) for result in results):
        raise UnsupportedError(f"{function.__name__} must return a Value, or a list of them")
    return results


def _expand(
    function: onnx.FunctionProto, node: onnx.NodeProto, inputs: Sequence[Item | None], outer: Scope
) -> list[Item]:
    bound = {name: value for name, value in zip(function.input, inputs) if value is not None}
    scope = replace(
        outer,
        opsets={**outer.opsets, **opset_versions(function)},
        values=ChainMap(bound),
        attributes={a.name: a for a in (*function.attribute_proto, *node.attribute)},
    )
    omitted = set(function.input) - bound.keys()
    nodes = [_without_inputs(inner, omitted) for inner in function.node]
    wanted = [inner for inner, name in zip(function.output, node.output) if name]
    results = iter(_lower_nodes(nodes, scope, wanted))
    # Nothing can read the stand-in for an output that the node leaves unnamed.
    return [next(results) if name else Value.of(0) for name in node.output[: len(function.output)]]


def _without_inputs(node: onnx.NodeProto, omitted: set[str]) -> onnx.NodeProto:
    if omitted.isdisjoint(node.input):
        return node
    copy = deepcopy(node)
    copy.input[:] = ["" if name in omitted else name for name in node.input]
    return copy


def call_op(op_type: str, *inputs: Value | None, outputs: int = 1, **attributes: Any) -> Any:
    """Applies a standard ONNX op, as the newest opset defines it, inside an op's function.

    Gives a `Value`, or a list of them if `outputs` is more than 1. It uses the built-in lowering,
    so a replacement can hand the cases that it does not want to the op that it replaces.
    """
    for name, attribute in attributes.items():
        if isinstance(attribute, Value):
            attributes[name] = numpy_helper.from_array(attribute.require_constant(name))
    names = ["" if value is None else f"input{n}" for n, value in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"output{n}" for n in range(outputs)], **attributes)
    scope = Scope({"": onnx.defs.onnx_opset_version()})
    results = _lower_node(node, inputs, scope, current().origin, replaceable=False)
    return results[0] if outputs == 1 else results[:outputs]
