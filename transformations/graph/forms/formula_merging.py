"""Makes one formula of those that a layer has in several blocks.

Quantised blocks differ in more than their literals: each requantiser is the cheapest circuit for
its own scales. So the blocks share operators where they can, and the round picks their arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

import numpy as np

from onnx_fpga.ir.formula import Formula, Step
from onnx_fpga.ir.types import BOOL, INT32, Array, DType

# These cost no more than the select that would let two blocks share them.
_CHEAP = frozenset({"cast", "bitcast", "add", "sub", "and", "or", "xor", "not", "select"})


@dataclass(eq=False)
class _Unit:
    """An operator or an operand, with the step and the arguments of each round that uses it."""

    kind: Hashable
    steps: dict[int, Step] = field(default_factory=dict)
    arguments: list[dict[int, _Source]] = field(default_factory=list)

    def sources(self) -> set[_Unit]:
        return {x for own in self.arguments for x in own.values() if isinstance(x, _Unit)}


# A step stands for a literal.
_Source: TypeAlias = _Unit | Step


def merge_formulas(
    formulas: Sequence[Formula],
    kinds: Sequence[Sequence[Hashable]],
    operand: Callable[[Mapping[int, int]], Formula],
    by_round: Callable[[Array], Formula],
) -> Formula:
    """Operands may share a place if they have the same of `kinds`, which lists each round's.
    `operand` makes that place, from its position in the rounds that use it. `by_round` gives the
    round's entry of an array."""
    units: list[_Unit] = []
    results = {n: _place(formula, n, kinds[n], units) for n, formula in enumerate(formulas)}

    def varying(values: Mapping[int, float], dtype: DType) -> Formula:
        first = next(iter(values.values()))
        entries = np.array([values.get(n, first) for n in range(len(formulas))], dtype)
        is_fixed = len({entry.tobytes() for entry in entries}) == 1
        return Formula.literal(first, dtype) if is_fixed else by_round(entries)

    def chosen(sources: Mapping[int, _Source]) -> Formula:
        literals = {n: x for n, x in sources.items() if isinstance(x, Step)}
        options = list(dict.fromkeys(x for x in sources.values() if isinstance(x, _Unit)))
        if literals:
            dtype = next(iter(literals.values())).dtype
            result = varying({n: step.value for n, step in literals.items()}, dtype)
        else:
            result = built(options.pop(0))
        for unit in options:
            is_used = varying({n: x is unit for n, x in sources.items()}, BOOL)
            result = Formula.apply("select", is_used, built(unit), result)
        return result

    @cache
    def built(unit: _Unit) -> Formula:
        step = next(iter(unit.steps.values()))
        if step.operator == "check":  # It raises nothing in the rounds that lack it.
            passed = dict.fromkeys(range(len(formulas)), Step("literal", INT32))
            unit.arguments[0] = {**passed, **unit.arguments[0]}
        arguments = [*map(chosen, unit.arguments)]
        if step.operator == "operand":
            return operand({n: int(own.value) for n, own in unit.steps.items()})
        if step.operator != "table":
            return Formula.apply(step.operator, *arguments, dtype=step.dtype)
        entries = {n: np.array(own.entries, step.dtype).tobytes() for n, own in unit.steps.items()}
        tables, size, (index,) = [*dict.fromkeys(entries.values())], len(step.entries), arguments
        if tables[1:]:
            low = Formula.apply("and", index.cast(INT32), size - 1)
            start = varying({n: tables.index(own) * size for n, own in entries.items()}, INT32)
            index = Formula.apply("or", start, low)
        return index.looked_up(np.frombuffer(b"".join(tables), step.dtype))

    return chosen(results)


def _place(formula: Formula, number: int, kinds: Sequence[Hashable], units: list[_Unit]) -> _Source:
    """Adds one round's steps to the units, and gives its result."""
    placed: list[_Source] = []
    for step in formula.steps:
        if step.operator == "literal":
            placed.append(step)
            continue
        arguments = [placed[n] for n in step.args]
        own = kinds[int(step.value)] if step.operator == "operand" else len(step.entries)
        kind = step.operator, step.dtype, own, *(formula.steps[n].dtype for n in step.args)
        earlier = _ancestors(arguments)
        free = [x for x in units if x.kind == kind and number not in x.steps and x not in earlier]
        unit = max(free, key=lambda x: _agreement(x, arguments), default=None)
        if unit is None or (step.operator in _CHEAP and not _agreement(unit, arguments)):
            units.append(unit := _Unit(kind, arguments=[{} for _ in arguments]))
        unit.steps[number] = step
        for sources, argument in zip(unit.arguments, arguments):
            sources[number] = argument
        placed.append(unit)
    return placed[-1]


def _agreement(unit: _Unit, arguments: Sequence[_Source]) -> int:
    """How many arguments would need no further select. A literal counts for half."""
    return sum(
        2 * (x in known.values())
        if isinstance(x, _Unit)
        else any(isinstance(y, Step) for y in known.values())
        for known, x in zip(unit.arguments, arguments)
    )


def _ancestors(sources: Sequence[_Source]) -> set[_Unit]:
    found, waiting = set[_Unit](), {x for x in sources if isinstance(x, _Unit)}
    while waiting:
        found.add(unit := waiting.pop())
        waiting |= unit.sources() - found
    return found
