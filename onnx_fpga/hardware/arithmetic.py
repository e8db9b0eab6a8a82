"""Scalar datapaths: formulas, reduction trees and dot products."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from onnx_fpga.hardware import costs
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.syntax import c_type, linear, literal
from onnx_fpga.ir.formula import Formula, Step
from onnx_fpga.ir.intervals import step_intervals
from onnx_fpga.ir.ops import Combiner
from onnx_fpga.ir.types import BOOL, FLOAT16, FLOAT64, DType, Scalar, extremes, span_bits

# A long float sum runs as this many chains: a shorter path on the FPGA, a vector on a CPU.
_CHAINS = 8
_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "eq": "==", "lt": "<", "le": "<=",
    "and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>",
}  # fmt: skip
_EXACT_IN_HALF = frozenset({"neg", "abs", "min", "max", "select", "floor", "ceil", "rint"})


def _expression(operator: str, args: Sequence[str], dtype: DType) -> str:
    """`dtype` is the type of the arguments."""
    a, b, is_float = args[0], args[-1], dtype.kind == "f"
    if operator in _INFIX:
        return f"{a} {_INFIX[operator]} {b}"
    if operator in ("min", "max"):
        # fmin and fmax would drop a NaN.
        keeps_nan = f" || {a} != {a}" if is_float else ""
        return f"{a} {'<' if operator == 'min' else '>'} {b}{keeps_nan} ? {a} : {b}"
    if operator in ("div", "rem") and not is_float:
        kind = "signed" if dtype.kind == "i" else "unsigned"
        return f"divide_{kind}({a}, {b}, {8 * dtype.itemsize}, {int(operator == 'rem')})"
    special = {
        "div": f"{a} / {b}",
        "rem": f"fmod({a}, {b})",
        "neg": f"-({a})",
        "abs": f"fabs({a})" if is_float else f"{a} < 0 ? -({a}) : {a}",
        "not": f"!{a}" if dtype == BOOL else f"~{a}",
        "select": f"{a} ? {args[len(args) // 2]} : {b}",
    }
    return special.get(operator, f"{operator}({', '.join(args)})")


def _cast(value: str, source: DType, target: DType) -> str:
    if target == BOOL:
        return f"{value} != 0"
    if source == FLOAT64 and target == FLOAT16:
        return f"double_to_odd_float({value})"
    # C leaves a float outside a narrow integer's range undefined. Through long, it wraps.
    wraps = source.kind == "f" and target.kind != "f" and target.itemsize < 4
    return f"({c_type(target)}){'(long)' * wraps}{value}"


def _bitcast(value: str, source: DType, target: DType) -> str:
    if source == FLOAT16:
        return f"half_to_bits({value})"
    if target == FLOAT16:
        return f"half_from_bits({value})"
    return f"as_{c_type(target)}({value})" if "f" in source.kind + target.kind else value


def round_to(dtype: DType, value: str) -> str:
    """float16 is computed in float, and rounded wherever ONNX stores it."""
    return f"round_to_half({value})" if dtype == FLOAT16 else value


def operate(kernel: KernelBuilder, operator: str, dtype: DType, *args: str) -> str:
    """One counted operator on arguments of `dtype`, as an expression."""
    multiplies = operator == "mul" and dtype.kind == "f"
    kernel.charge(costs.operator_cost(operator, dtype, kernel.board), int(multiplies))
    return _expression(operator, args, dtype)


def compute(
    kernel: KernelBuilder,
    formula: Formula | None,
    operands: Sequence[str],
    known: dict[str, str] | None = None,
) -> str:
    """The value of a formula. No formula passes the first operand on. Formulas that are given
    the same `known` share their common steps."""
    if formula is None:
        return operands[0]
    known = {} if known is None else known
    values: list[str] = []
    for step, bits in zip(formula.steps, _factor_bits(formula)):
        if step.operator == "operand":
            values.append(operands[int(step.value)])
        elif step.operator == "literal":
            values.append(literal(step.value, step.dtype))
        else:
            args, source = [values[arg] for arg in step.args], formula.steps[step.args[-1]].dtype
            key = f"{step.dtype} {step.operator} {args}"
            if key not in known:
                text = (
                    _multiply(kernel, step, args, bits)
                    if bits
                    else _step(kernel, step, args, source)
                )
                known[key] = kernel.let(c_type(step.dtype), "t", text)
            values.append(known[key])
    return values[-1]


@functools.lru_cache(maxsize=1024)
def _factor_bits(formula: Formula) -> list[list[int]]:
    """For each step that multiplies integers, the widths that its factors can reach."""
    bounds = step_intervals(formula)
    return [
        [min(span_bits((int(bounds[n][0]), int(bounds[n][1]))), 64) for n in step.args]
        if step.operator == "mul" and step.dtype.kind in "iu"
        else []
        for step in formula.steps
    ]


def _multiply(kernel: KernelBuilder, step: Step, args: Sequence[str], bits: Sequence[int]) -> str:
    kernel.charge(costs.multiplier_cost(*bits))
    return _integer_product(step.dtype, args, bits)


def _integer_product(dtype: DType, factors: Sequence[str], bits: Sequence[int]) -> str:
    kind = c_type(dtype)
    if min(bits) > costs.SELECTED_BITS:
        return " * ".join(f"({kind}){factor}" for factor in factors)
    narrow, wide = factors if bits[0] < bits[1] else factors[::-1]
    once = f"({kind}){wide}"
    twice = f"({once} + {once})"
    # The upper of two bits is worth 2, or -2 where it is the sign.
    return (
        f"(({narrow} & 1 ? {once} : 0) + ({narrow} & 2 ? ({narrow} < 0 ? -{twice} : {twice}) : 0))"
    )


def _look_up(kernel: KernelBuilder, step: Step, index: str) -> str:
    word, depth = kernel.word(step.dtype, 1), len(step.entries)
    table = kernel.rom("table", word, depth, lambda: np.array(step.entries, step.dtype)[:, None])
    # Each unrolled lane reads a copy of its own. Declaring the ROM has counted one.
    copy = costs.memory_cost(word.bits, depth, kernel.board)
    kernel.charge(copy)
    kernel.resources += copy * -1
    return f"{table}[{index} & {depth - 1}].v[0]"


def _step(kernel: KernelBuilder, step: Step, args: Sequence[str], source: DType) -> str:
    if step.operator == "table":
        return _look_up(kernel, step, args[0])
    if step.operator in ("cast", "bitcast"):
        either = source if source.kind == "f" else step.dtype
        kernel.charge(costs.operator_cost(step.operator, either, kernel.board))
        text = (_cast if step.operator == "cast" else _bitcast)(args[0], source, step.dtype)
    else:
        text = operate(kernel, step.operator, source, *args)
    return text if step.operator in _EXACT_IN_HALF else round_to(step.dtype, text)


def neutral(combiner: Combiner, dtype: DType) -> str:
    lowest, highest = extremes(dtype)
    values: dict[Combiner, Scalar] = {"add": 0, "mul": 1, "min": highest, "max": lowest}
    return literal(values[combiner], dtype)


def tree(
    kernel: KernelBuilder, combiner: Combiner, dtype: DType, count: int, term: Callable[[str], str]
) -> str:
    """Combines `term(0)` to `term(count - 1)` in a balanced tree."""
    if count == 1:
        return term("0")
    terms = kernel.variable(kernel.word(dtype, count), "terms")
    with kernel.unrolled(count, "i") as i:
        kernel.line(f"{terms}.v[{i}] = {term(i)};")
    while count > 1:
        pairs, count = count // 2, count - count // 2
        with kernel.unrolled(pairs, "i") as i:
            left, right = f"{terms}.v[{i}]", f"{terms}.v[{linear((1, i), offset=count)}]"
            kernel.line(f"{left} = {operate(kernel, combiner, dtype, left, right)};")
    return f"{terms}.v[0]"


def dot(
    kernel: KernelBuilder,
    dtype: DType,
    count: int,
    factors: Callable[[str], tuple[str, str]],
    addend: str | None = None,
    factor_bits: tuple[int, int] = (32, 32),
) -> str:
    """`addend` plus the sum of `count` products. `factor_bits` sizes integer multipliers."""
    kind = c_type(dtype)

    def product(index: str) -> str:
        left, right = factors(index)
        if dtype.kind == "f":
            return f"{left} * {right}"
        return _integer_product(dtype, (left, right), factor_bits)

    if dtype.kind != "f":
        # Products are summed in pairs, which is the form that shares a DSP.
        kernel.charge(costs.multiplier_cost(*factor_bits) * (count + count % 2))
        total = kernel.variable(kind, "sum", addend or "0")
        if count > 1:
            with kernel.unrolled(count // 2, "i") as i:
                even, odd = linear((2, i)), linear((2, i), offset=1)
                kernel.line(f"{total} += {product(even)} + {product(odd)};")
        if count % 2:
            kernel.line(f"{total} += {product(str(count - 1))};")
        return total
    # n products need n adders at most, and each DSP holds one of each.
    kernel.charge(costs.multiply_add_cost(dtype, kernel.board) * count, count)
    chains = _CHAINS if count >= 2 * _CHAINS else 1
    sums = kernel.variable(kernel.word(dtype, chains), "sums")
    with kernel.unrolled(chains, "j") as j:
        kernel.line(f"{sums}.v[{j}] = {product(j)};")
    for rounds, width, first in (
        (count // chains - 1, chains, chains),
        (1, count % chains, count - count % chains),
    ):
        if rounds and width:
            with kernel.unrolled(rounds, "i") as i, kernel.unrolled(width, "j") as j:
                term = product(linear((chains, i), (1, j), offset=first))
                kernel.line(f"{sums}.v[{j}] += {term};")
    while (chains := chains // 2) > 0:
        with kernel.unrolled(chains, "j") as j:
            kernel.line(f"{sums}.v[{j}] += {sums}.v[{linear((1, j), offset=chains)}];")
    return kernel.let(kind, "sum", f"{sums}.v[0]" + (f" + ({addend})" if addend else ""))


def dot_latency(count: int, dtype: DType) -> int:
    if dtype.kind != "f":
        return costs.operator_latency("mul", dtype) + costs.tree_latency(count, dtype)
    # The build lets the offline compiler reassociate each chain into a tree.
    return 2 * costs.operator_latency("mul", dtype) + costs.tree_latency(count, dtype)
