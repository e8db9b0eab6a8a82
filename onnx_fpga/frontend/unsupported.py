"""Completes a refusal: it lists every op that has no hardware, and the tensors before them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import onnx

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend import schemas
from onnx_fpga.frontend.lowering import MissingOp, Scope
from onnx_fpga.frontend.model.structure import (
    called_function,
    label,
    needed_in_order,
    reads,
    subgraphs,
)
from onnx_fpga.frontend.registry import BUILT_IN_OPS, USER_OPS, canonical_domain

_DATA_DEPENDENT_SHAPES = frozenset({"NonZero", "Unique"})
_CPU_LAYOUT_DOMAIN = "com.microsoft.nchwc"
_SHAPE_OPS = "Shape", "Size"
_NODES_SHOWN, _TENSORS_SHOWN = 3, 8


def _missing(
    nodes: Sequence[onnx.NodeProto], run_time: set[str], scope: Scope, entered: set[int]
) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        key = canonical_domain(node.domain), node.op_type
        folds = run_time.isdisjoint(reads(node)) and node.op_type not in schemas.RANDOM_OPS
        if not folds and node.op_type not in _SHAPE_OPS:
            run_time.update(node.output)
        for graph in subgraphs(node):
            yield from _missing(
                graph.node, run_time | {i.name for i in graph.input}, scope, entered
            )
        if key in USER_OPS or key in BUILT_IN_OPS:
            continue
        schema = schemas.find_schema(node, scope.opsets)
        if (function := called_function(node, scope.functions)) is None:
            if not schema or not (folds or schemas.has_body(schema)):
                yield node
        elif id(function) not in entered:
            entered.add(id(function))
            yield from _missing(function.node, set(function.input), scope, entered)


def refusal(
    graph: onnx.GraphProto,
    inputs: Sequence[str],
    outputs: Sequence[str],
    scope: Scope,
    first: UnsupportedError,
) -> UnsupportedError:
    nodes, refused = needed_in_order(graph.node, outputs), set(first.outputs)
    if isinstance(first, MissingOp):
        missing = [*_missing(nodes, set(inputs), scope, set())]
        refused.update(name for node in missing for name in node.output)
        first = _naming_all(missing, first)
    if last := _last_before(refused, nodes, set(inputs), outputs):
        first.args = (f"{first}. To compile only what comes before, pass outputs={last}",)
    return first


def _last_before(
    refused: set[str], nodes: Sequence[onnx.NodeProto], inputs: set[str], outputs: Sequence[str]
) -> list[str]:
    """The last tensors that can be computed without the refused ones, unless they are many."""
    computed, ends = set[str](), dict[str, None]()
    for node in nodes:
        read = reads(node)
        if not refused.isdisjoint([*read, *node.output]):
            refused.update(node.output)
            ends |= dict.fromkeys(sorted(read & computed))
        elif (
            not (inputs.isdisjoint(read) and computed.isdisjoint(read))
            and node.op_type not in _SHAPE_OPS
        ):
            computed.update(node.output)
    names = [*ends | dict.fromkeys(name for name in outputs if name in computed)]
    return names if len(names) <= _TENSORS_SHOWN else []


def _naming_all(missing: Sequence[onnx.NodeProto], first: MissingOp) -> UnsupportedError:
    """Names each op, with the nodes that use it."""
    users: dict[str, list[str]] = defaultdict(list)
    for node in missing:
        name = ".".join(filter(None, [canonical_domain(node.domain), node.op_type]))
        users[name].append(repr(label(node)))
    lines = []
    for name, nodes in users.items():
        more = f" and {len(nodes) - _NODES_SHOWN} more" * (len(nodes) > _NODES_SHOWN)
        cause = ", whose output shape depends on the data" * (name in _DATA_DEPENDENT_SHAPES)
        lines.append(f"{name} (node {', '.join(nodes[:_NODES_SHOWN])}{more}){cause}")
    advice = "Export the model without them, or define them with onnx_fpga.register_op"
    if any(name.startswith(_CPU_LAYOUT_DOMAIN) for name in users):
        advice = (
            "onnxruntime laid their weights out for one kind of CPU; save the model with "
            "ORT_ENABLE_EXTENDED or a lower level of optimisation"
        )
    return UnsupportedError(
        f"no hardware for these ops: {'; '.join(lines or [str(first)])}. {advice}"
    )
