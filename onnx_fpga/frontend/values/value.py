"""The tensors that op functions compute with."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend.values.builder import NeedsConstant, current, require
from onnx_fpga.frontend.values.scales import moved_scale
from onnx_fpga.ir.formula import Formula
from onnx_fpga.ir.graph import Tensor
from onnx_fpga.ir.op import Op
from onnx_fpga.ir.ops import Map, Reshape, Transpose
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import BOOL, FLOAT16, FLOAT32, Array, DType, Scalar
from onnx_fpga.ir.view import View

Operand: TypeAlias = "Value | Scalar | Array"
Function = TypeVar("Function", bound=Callable[..., Any])


def _operator(name: str, swapped: bool = False) -> Callable[[Value, Operand], Value]:
    if swapped:
        return lambda self, other: apply(name, other, self)
    return lambda self, other: apply(name, self, other)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of known shape and type, either constant or computed at run time.

    `+ - * / < <= > >= & | ^ ~` and `abs` work on each element and broadcast as in numpy. Two
    values must have one type; a number or an array takes the type of the value beside it.
    """

    tensor: Tensor
    # The same numbers as integers, if they were dequantised.
    scaled: Scaled | None = None
    # The ONNX type of run-time integers that are narrower than the bytes that carry them.
    sub_byte: DType | None = None
    # The batches of the NonMaxSuppression whose padded rows these are.
    padded_batches: int | None = None

    @staticmethod
    def of(array: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """A constant."""
        with np.errstate(all="ignore"):
            return Value(Tensor.constant(np.asarray(array, dtype)))

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def onnx_type(self) -> DType:
        return self.dtype if self.sub_byte is None else self.sub_byte

    @property
    def constant(self) -> Array | None:
        """The elements, or None if they are known only at run time."""
        return self.tensor.value

    def require_constant(self, role: str) -> Array:
        """The elements of a value that sets a shape. `role` names it in the refusal."""
        known = current().setting(self.tensor) if self.constant is None else self.constant
        if known is not None:
            return known
        inputs = [port.name for port in current().graph_of(self.tensor).inputs]
        raise NeedsConstant(
            f"its {role} must be constant, but depends on the data in "
            f"{', '.join(map(repr, inputs))}. Hardware has fixed shapes: export the model with "
            "this value as a constant or, if the input is a setting, fix it with "
            f"constants={{{', '.join(f'{name!r}: ...' for name in inputs)}}}"
        )

    def reshape(self, *dims: int) -> Value:
        """One dimension may be -1."""
        known = Shape(size for size in dims if size != -1).size
        shape = Shape(self.shape.size // known if size == -1 and known else size for size in dims)
        fits = shape.size == self.shape.size and min(shape, default=0) >= 0 and dims.count(-1) < 2
        require(fits, f"cannot reshape {self.shape} to {Shape(dims)}")
        return self if shape == self.shape else emit(Reshape(self.shape, shape), self)

    def transpose(self, *order: int) -> Value:
        axes = tuple(range(self.rank))
        require(tuple(sorted(order)) == axes, f"{list(order)} is no axis order for {self.shape}")
        return self if order == axes else emit(Transpose(self.shape, order), self)

    def cast(self, dtype: DTypeLike) -> Value:
        return self if np.dtype(dtype) == self.dtype else apply("cast", self, dtype=np.dtype(dtype))

    # Makes `array * value` come here instead of looping over the array.
    __array_ufunc__ = None

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __invert__(self) -> Value:
        return apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth value; choose between elements with the Where op")


@dataclass(frozen=True, eq=False)
class Scaled:
    """The floats `(codes - zero) * scale`. Ops that can work on the codes do so, and the floats
    that nothing then reads are never built.

    `scale` is a float32 constant: a positive scalar, or an array that broadcasts to the codes.
    """

    codes: Value
    scale: Value
    zero: int
    dtype: DType

    def dequantised(self) -> Value:
        steps = self.codes.cast(FLOAT32)
        steps = steps - self.zero if self.zero else steps
        return Value((steps * self.scale).cast(self.dtype).tensor, self)

    def with_codes(self, codes: Value) -> Value:
        return replace(self, codes=codes).dequantised()


def emit(op: Op, *inputs: Value) -> Value:
    if (scaled := inputs[0].scaled) and (moved := _moved(op, scaled)):
        if moved.codes.constant is None and not moved.scale.rank:
            return moved.dequantised()
        return Value(current().emit(op, [inputs[0].tensor]), moved)
    return Value(current().emit(op, [value.tensor for value in inputs]))


def _moved(op: Op, x: Scaled) -> Scaled | None:
    """The result of an op that only moves elements, and pads with nothing but zeros."""
    if not isinstance(op, Reshape | Transpose | View):
        return None
    for_codes = op
    if isinstance(op, View) and op.guards:
        if op.fill != 0:
            return None
        for_codes = replace(op, fill=x.zero)
    scale = x.scale
    if scale.rank:
        if (array := moved_scale(op, scale.require_constant("scale"))) is None:
            return None
        scale = Value.of(array)
    return replace(x, codes=emit(for_codes, x.codes), scale=scale)


def _typed(operands: Sequence[Operand]) -> list[Value]:
    """The operands as values of one type."""
    types = list(dict.fromkeys(x.dtype for x in operands if isinstance(x, Value)))
    if len(types) > 1:
        raise UnsupportedError(f"it mixes the types {' and '.join(map(str, types))}; add a Cast")
    if types[0].kind in "biu" and any(isinstance(x, float) and x % 1 for x in operands):
        raise UnsupportedError(f"it needs a float type, not {types[0]}; add a Cast")
    return [x if isinstance(x, Value) else Value.of(x, types[0]) for x in operands]


def elementwise(operator: str, operands: Sequence[Value], dtype: DType | None = None) -> Value:
    slots = [Formula.operand(n, value.dtype) for n, value in enumerate(operands)]
    formula = Formula.apply(operator, *slots, dtype=dtype)
    shape = broadcast_shape(*(value.shape for value in operands))
    if 0 in shape:
        return Value.of(np.zeros(shape, formula.dtype))
    operands = [with_rank(value, len(shape)) for value in operands]
    return emit(Map(formula, tuple(value.shape for value in operands)), *operands)


def broadcast_shape(*shapes: Sequence[int]) -> Shape:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    sizes = [set(dims) - {1} for dims in zip(*padded)]
    if any(len(options) > 1 for options in sizes):
        require(False, f"the shapes {' and '.join(map(str, map(Shape, shapes)))} do not broadcast")
    return Shape(max(options, default=1) for options in sizes)


def with_rank(x: Value, rank: int) -> Value:
    return x.reshape(*[1] * (rank - x.rank), *x.shape)


def apply(operator: str, *operands: Operand, dtype: DType | None = None) -> Value:
    """One of the IR's scalar operators, on every element."""
    return elementwise(operator, _typed(operands), dtype)


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return elementwise("select", [condition.cast(BOOL), *_typed([if_true, if_false])])


def equal(a: Operand, b: Operand) -> Value:
    return apply("eq", a, b)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    return apply("min", apply("max", x, low), high)


def is_nan(x: Value) -> Value:
    return ~equal(x, x)


def integers(given: Value | Sequence[int], role: str) -> list[int]:
    """A list that older opsets give as an attribute, and newer ones as an input."""
    if isinstance(given, Value):
        return [int(number) for number in given.require_constant(role).flat]
    return list(given)


def integer(given: Value | int, role: str) -> int:
    return int(given.require_constant(role).item()) if isinstance(given, Value) else given


def widened(function: Function) -> Function:
    """Runs an op of several steps in float32 if its first input is float16, and rounds once."""

    def convert(item: object, old: DType, new: DType) -> object:
        if isinstance(item, tuple | list):
            return [convert(part, old, new) for part in item]
        return item.cast(new) if isinstance(item, Value) and item.dtype == old else item

    @functools.wraps(function)
    def wrapper(*inputs: Any, **attributes: Any) -> object:
        if inputs[0].dtype != FLOAT16:
            return function(*inputs, **attributes)
        results = function(*(convert(x, FLOAT16, FLOAT32) for x in inputs), **attributes)
        return convert(results, FLOAT32, FLOAT16)

    return cast(Function, wrapper)
