"""What the onnx package knows of a standard op: its checks, its body and its reference."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper, shape_inference
from packaging.version import Version

from onnx_fpga.errors import InvalidShapeError, ModelError, UnsupportedError
from onnx_fpga.frontend.algebra.integers import byte_type
from onnx_fpga.frontend.model.structure import graph_of_node
from onnx_fpga.frontend.registry import canonical_domain
from onnx_fpga.frontend.values import limits
from onnx_fpga.frontend.values.value import Value

# onnx's type stubs leave out the members of OpSchema that give function bodies.
SchemaWithBodies: TypeAlias = Any

# Folding one of these would freeze a single draw into the hardware.
RANDOM_OPS = frozenset(
    {"Bernoulli", "Multinomial"}
    | {f"Random{law}{like}" for law in ("Normal", "Uniform") for like in ("", "Like")}
)
# Shape inference reads only short constants, such as shapes and lists of axes.
_SHORT = 64
# Before these releases of onnx, an op's body gives wrong answers for some of its attributes.
_MENDED_IN = {"Attention": "1.23"}


def find_schema(node: onnx.NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema | None:
    domain = canonical_domain(node.domain)
    if domain in opsets and defs.has(node.op_type, opsets[domain], domain):
        return defs.get_schema(node.op_type, opsets[domain], domain)
    return None


def has_body(schema: defs.OpSchema) -> bool:
    return schema.name not in RANDOM_OPS and bool(_body_versions(schema))


def _body_versions(schema: SchemaWithBodies) -> list[int]:
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    code = helper.np_dtype_to_tensor_dtype(value.onnx_type)
    return helper.make_tensor_type_proto(code, value.shape)


def function_body(
    schema: SchemaWithBodies, opset: int, node: onnx.NodeProto, inputs: Sequence[Value | None]
) -> onnx.FunctionProto:
    """The op in terms of other ops. The body names its own opset, which may be a later one."""
    if Version(onnx.__version__) < Version(needed := _MENDED_IN.get(schema.name, "0")):
        raise UnsupportedError(f"this onnx defines it wrongly; run `pip install 'onnx>={needed}'`")
    versions = _body_versions(schema)
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in schema.function_opset_versions:
        data = schema.get_function_with_opset_version(version)
    else:
        types = [_type_of(value).SerializeToString() for value in inputs]
        data = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    body: onnx.FunctionProto = onnx.FunctionProto.FromString(data)
    if not body.node:
        raise UnsupportedError("ONNX does not define it for these types and attributes")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    body.attribute_proto.extend(default for default in defaults if default.name)
    return body


def check_node(
    schema: defs.OpSchema,
    node: onnx.NodeProto,
    inputs: Sequence[Value | None],
    with_data: bool = False,
) -> dict[str, onnx.TypeProto]:
    """Checks attributes, types and shapes against the standard. Gives the outputs' types."""
    given = {name: value for name, value in zip(node.input, inputs) if value is not None}
    if node.op_type == "DequantizeLinear":
        # Run-time integers of less than a byte travel in bytes, so their zero point must too.
        given = {name: Value(x.cast(byte_type(x.dtype)).tensor) for name, x in given.items()}
    types = {name: _type_of(given.get(name)) for name in node.input if name}
    if node.op_type in ("OptionalGetElement", "OptionalHasElement") and given:
        # An optional is its content here, and before opset 18 these ops take no plain tensor.
        types = {name: helper.make_optional_type_proto(kind) for name, kind in types.items()}
    data = {
        name: numpy_helper.from_array(value.constant)
        for name, value in given.items()
        if with_data and value.constant is not None and value.shape.size <= _SHORT
    }
    try:
        return shape_inference.infer_node_outputs(schema, node, types, data)
    except onnx.checker.ValidationError as error:
        raise ModelError(f"it is not valid ONNX: {error}") from None
    except shape_inference.InferenceError as error:
        raise InvalidShapeError(f"it cannot take {describe(inputs)}: {error}") from None


def describe(inputs: Sequence[Value | None]) -> str:
    return ", ".join(f"{value.dtype}{value.shape}" for value in inputs if value is not None)


def fold_with_reference(
    schema: defs.OpSchema, opset: int, node: onnx.NodeProto, inputs: Sequence[Value | None]
) -> list[Value]:
    """Evaluates a node whose inputs are all constant."""
    # The evaluator takes long to import, and few models need it.
    from onnx.reference import ReferenceEvaluator

    # A dimension that depends on the data is at most the size of the data.
    bound = max((value.shape.size for value in inputs if value is not None), default=1)
    for result in check_node(schema, node, inputs, with_data=True).values():
        dims = result.tensor_type.shape.dim
        known = [dim.dim_value for dim in dims if dim.HasField("dim_value")]
        limits.check_constant(known if len(known) == len(dims) else [*known, bound])
    feeds = {name: value.constant for name, value in zip(node.input, inputs) if value is not None}
    graph = graph_of_node(node, feeds)
    try:
        results = list(ReferenceEvaluator(graph, opsets={schema.domain: opset}).run(None, feeds))
    except (ImportError, RuntimeError) as error:
        raise UnsupportedError(f"ONNX's reference cannot fold it: {error}") from None
    if not all(isinstance(result, np.ndarray | np.generic) for result in results):
        raise UnsupportedError("its result is not a tensor; export the model with tensors only")
    values = iter(map(Value.of, results))
    return [next(values) if name else Value.of(0) for name in node.output]
