"""Follows the number of samples through the constants that a model works out from shapes.

Each element of such a constant is fixed, or is a fixed multiple of the number of samples. Its
values for one sample and for SAMPLES tell which. Only ops that keep this true may read it.
"""

from collections.abc import Sequence

import numpy as np

from onnx_fpga.frontend.batches.samples import SAMPLES
from onnx_fpga.frontend.values.value import Value
from onnx_fpga.ir.graph import Tensor
from onnx_fpga.ir.types import FLOAT64, Array

_SOURCES = frozenset({"Shape", "Size"})
# These may have multiples in their first input only.
_MOVEMENTS = frozenset(
    {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather"}
    | {"ReduceProd", "Abs", "Neg"}
)
_ARITHMETIC = frozenset({"Concat", "Add", "Sub", "Mul"})
_ROUNDINGS = frozenset({"Cast", "CastLike", "Floor", "Ceil"})
_ORDERINGS = frozenset({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Min", "Max"})


class BatchSizes:
    def __init__(self) -> None:
        self._multiples: dict[Tensor, Array] = {}

    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and value.tensor in self._multiples

    def multiples(self, value: Value) -> Array:
        """Which elements grow with the number of samples."""
        return self._multiples.get(value.tensor, np.zeros(value.shape, bool))

    def follow(self, op_type: str, inputs: Sequence[Value], alone: Value, result: Value) -> bool:
        """Takes in a constant result, which is `alone` for one sample. False if it is not known
        for every number of samples."""
        if alone.constant is None or result.constant is None or alone.shape != result.shape:
            return False
        if result in self:
            return True
        if op_type not in _SOURCES and not any(x in self for x in inputs):
            return alone.constant.tobytes() == result.constant.tobytes()
        one, several = _numbers(alone), _numbers(result)
        grows = one != several
        if np.any(grows & (several != one * SAMPLES)) or not self._is_linear(
            op_type, inputs, result
        ):
            return False
        if grows.any():
            self._multiples[result.tensor] = grows
        return True

    def _is_linear(self, op_type: str, inputs: Sequence[Value], result: Value) -> bool:
        if op_type in _SOURCES | _ARITHMETIC:
            return True
        if op_type in _MOVEMENTS:
            return not any(x in self for x in inputs[1:])
        if op_type == "Where":
            return inputs[0] not in self
        if op_type in _ROUNDINGS:
            return self._is_exact(inputs[0], _numbers(result))
        if op_type == "Div":
            return self._is_exact(inputs[0], _numbers(result) * _numbers(inputs[1])) and bool(
                np.all(self.multiples(inputs[0]) >= self.multiples(inputs[1]))
            )
        if op_type in _ORDERINGS and len(inputs) == 2:
            return self._stays_ahead(*inputs) and self._stays_ahead(*inputs[::-1])
        return False

    def _is_exact(self, value: Value, restored: Array) -> bool:
        return not np.any(self.multiples(value) & (_numbers(value) != restored))

    def _stays_ahead(self, a: Value, b: Value) -> bool:
        """Whether each multiple in `a` has passed the fixed number in `b` from the start."""
        ahead = _numbers(a) / SAMPLES >= np.maximum(_numbers(b), 0)
        return bool(np.all(ahead | ~self.multiples(a) | self.multiples(b)))


def _numbers(value: Value) -> Array:
    return value.require_constant("shape").astype(FLOAT64)
