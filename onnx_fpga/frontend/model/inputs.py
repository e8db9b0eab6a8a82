"""Gives each input of a model its type and shape."""

import copy
import numbers
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import numpy_helper

from onnx_fpga.errors import InputError, InvalidShapeError, UnsupportedError
from onnx_fpga.frontend.algebra.integers import byte_type, code_span
from onnx_fpga.frontend.model.loading import element_type
from onnx_fpga.frontend.values import limits
from onnx_fpga.ir.graph import Port, Tensor
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import STREAM_TYPES, Array, DType, keeps_values


class Inputs:
    """A graph's inputs, with the user's `shapes` and `constants` applied.

    An input that has an initializer is a weight, unless `constants` gives it another value.
    """

    def __init__(
        self,
        graph: onnx.GraphProto,
        shapes: Mapping[str, Sequence[int]] | None,
        constants: Mapping[str, ArrayLike] | None,
    ) -> None:
        shapes = {} if shapes is None else shapes
        constants = {} if constants is None else constants
        if not isinstance(shapes, Mapping):
            raise InvalidShapeError(f"shapes must map input names to shapes, but is {shapes!r}")
        if not isinstance(constants, Mapping):
            raise InputError(f"constants must map input names to values, but is {constants!r}")
        weights = {tensor.name for tensor in graph.initializer}
        weights |= {sparse.values.name for sparse in graph.sparse_initializer}
        declared = {i.name: i for i in graph.input if i.name not in weights or i.name in constants}
        known = f"the model's inputs are {', '.join(map(repr, declared))}"
        for name in shapes.keys() - declared.keys():
            raise InvalidShapeError(f"shapes names {name!r}, which is not an input; {known}")
        for name in constants.keys() - declared.keys():
            raise InputError(f"constants names {name!r}, which is not an input; {known}")
        self._streamed = [info for name, info in declared.items() if name not in constants]
        self._shapes = {name: _given_shape(declared[name], dims) for name, dims in shapes.items()}
        self.constants = {
            name: _given_constant(declared[name], value, self._shapes.get(name))
            for name, value in constants.items()
        }
        self._shapes |= {name: Shape(array.shape) for name, array in self.constants.items()}
        # A shape given for one input binds its named dimensions in the others.
        self._named_sizes = {
            dim.dim_param: size
            for name, shape in self._shapes.items()
            for dim, size in zip(declared[name].type.tensor_type.shape.dim, shape)
            if dim.dim_param.isidentifier()
        }

    @property
    def unbound(self) -> dict[str, str]:
        """The run-time inputs whose leading dimension is unbound, and its name in each."""
        return {
            info.name: dim.dim_param
            for info in self._streamed
            for dim in info.type.tensor_type.shape.dim[:1]
            if info.name not in self._shapes and self.size_of(dim) is None
        }

    def size_of(self, dim: onnx.TensorShapeProto.Dimension) -> int | None:
        size = _fixed_size(dim)
        return self._named_sizes.get(dim.dim_param) if size is None else size

    def ports(self, samples: int) -> list[Port]:
        """The run-time inputs, with `samples` for each unbound leading dimension."""
        ports = []
        for info in self._streamed:
            dtype = byte_type(declared := declared_type(info))
            require_stream_type(dtype, f"input {info.name!r}")
            given = self._shapes.get(info.name)
            shape = self._declared_shape(info, samples) if given is None else given
            limits.check_shape(shape, limits.TENSOR_ELEMENTS, f"input {info.name!r}")
            span = None if declared == dtype else code_span(declared)
            ports.append(Port(info.name, Tensor(dtype, shape), shape, span=span))
        return ports

    def _declared_shape(self, info: onnx.ValueInfoProto, samples: int) -> Shape:
        advice = f"pass shapes={{{info.name!r}: [...]}}"
        if not info.type.tensor_type.HasField("shape"):
            raise InvalidShapeError(f"input {info.name!r} has no shape; {advice}")
        sizes = []
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            size = self.size_of(dim)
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


def with_constants(
    model: onnx.ModelProto, constants: Mapping[str, ArrayLike] | None
) -> onnx.ModelProto:
    """The model with these inputs made into weights, for whatever takes no `constants`."""
    if constants is None or not (inputs := Inputs(model.graph, None, constants)).constants:
        return model
    fixed = copy.deepcopy(model)
    graph = fixed.graph
    for tensor in [t for t in graph.initializer if t.name in constants]:
        graph.initializer.remove(tensor)
    for sparse in [s for s in graph.sparse_initializer if s.values.name in constants]:
        graph.sparse_initializer.remove(sparse)
    graph.initializer.extend(numpy_helper.from_array(x, n) for n, x in inputs.constants.items())
    for dim in (dim for info in graph.input for dim in info.type.tensor_type.shape.dim):
        if size := inputs.size_of(dim):
            dim.dim_value = size
    return fixed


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


def _fixed_size(dim: onnx.TensorShapeProto.Dimension) -> int | None:
    # Some exporters write -1 for a dimension that is not known.
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value != -1 else None


def _given_constant(info: onnx.ValueInfoProto, value: ArrayLike, shape: Shape | None) -> Array:
    array = _converted(value, declared_type(info), f"the constant for input {info.name!r}")
    declared = info.type.tensor_type
    if shape is None and not declared.HasField("shape"):
        return array
    sizes = [*map(_fixed_size, declared.shape.dim)] if shape is None else [*shape]
    if array.size == 1 and set(sizes) <= {1, None}:
        # Exporters differ on whether one number has rank 0 or 1.
        return array.reshape([1] * len(sizes))
    if len(sizes) != array.ndim or any(n not in (None, m) for n, m in zip(sizes, array.shape)):
        raise InputError(
            f"the constant for input {info.name!r} has shape {Shape(array.shape)}; it must be "
            f"[{', '.join('any' if size is None else str(size) for size in sizes)}]"
        )
    return array


def _converted(value: ArrayLike, dtype: DType, what: str) -> Array:
    """A copy in `dtype`, which must hold its values."""
    try:
        given = np.array(value)
        if given.dtype == dtype or (dtype.kind, given.dtype.kind) == ("O", "U"):
            return given.astype(dtype)
        if given.dtype.kind not in "biuf":
            raise TypeError(f"it holds {given.dtype}")
        with np.errstate(all="ignore"):
            array = given.astype(dtype)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{what} is not a number or an array of numbers: {error}") from None
    if not keeps_values(given, array.astype(byte_type(dtype), copy=False)):
        raise InputError(f"{what} has values that {dtype} cannot hold")
    return array
