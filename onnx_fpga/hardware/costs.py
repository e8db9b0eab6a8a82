"""What hardware costs. Everything here is an estimate.

Published figures back the float and integer multipliers, the float adder, the RAM shapes and the
DRAM ports. The other operators, all latencies and all logic are unconfirmed, and err high.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from onnx_fpga.hardware.boards import Board
from onnx_fpga.ir.formula import Formula
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.types import FLOAT64, DType

# Iterations between storing a float sum, or any word of a RAM, and using it again.
SAFE_DISTANCE = 16
# Cycles from a kernel's channel read to its channel write, before any arithmetic.
BASE_LATENCY = 8
# Memories this shallow are built from logic cells (MLABs), not RAM blocks.
MLAB_DEPTH = 32
# A factor this narrow selects what to add, and needs no multiplier.
SELECTED_BITS = 2


@dataclass(frozen=True)
class Resources:
    dsps: float = 0
    ram_blocks: int = 0
    aluts: float = 0

    def __add__(self, other: Resources) -> Resources:
        return Resources(
            self.dsps + other.dsps, self.ram_blocks + other.ram_blocks, self.aluts + other.aluts
        )

    def __mul__(self, copies: int) -> Resources:
        return Resources(self.dsps * copies, self.ram_blocks * copies, self.aluts * copies)


KERNEL = Resources(aluts=1500)
COUNTER = Resources(aluts=40)
DRAM_LOAD = Resources(ram_blocks=42, aluts=3235)
DRAM_STORE = Resources(ram_blocks=17, aluts=345)


class _Core(NamedTuple):
    dsps: int
    aluts: int
    latency: int


_FLOAT_CORES = {
    name: core
    for names, core in {
        "add sub mul": _Core(1, 10, 4),
        "min max eq lt le": _Core(0, 60, 2),
        "neg abs bitcast": _Core(0, 0, 0),
        "select": _Core(0, 32, 1),
        "floor ceil rint cast": _Core(0, 200, 6),
        "div": _Core(5, 400, 20),
        "sqrt": _Core(3, 300, 14),
        "exp expm1 log log1p": _Core(8, 700, 24),
        "sin cos atan tanh erf sinh cosh": _Core(14, 1800, 44),
        "tan asin acos asinh acosh atanh pow rem": _Core(22, 3000, 64),
    }.items()
    for name in names.split()
}
_SOFT_FLOAT_ADDER = 600
_TABLE_LATENCY = 4


def bits_of(dtype: DType) -> int:
    """The width of an element on chip, where float16 is held as float32."""
    return 1 if dtype.kind == "b" else max(8 * dtype.itemsize, 32 * (dtype.kind == "f"))


def operator_cost(operator: str, dtype: DType, board: Board) -> Resources:
    """One operator on arguments of `dtype`."""
    bits = bits_of(dtype)
    if dtype.kind != "f":
        if operator == "mul":
            return multiplier_cost(bits, bits)
        serial = operator in ("div", "rem")
        return Resources(aluts=2 * bits * bits if serial else bits)
    core = _FLOAT_CORES[operator]
    if board.hard_float and dtype != FLOAT64:
        return Resources(core.dsps, aluts=core.aluts)
    # Without a hard core, DSPs multiply the mantissas and logic does the rest.
    scale = 4 if dtype == FLOAT64 else 1
    dsps = 0 if operator in ("add", "sub") else core.dsps
    return Resources(dsps * scale, aluts=(core.aluts + core.dsps * _SOFT_FLOAT_ADDER) * bits / 32)


def multiplier_cost(left_bits: int, right_bits: int) -> Resources:
    """One integer product of a sum. Two of up to 18 bits share a DSP."""
    narrow, wide = sorted((left_bits, right_bits))
    if narrow <= SELECTED_BITS:
        return Resources(aluts=narrow * (wide + 2))
    if wide <= 18:
        return Resources(0.5, aluts=16)
    # A wider product is a sum of 18-bit ones.
    pieces = ceil_div(narrow, 18) * ceil_div(wide, 18)
    return Resources(min(pieces / 2, 1.5 if wide <= 32 else 6), aluts=2 * wide)


def multiply_add_cost(dtype: DType, board: Board) -> Resources:
    """A hard float core multiplies and adds in one DSP."""
    product = operator_cost("mul", dtype, board)
    if board.hard_float and dtype != FLOAT64:
        return product
    return product + operator_cost("add", dtype, board)


def memory_cost(bits: int, depth: int, board: Board) -> Resources:
    """One bank with one reader."""
    if depth <= MLAB_DEPTH:
        return Resources(aluts=20 * ceil_div(bits, 20))
    blocks = min(
        ceil_div(bits, width) * ceil_div(depth, board.ram_block_bits // width)
        for width in (40, 20, 10)
    )
    return Resources(ram_blocks=blocks, aluts=bits / 4)


def channel_cost(bits: int, depth: int, board: Board) -> Resources:
    return memory_cost(bits, depth, board) + COUNTER


def operator_latency(operator: str, dtype: DType) -> int:
    if operator == "table":
        return _TABLE_LATENCY
    if dtype.kind == "f":
        return _FLOAT_CORES[operator].latency * (3 if dtype == FLOAT64 else 1)
    return {"mul": 4, "div": bits_of(dtype), "rem": bits_of(dtype)}.get(operator, 1)


def formula_latency(formula: Formula | None) -> int:
    """The longest path through a formula."""
    ready = [0]
    for step in formula.steps if formula else ():
        start = max((ready[arg + 1] for arg in step.args), default=0)
        ready.append(start + (operator_latency(step.operator, step.dtype) if step.args else 0))
    return ready[-1]


def tree_latency(terms: int, dtype: DType) -> int:
    return math.ceil(math.log2(terms)) * operator_latency("add", dtype)
