"""Checks on run-time data. One that fails raises the hardware's fault flag, with a code that stands
for an error about the node in hand. None is built where the range of the data is proved."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from onnx_fpga.frontend.values.builder import current, require
from onnx_fpga.frontend.values.value import Value, elementwise, equal, where
from onnx_fpga.ir.types import INT32, Array

ZERO_DIVISOR = "an integer is divided by zero"


def within(x: Value, low: int | Array, high: int | Array, what: str) -> Value:
    """`x`, whose elements must lie from `low` to `high`. Use the result, or the check is dropped.
    Arrays give the bounds along the last axis."""
    if x.tensor.span[0] >= np.max(low) and x.tensor.span[1] <= np.min(high):
        return x
    bounds = " to ".join(str(np.squeeze(end).tolist()) for end in (low, high))
    return checked(x, (x < low) | (x > high), f"{what} is outside the range {bounds}")


def divisor(x: Value) -> Value:
    """`x`, which must hold no zero if it is of integers."""
    low, high = x.tensor.span
    if x.dtype.kind == "f" or low > 0 or high < 0:
        return x
    return checked(x, equal(x, 0), ZERO_DIVISOR)


def not_nan(codes: Value, x: Value) -> Value:
    """The integer `codes` of `x`, which have none for a NaN."""
    return checked(codes, ~equal(x, x), "a NaN has no code in fixed point")


@contextmanager
def only_if(condition: Value) -> Iterator[None]:
    """Encloses a branch. Its hardware always runs, but its checks count only when it is taken."""
    builder, outer = current(), current().branch_is_taken
    builder.branch_is_taken = (condition if outer is None else condition & Value(outer)).tensor
    try:
        yield
    finally:
        builder.branch_is_taken = outer


def checked(x: Value, is_bad: Value, problem: str) -> Value:
    """`x`, which raises a fault with the text `problem` wherever `is_bad`."""
    builder = current()
    if is_bad.constant is not None and not is_bad.constant.any():
        return x
    if builder.branch_is_taken is not None:
        is_bad = is_bad & Value(builder.branch_is_taken)
    require(is_bad.constant is None, problem)
    code = builder.faults.setdefault(f"{builder.origin}: {problem}", len(builder.faults) + 1)
    return elementwise("check", [where(is_bad, Value.of(code, INT32), 0), x])
