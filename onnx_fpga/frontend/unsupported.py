"""Lists every op of a model that has no hardware, so that one message can name them all."""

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

_DATA_DEPENDENT_SHAPES = frozenset({"NonMaxSuppression", "NonZero", "Unique"})
_CPU_LAYOUT_DOMAIN = "com.microsoft.nchwc"
_NODES_SHOWN = 3


def _missing(
    nodes: Sequence[onnx.NodeProto], run_time: set[str], scope: Scope, entered: set[int]
) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        key = canonical_domain(node.domain), node.op_type
        folds = run_time.isdisjoint(reads(node)) and node.op_type not in schemas.RANDOM_OPS
        if not folds and node.op_type not in ("Shape", "Size"):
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
    first: MissingOp,
) -> UnsupportedError:
    """Names each op, with the nodes that use it."""
    users: dict[str, list[str]] = defaultdict(list)
    for node in _missing(needed_in_order(graph.node, outputs), set(inputs), scope, set()):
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
