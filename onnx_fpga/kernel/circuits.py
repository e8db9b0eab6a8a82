"""Circuits: pure functions that are written once, and that many nodes can use."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, cached_property, wraps

from onnx_fpga.kernel.nodes import Node, in_order
from onnx_fpga.kernel.scalars import Scalar
from onnx_fpga.kernel.types import FLOAT, Type
from onnx_fpga.kernel.words import Word


class Parameter(Scalar):
    name: str


class WordParameter(Word):
    name: str


class Circuit(Node):
    """A module in Verilog, and a function in C. One that `is_formula` is a layer's own arithmetic,
    which C prints inline. Apart from formulas, circuits with the same name are identical."""

    name: str
    parameters: tuple[Parameter | WordParameter, ...]
    result: Scalar
    is_formula: bool = False

    def __post_init__(self) -> None:
        # The nodes inside a circuit are not listed among those of the kernel that calls it.
        self.operands, self.axes = [], frozenset()

    @cached_property
    def nodes(self) -> list[Node]:
        return in_order([self.result])

    def __call__(self, *args: Scalar) -> Scalar:
        return Call(self.result.type, self, args)


class Call(Scalar):
    circuit: Circuit
    args: tuple[Scalar, ...]


def circuit(function: Callable[..., Scalar], name: str = "") -> Callable[..., Scalar]:
    """Makes a function of scalars into a circuit, which is built once for each choice of types."""
    names = list(inspect.signature(function).parameters)

    @cache
    def built(types: Sequence[Type]) -> Circuit:
        parameters = tuple(map(Parameter, types, names))
        tags = [kind.tag for kind in types] * (set(types) != {FLOAT})
        return Circuit(
            "_".join([name or function.__name__, *tags]), parameters, function(*parameters)
        )

    @wraps(function)
    def call(*args: Scalar) -> Scalar:
        return built(tuple(arg.type.rounded for arg in args))(*args)

    return call
