"""The C that OpenCL and SYCL share: types, literals and safe names."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from onnx_fpga.hardware.costs import bits_of
from onnx_fpga.ir.types import FLOAT64, DType, Scalar

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


def c_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "double" if dtype == FLOAT64 else "float"
    return ("" if dtype.kind == "i" else "u") + _INTEGERS[dtype.itemsize]


@dataclass(frozen=True)
class Word:
    """A struct of `lanes` elements, `v[0]` and up. OpenCL's own vectors stop at 16."""

    dtype: DType
    lanes: int

    @property
    def bits(self) -> int:
        return bits_of(self.dtype) * self.lanes

    @property
    def bytes(self) -> int:
        """The size of the struct in C."""
        return max(bits_of(self.dtype) // 8, 1) * self.lanes

    @property
    def declaration(self) -> str:
        return f"typedef struct {{ {c_type(self.dtype)} v[{self.lanes}]; }} {self};"

    def __str__(self) -> str:
        return f"{c_type(self.dtype)}_x{self.lanes}"


def literal(value: Scalar, dtype: DType) -> str:
    if dtype.kind == "f":
        if not math.isfinite(value):
            return "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
        return repr(float(value)) if dtype == FLOAT64 else f"{np.float32(value)!s}f"
    suffix = ("u" if dtype.kind == "u" and dtype.itemsize >= 4 else "") + "L" * (dtype.itemsize > 4)
    if dtype.itemsize >= 4 and dtype.kind == "i" and value == np.iinfo(dtype).min:
        # C negates a positive literal, and this one's does not fit the type.
        return f"({int(value) + 1}{suffix} - 1)"
    return f"{int(value)}{suffix}"


def linear(*terms: tuple[int, str], offset: int = 0) -> str:
    """The text of a sum of scaled variables, without the terms that are zero."""
    parts = [
        name if factor == 1 else f"{name} * {factor}"
        for factor, name in terms
        if factor and name != "0"
    ]
    if offset or not parts:
        parts.append(str(offset))
    return " + ".join(parts).replace("+ -", "- ")


def all_of(conditions: Iterable[str]) -> str:
    return " && ".join(c for c in conditions if c != "true") or "true"


def identifier(text: str, length: int = 24) -> str:
    """The readable part of a name from a model, to follow a unique prefix."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[-length:].lstrip("_")


def comment(text: str) -> str:
    """A line comment. Anything that could end it, continue it or pass for code is escaped."""
    return "// " + re.sub(r"[^A-Za-z0-9 _.,:/'()\[\]<>=+-]", lambda m: f"%{ord(m[0]):02x}", text)
