"""Counts the hardware that a source spells out, to set against the estimate."""

from dataclasses import dataclass

from pycparser import c_ast

from onnx_fpga.check.model import FLOATS, Function
from onnx_fpga.check.parsing import Marker
from onnx_fpga.check.unit import read_unit


@dataclass(frozen=True)
class Counts:
    """One kernel's hardware. Memories are counted once, however many readers they have."""

    float_multipliers: int
    memory_bits: int
    register_bits: int
    rom_bits: int


def count_hardware(source: str) -> dict[str, Counts]:
    """The counts of each kernel, by its name."""
    multipliers: dict[str, int] = {}
    counts = {}
    for function in read_unit(source).functions:
        multipliers[function.name] = _float_multipliers(function, multipliers)
        if function.is_kernel:
            used = {*function.variables, *(access.variable for access in function.accesses())}
            bits = (
                sum(variable.bits for variable in used if marker in variable.markers)
                for marker in (Marker.MEMORY, Marker.REGISTER, Marker.CONSTANT)
            )
            counts[function.name] = Counts(multipliers[function.name], *bits)
    return counts


def _float_multipliers(function: Function, helpers: dict[str, int]) -> int:
    own = sum(
        site.copies
        for site in function.find(c_ast.BinaryOp, c_ast.Assignment)
        if site.node.op in ("*", "*=") and function.types[site.node] in FLOATS
    )
    return own + sum(
        site.copies * helpers[site.node.name.name] for site in function.calls(*helpers)
    )
