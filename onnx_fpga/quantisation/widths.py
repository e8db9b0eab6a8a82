"""The widths that a user gives, and a search for those left open."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import TypeAlias

from onnx_fpga.errors import InputError
from onnx_fpga.quantisation.network import Layer, step_name
from onnx_fpga.quantisation.writer import Widths, Writer

Bits: TypeAlias = int | Mapping[str, int] | None
# "weight_bits" or "activation_bits", and a layer or an input.
_Key: TypeAlias = tuple[str, str]

FEWEST_BITS, USUAL_BITS, MOST_BITS = 2, 8, 16
_WEIGHTS, _ACTIVATIONS = "weight_bits", "activation_bits"
_NAMES_SHOWN = 12


class Choice:
    """The widths that are fixed, and those that are open with the most costly first."""

    def __init__(self, writer: Writer, weight_bits: Bits, activation_bits: Bits) -> None:
        layers = list(dict.fromkeys(map(step_name, writer.layers)))
        self._keys = [(_WEIGHTS, n) for n in layers] + [(_ACTIVATIONS, n) for n in writer.owners]
        inner = [name for name in writer.owners if name in writer.placement.inner]
        # No multiplier reads the last results, so their width costs little.
        self._fixed = {(_ACTIVATIONS, n): MOST_BITS for n in writer.owners if n not in inner}
        self._fixed |= _checked(_WEIGHTS, weight_bits, layers, layers)
        self._fixed |= _checked(_ACTIVATIONS, activation_bits, inner, writer.owners)
        costs = Counter[_Key]()
        for step, sites in zip(writer.network.steps, writer.placement.sites):
            if isinstance(step, Layer):
                costs[_WEIGHTS, step_name(step)] += step.weights.size
                costs[_ACTIVATIONS, sites[0].owner] += step.weights.size
        self._open = [key for key in self._keys if key not in self._fixed]
        self._open.sort(key=lambda key: -costs[key])

    def uniform(self, bits: int) -> Widths:
        return self._widths([bits] * len(self._open))

    def narrowest(self, suffices: Callable[[Widths], bool]) -> Widths | None:
        """Starts a bit above the narrowest single width that suffices. Then takes a bit from each
        open width in turn, which keeps them balanced, until none can lose one."""

        @functools.cache
        def passes(bits: tuple[int, ...]) -> bool:
            return suffices(self._widths(bits))

        count = len(self._open)
        alike = [(bits,) * count for bits in range(FEWEST_BITS, MOST_BITS + 1)]
        if (first := next((n for n, bits in enumerate(alike) if passes(bits)), None)) is None:
            return None
        best = next(bits for bits in reversed(alike[first : first + 2]) if passes(bits))
        before = None
        while best != before:
            before = best
            for n in range(count):
                narrower = (*best[:n], best[n] - 1, *best[n + 1 :])
                if best[n] > FEWEST_BITS and passes(narrower):
                    best = narrower
        return self._widths(best)

    def _widths(self, open_bits: Sequence[int]) -> Widths:
        bits = self._fixed | dict(zip(self._open, open_bits))
        weights, activations = (
            {name: bits[kind, name] for kind, name in self._keys if kind == wanted}
            for wanted in (_WEIGHTS, _ACTIVATIONS)
        )
        return Widths(weights, activations)


def _checked(
    argument: str, given: Bits, usual: Sequence[str], known: Sequence[str]
) -> dict[_Key, int]:
    """One number goes to the `usual` names."""
    if given is None:
        return {}
    for bits in given.values() if isinstance(given, Mapping) else [given]:
        if not isinstance(bits, Integral) or not FEWEST_BITS <= bits <= MOST_BITS:
            raise InputError(
                f"{argument} has {bits!r}: use whole numbers from {FEWEST_BITS} to {MOST_BITS}"
            )
    named = given if isinstance(given, Mapping) else dict.fromkeys(usual, given)
    if unknown := [name for name in named if name not in known]:
        more = f" and {len(known) - _NAMES_SHOWN} more" * (len(known) > _NAMES_SHOWN)
        raise InputError(
            f"{argument} names {unknown[0]!r}, which has no such width. "
            f"Choose from {list(known[:_NAMES_SHOWN])}{more}"
        )
    return {(argument, name): int(bits) for name, bits in named.items()}
