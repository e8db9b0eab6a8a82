"""From an ONNX model to a graph of primitives."""

from collections.abc import Mapping, Sequence

import onnx

from onnx_fpga.errors import Error, InvalidShapeError, UnsupportedError
from onnx_fpga.frontend.builder import Builder
from onnx_fpga.frontend.inputs import Inputs, declared_type, require_stream_type
from onnx_fpga.frontend.integers import declared_as
from onnx_fpga.frontend.loading import ModelSource, load_model
from onnx_fpga.frontend.lowering import MissingOp, Scope, lower_graph, opset_versions
from onnx_fpga.frontend.samples import SAMPLES, first_mixer
from onnx_fpga.frontend.structure import check_expanded_size, local_functions
from onnx_fpga.frontend.unsupported import unsupported_ops
from onnx_fpga.frontend.value import Value
from onnx_fpga.ir.graph import Graph, Port
from onnx_fpga.ir.types import Array


def import_model(
    model: ModelSource,
    shapes: Mapping[str, Sequence[int]] | None = None,
    constants: Mapping[str, Array] | None = None,
    outputs: Sequence[str] | None = None,
) -> Graph:
    """The graph of primitives for a model, with constants folded and dead nodes removed.

    `shapes` binds or overrides the shapes of inputs. `constants` turns inputs into constants.
    `outputs` names tensors of the top-level graph to compute in place of the model's outputs.
    """
    proto = load_model(model)
    scope = Scope(opset_versions(proto), local_functions(proto))
    check_expanded_size(proto.graph.node, scope.functions)
    inputs = Inputs(proto.graph, shapes or {}, constants or {})
    names = [info.name for info in proto.graph.output] if outputs is None else list(outputs)
    graph = _lower(proto.graph, scope, inputs.ports(1), inputs.constants, names)
    try:
        ports = inputs.ports(SAMPLES)
        unbound = [new.name for old, new in zip(graph.inputs, ports) if old.shape != new.shape]
        if not unbound:
            return graph
        batch = _lower(proto.graph, scope, ports, inputs.constants, names)
    except Error:
        # The model works only on one sample, so there is nothing to mix.
        return graph
    if origin := first_mixer(batch, unbound):
        raise InvalidShapeError(_ask_for_shapes(proto.graph, unbound[0], str(origin)))
    return graph


def _ask_for_shapes(graph: onnx.GraphProto, name: str, mixer: str) -> str:
    info = next(info for info in graph.input if info.name == name)
    symbol = info.type.tensor_type.shape.dim[0].dim_param
    return (
        f"input {name!r} has the unbound leading dimension{f' {symbol!r}' if symbol else ''}, and "
        f"{mixer} mixes samples along it, so taking it as 1 could change the answer; "
        f"pass shapes={{{name!r}: [...]}}"
    )


def _lower(
    graph: onnx.GraphProto,
    scope: Scope,
    ports: Sequence[Port],
    constants: Mapping[str, Array],
    outputs: Sequence[str],
) -> Graph:
    builder = Builder(ports)
    types = {info.name: info for info in graph.input}
    values = {p.name: declared_as(Value(p.tensor), declared_type(types[p.name])) for p in ports}
    values |= {name: Value.of(array) for name, array in constants.items()}
    try:
        with builder.active():
            results = lower_graph(graph, scope, values, outputs)
    except MissingOp as first:
        lines = unsupported_ops(graph, [port.name for port in ports], outputs, scope)
        raise UnsupportedError(
            f"no hardware for these ops: {'; '.join(lines or [str(first)])}. Export the model "
            "without them, or define them with onnx_fpga.frontend.register_op"
        ) from None
    # ONNX lets a model list an output twice.
    named = dict(zip(outputs, results))
    for name, value in named.items():
        require_stream_type(value.dtype, f"output {name!r}")
    made = tuple(Port(name, value.tensor, value.shape) for name, value in named.items())
    return Graph(builder.inputs, made, ()).rebuilt(builder.producers.values())
