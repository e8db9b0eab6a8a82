"""The types of a kernel's values, and the exact range of each integer operator's result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from onnx_fpga.ir.formula import COMPARISONS
from onnx_fpga.ir.types import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    DType,
    Span,
    bit_span,
    extremes,
    span_bits,
    working_type,
)


class Type(NamedTuple):
    """A float, or the integers from `low` to `high`. C keeps the value in a `dtype`, while
    Verilog gives it only the bits that its range needs."""

    dtype: DType
    low: int = 0
    high: int = 0

    @staticmethod
    def of(dtype: DType, span: Span | None = None) -> Type:
        """A span that the dtype cannot hold wraps, and so may give any value. float16 is held as
        float32."""
        whole = _whole(dtype)
        if span is None or dtype.kind == "f" or span[0] < whole.low or span[1] > whole.high:
            return whole
        return Type(dtype, int(span[0]), int(span[1]))

    @staticmethod
    def holding(low: int, high: int) -> Type:
        """An integer type in which this range does not wrap."""
        return Type.of(INT32 if low >= -(2**31) and high < 2**31 else INT64, (low, high))

    @staticmethod
    def union(types: Iterable[Type]) -> Type:
        dtypes, lows, highs = zip(*types)
        return Type(dtypes[0], min(lows), max(highs))

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_signed(self) -> bool:
        return self.low < 0

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize if self.is_float else span_bits((self.low, self.high))

    @property
    def stored_bits(self) -> int:
        """The width in C, where only a bool is narrower than its dtype."""
        return 1 if self.dtype.kind == "b" else 8 * self.dtype.itemsize

    @property
    def tag(self) -> str:
        """Tells rounded types apart in a name: `int32` or, if it is narrower, `int32s20`."""
        is_whole = self == _whole(self.dtype)
        return self.dtype.name + ("" if is_whole else f"{'us'[self.is_signed]}{self.bits}")

    @property
    def rounded(self) -> Type:
        """This type, with its range widened to every value that its bits can hold."""
        return Type.of(self.dtype, bit_span(self.bits, self.is_signed))


class WordType(NamedTuple):
    element: Type
    lanes: int

    @property
    def bits(self) -> int:
        return self.element.bits * self.lanes

    @property
    def bytes(self) -> int:
        """The size in C and in DRAM."""
        return self.element.dtype.itemsize * self.lanes


@cache
def _whole(dtype: DType) -> Type:
    if dtype.kind == "f":
        return Type(working_type(dtype))
    return Type(dtype, *map(int, extremes(dtype)))


BIT = Type.of(BOOL)
FLOAT = Type.of(FLOAT32)


def result_type(operator: str, args: Sequence[Type]) -> Type:
    """Arguments share a dtype, apart from a select's condition."""
    last = args[-1]
    if operator in COMPARISONS:
        return BIT if last.is_float else Type(BOOL, *_comparison_span(operator, args[0], last))
    if last.is_float:
        return last
    if operator == "not" and last.dtype.kind != "i":
        top = _whole(last.dtype).high
        return Type(last.dtype, top - last.high, top - last.low)
    return Type.of(last.dtype, exact_span(operator, args))


def _comparison_span(operator: str, a: Type, b: Type) -> tuple[int, int]:
    if operator == "eq":
        return int(a.low == a.high == b.low == b.high), int(a.low <= b.high and b.low <= a.high)
    margin = operator == "lt"
    return int(a.high + margin <= b.low), int(a.low + margin <= b.high)


def exact_span(operator: str, args: Sequence[Type]) -> tuple[int, int]:
    """Bounds on an integer operator's result, if nothing wraps. `ir.intervals` bounds formulas
    in float64, which cannot tell wide integers apart."""
    a, b = args[0], args[-1]
    match operator:
        case "add":
            return a.low + b.low, a.high + b.high
        case "sub":
            return a.low - b.high, a.high - b.low
        case "neg":
            return -a.high, -a.low
        case "not":
            return ~a.high, ~a.low
        case "abs":
            return max(a.low, -a.high, 0), max(a.high, -a.low)
        case "min":
            return min(a.low, b.low), min(a.high, b.high)
        case "max":
            return max(a.low, b.low), max(a.high, b.high)
        case "select":
            return min(args[1].low, b.low), max(args[1].high, b.high)
        case "mul":
            ends = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            return min(ends), max(ends)
        case "shl" | "shr":
            shifts = min(max(b.low, 0), 64), min(max(b.high, 0), 64)
            ends = [x << n if operator == "shl" else x >> n for x in a[1:] for n in shifts]
            return min(ends), max(ends)
        case "and" if a.low >= 0 or b.low >= 0:
            return 0, min(x.high for x in args if x.low >= 0)
    both = Type.union(args)
    return bit_span(both.bits, both.is_signed)
