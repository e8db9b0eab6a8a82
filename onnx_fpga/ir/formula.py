"""Scalar expressions: what an elementwise op computes for one element."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onnx_fpga.errors import FaultError
from onnx_fpga.ir.types import BOOL, Array, DType, Scalar


def _divide(a: Array, b: Array) -> Array:
    """Integers round towards zero, and give 0 when divided by 0."""
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


def _check(code: Array, value: Array) -> Array:
    if code.any():
        raise FaultError("an index or a divisor is out of range")
    return value


# Arguments share one type, which is also the result's. Comparisons give bool.
OPERATORS: dict[str, Callable[..., Array]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _divide, "rem": np.fmod,
    "neg": np.negative, "abs": np.abs, "min": np.minimum, "max": np.maximum,
    "eq": np.equal, "lt": np.less, "le": np.less_equal,
    # Integers and bool only.
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert,
    "shl": np.left_shift, "shr": np.right_shift,
    # Floats only.
    "pow": np.power, "sqrt": np.sqrt, "exp": np.exp, "expm1": np.expm1, "log": np.log,
    "log1p": np.log1p, "floor": np.floor, "ceil": np.ceil, "rint": np.rint,
    "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    # The first argument is a bool.
    "select": np.where,
    # Gives its second argument. The first is 0, or the code of a fault: see `Graph.faults`.
    "check": _check,
}  # fmt: skip
COMPARISONS = frozenset({"eq", "lt", "le"})


@dataclass(frozen=True)
class Step:
    """One operation on the results of earlier steps.

    `operator` is a key of OPERATORS, or "cast", "bitcast", "operand" (whose `value` is the
    operand's position), "literal" or "table" (whose argument picks one of `entries`).
    """

    operator: str
    dtype: DType
    args: tuple[int, ...] = ()
    value: Scalar = 0
    entries: tuple[Scalar, ...] = ()


@dataclass(frozen=True)
class Formula:
    """A straight-line program whose last step is its result."""

    steps: tuple[Step, ...]

    @staticmethod
    def operand(position: int, dtype: DType) -> Formula:
        return Formula((Step("operand", dtype, value=position),))

    @staticmethod
    def literal(value: Scalar, dtype: DType) -> Formula:
        return Formula((Step("literal", dtype, value=np.asarray(value).astype(dtype).item()),))

    @staticmethod
    def apply(operator: str, *given: Formula | Scalar, dtype: DType | None = None) -> Formula:
        """`operator` on the results of formulas. A number takes the type of the last formula.
        Only the two casts need a `dtype`."""
        like = [x.dtype for x in given if isinstance(x, Formula)][-1]
        args = [x if isinstance(x, Formula) else Formula.literal(x, like) for x in given]
        if dtype is None:
            dtype = BOOL if operator in COMPARISONS else args[-1].dtype
        operands = [Step("operand", arg.dtype, value=n) for n, arg in enumerate(args)]
        call = Step(operator, dtype, tuple(range(len(args))))
        return Formula((*operands, call)).substitute(args)

    def looked_up(self, entries: Array) -> Formula:
        """The entry at this formula's result. The last entry is repeated up to a power of two of
        them, and only the low bits of the result count."""
        spare = (1 << (len(entries) - 1).bit_length()) - len(entries)
        entries = np.pad(entries, (0, spare), "edge")
        step = Step("table", entries.dtype, (len(self.steps) - 1,), entries=tuple(entries.tolist()))
        return Formula((*self.steps, step))

    def cast(self, dtype: DType) -> Formula:
        return self if dtype == self.dtype else Formula.apply("cast", self, dtype=dtype)

    @property
    def uses_floats(self) -> bool:
        """Reading a float's bits does not count."""
        operations = (step for step in self.steps if step.args and step.operator != "bitcast")
        return any(
            x.dtype.kind == "f"
            for step in operations
            for x in (step, *(self.steps[arg] for arg in step.args))
        )

    @cached_property
    def checks(self) -> list[Step]:
        return [step for step in self.steps if step.operator == "check"]

    @property
    def dtype(self) -> DType:
        return self.steps[-1].dtype

    @property
    def is_identity(self) -> bool:
        return self.steps[-1].operator == "operand"

    def substitute(self, operands: Sequence[Formula]) -> Formula:
        """This formula with each operand replaced by a formula. Repeated steps are shared."""
        steps: list[Step] = []
        # The key holds the value's text because 0.0 == -0.0.
        known: dict[tuple[Step, str], int] = {}

        def append(formula: Formula, inline: bool) -> int:
            places: list[int] = []
            for step in formula.steps:
                if inline and step.operator == "operand":
                    places.append(append(operands[int(step.value)], inline=False))
                    continue
                step = replace(step, args=tuple(places[arg] for arg in step.args))
                places.append(known.setdefault((step, repr(step.value)), len(steps)))
                if places[-1] == len(steps):
                    steps.append(step)
            return places[-1]

        return Formula(tuple(steps[: append(self, inline=True) + 1]))

    def evaluate(self, operands: Sequence[Array]) -> Array:
        results: list[Array] = []
        with np.errstate(all="ignore"):
            for step in self.steps:
                args = [results[arg] for arg in step.args]
                if step.operator == "operand":
                    result = operands[int(step.value)]
                elif step.operator == "literal":
                    result = np.asarray(step.value, step.dtype)
                elif step.operator == "cast":
                    result = args[0]
                elif step.operator == "table":
                    result = np.take(np.array(step.entries, step.dtype), args[0], mode="wrap")
                elif step.operator == "bitcast":
                    result = args[0].view(step.dtype)
                else:
                    result = OPERATORS[step.operator](*args)
                results.append(np.asarray(result).astype(step.dtype, copy=False))
        return results[-1]
