"""Gives each input of a model its type and shape."""

import numbers
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx

from onnx_fpga.errors import InputError, InvalidShapeError, UnsupportedError
from onnx_fpga.frontend import limits
from onnx_fpga.frontend.integers import byte_type
from onnx_fpga.frontend.loading import element_type
from onnx_fpga.ir.graph import Port, Tensor
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import STREAM_TYPES, Array, DType


class Inputs:
    """A graph's inputs, with the user's `shapes` and `constants` applied.

    An input that has an initializer is a weight, and is not among them.
    """

    def __init__(
        self,
        graph: onnx.GraphProto,
        shapes: Mapping[str, Sequence[int]],
        constants: Mapping[str, Array],
    ) -> None:
        weights = {tensor.name for tensor in graph.initializer}
        weights |= {sparse.values.name for sparse in graph.sparse_initializer}
        declared = {info.name: info for info in graph.input if info.name not in weights}
        if not isinstance(shapes, Mapping):
            raise InvalidShapeError(f"shapes must map input names to shapes, but is {shapes!r}")
        known = f"the model's inputs are {', '.join(map(repr, declared))}"
        for name in shapes.keys() - declared.keys():
            raise InvalidShapeError(f"shapes names {name!r}, which is not an input; {known}")
        for name in constants.keys() - declared.keys():
            raise InputError(f"constants names {name!r}, which is not an input; {known}")
        self.constants = {
            name: np.array(array, declared_type(declared[name]))
            for name, array in constants.items()
        }
        self._streamed = [info for name, info in declared.items() if name not in constants]
        self._shapes = {name: _given_shape(declared[name], dims) for name, dims in shapes.items()}
        # A shape given for one input binds its named dimensions in the others.
        self._named_sizes = {
            dim.dim_param: size
            for name, shape in self._shapes.items()
            for dim, size in zip(declared[name].type.tensor_type.shape.dim, shape)
            if dim.dim_param.isidentifier()
        }

    def ports(self, samples: int) -> list[Port]:
        """The run-time inputs, with `samples` for each unbound leading dimension."""
        ports = []
        for info in self._streamed:
            dtype = byte_type(declared_type(info))
            require_stream_type(dtype, f"input {info.name!r}")
            given = self._shapes.get(info.name)
            shape = self._declared_shape(info, samples) if given is None else given
            limits.check_shape(shape, limits.TENSOR_ELEMENTS, f"input {info.name!r}")
            ports.append(Port(info.name, Tensor(dtype, shape), shape))
        return ports

    def _declared_shape(self, info: onnx.ValueInfoProto, samples: int) -> Shape:
        advice = f"pass shapes={{{info.name!r}: [...]}}"
        if not info.type.tensor_type.HasField("shape"):
            raise InvalidShapeError(f"input {info.name!r} has no shape; {advice}")
        sizes = []
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            # Some exporters write -1 for a dimension that is not known.
            known = dim.HasField("dim_value") and dim.dim_value != -1
            size = dim.dim_value if known else self._named_sizes.get(dim.dim_param)
            if size is None and axis > 0:
                label = f" {dim.dim_param!r}" if dim.dim_param else ""
                raise InvalidShapeError(
                    f"input {info.name!r} has the unbound dimension{label} at axis {axis}; {advice}"
                )
            if size is not None and size <= 0:
                raise InvalidShapeError(
                    f"input {info.name!r} has the dimension {size} at axis {axis}; {advice}"
                )
            sizes.append(size or samples)
        return Shape(sizes)


def require_stream_type(dtype: DType, what: str) -> None:
    if dtype not in STREAM_TYPES:
        name = "strings" if dtype.kind == "O" else dtype
        raise UnsupportedError(
            f"{what}: no hardware for {name}; use float16, float32, float64, bool or an integer"
        )


def declared_type(info: onnx.ValueInfoProto) -> DType:
    if not info.type.tensor_type.elem_type:
        raise UnsupportedError(
            f"input {info.name!r} is not a tensor of a known type; export the model with tensors"
        )
    return element_type(info.type.tensor_type.elem_type)


def _given_shape(info: onnx.ValueInfoProto, dims: Sequence[int]) -> Shape:
    if not isinstance(dims, Iterable) or not all(
        isinstance(size, numbers.Integral) and size > 0 for size in dims
    ):
        raise InvalidShapeError(
            f"the shape {dims!r} for input {info.name!r} is invalid; "
            "give a list of positive integers"
        )
    declared = info.type.tensor_type
    if declared.HasField("shape") and len(dims) != len(declared.shape.dim):
        raise InvalidShapeError(
            f"the shape {Shape(dims)} for input {info.name!r} has {len(dims)} dimensions; "
            f"give {len(declared.shape.dim)}"
        )
    return Shape(dims)
