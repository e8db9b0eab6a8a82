"""Where floats meet fixed point whose scale is a power of two, does the arithmetic in integers.

A soft float adder, rounder or comparator takes several stages and hundreds of ALUTs, which is most
of the latency of a small model with float ports.
"""

import math
from dataclasses import replace

import numpy as np

from onnx_fpga.ir.formula import Formula
from onnx_fpga.ir.intervals import interval, step_intervals
from onnx_fpga.ir.types import FLOAT32, INT32, Array
from onnx_fpga.transformations.graph.integers.shifts import fixed_point_form, shift_form
from onnx_fpga.transformations.graph.integers.staircases import Staircase

# The proof looks at every step of every channel.
_MOST_STEPS = 1 << 19
_FRACTION_BITS, _BIAS = 23, 127

apply = Formula.apply


def from_floats(wanted: Staircase, span: tuple[float, float]) -> Staircase | None:
    """A quantiser of one float32, whose results lie in `span`, as shifts of the float's digits."""
    slopes, offsets = (abs(x) for x in wanted.line)
    if np.any(np.frexp(slopes)[0] != 0.5):
        return None
    # The input is counted in halves of the finest step, since rounding changes sides there.
    exponent = -int(np.frexp(slopes.max())[1])
    reach = (max(map(abs, span)) + offsets.max() + 2) / slopes.min()
    bits = math.ceil(math.log2(reach)) - exponent
    if wanted.channels << bits > _MOST_STEPS or abs(exponent) > 64:
        return None
    if not _is_flat_between(wanted, np.arange((1 << bits) + 1) * 2.0**exponent):
        return None
    operands = _operands(wanted)
    x = apply("mul", Formula.operand(0, INT32).cast(FLOAT32), 2.0 ** (exponent - 1))
    formula, limit = wanted.formula.substitute([x, *operands[1:]]), (2 << bits) + 1
    if not (form := shift_form(Staircase(formula, [INT32], [(-limit, limit)], wanted.constants))):
        return None
    codes = _rounded_to_odd(operands[0], exponent, bits)
    return replace(form, formula=form.formula.substitute([codes, *_operands(form)[1:]]))


def to_floats(wanted: Staircase) -> Staircase | None:
    """A sum of scaled integers, as an integer sum that is converted once."""
    adds = any(x.operator in ("add", "sub") and x.dtype == FLOAT32 for x in wanted.formula.steps)
    if not adds or not (found := fixed_point_form(wanted)):
        return None
    form, exponent = found
    return replace(form, formula=apply("mul", form.formula, 2.0**exponent))


def _is_flat_between(wanted: Staircase, points: Array) -> bool:
    """Whether the result changes only at these points and their negatives."""
    ends = np.append(points, np.inf).astype(FLOAT32)
    above, below = np.nextafter(ends[:-1], ends[1:]), np.nextafter(ends[1:], ends[:-1])
    x = interval(np.hstack([above, -below]), np.hstack([below, -above]))
    constants = [interval(c[:, None], c[:, None]) for c in wanted.constants]
    low, high = step_intervals(wanted.formula, [x, *constants])[-1]
    return bool(np.all(low == high))


def _rounded_to_odd(x: Formula, exponent: int, bits: int) -> Formula:
    """Twice the whole multiples of `2**exponent`, plus one if there is more. A size of `2**bits`
    multiples or more saturates."""
    raw, dropped = apply("bitcast", x, dtype=INT32), _FRACTION_BITS + 1 - bits
    own = apply("and", apply("shr", raw, _FRACTION_BITS), 0xFF)
    leading = apply("shl", apply("not", apply("eq", own, 0)).cast(INT32), bits - 1)
    digits = apply("or", apply("and", apply("shr", raw, dropped), (1 << bits - 1) - 1), leading)
    # At this exponent, the digits need no shift.
    highest = _BIAS + exponent + bits - 1
    gap = apply("max", apply("min", apply("sub", highest, own), bits), 0)
    kept = apply("shl", (1 << bits) - 1, gap)
    lost = apply(
        "or", apply("and", digits, apply("not", kept)), apply("and", raw, (1 << dropped) - 1)
    )
    has_more = apply("not", apply("eq", lost, 0)).cast(INT32)
    size = apply("or", apply("shl", apply("shr", digits, gap), 1), has_more)
    size = apply("select", apply("le", own, highest), size, (2 << bits) + 1)
    return apply("select", apply("lt", raw, 0), apply("neg", size), size)


def _operands(form: Staircase) -> list[Formula]:
    types = [*form.types, *(constant.dtype for constant in form.constants)]
    return [Formula.operand(n, dtype) for n, dtype in enumerate(types)]
