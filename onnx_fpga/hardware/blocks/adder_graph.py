"""A vector times a constant matrix, as shifts and additions at their least widths."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx_fpga.hardware.blocks.shared_sums import SharedSums, share_sums
from onnx_fpga.ir.types import INT32, INT64, Array, DType
from onnx_fpga.kernel.digits import trailing_zeros
from onnx_fpga.kernel.nodes import Place
from onnx_fpga.kernel.scalars import Constant, Linear, Scalar, apply
from onnx_fpga.kernel.types import Type

# Signed digits overshoot their number, so a partial sum may be some bits wider than the whole.
_HEADROOM = 8


def sum_dtype(largest: int) -> DType | None:
    """What C adds in, if the products' sizes add up to this. None if no type is wide enough."""
    return next((t for t in (INT32, INT64) if largest * _HEADROOM <= np.iinfo(t).max), None)


def times_constant(a: Scalar, b: Scalar) -> Scalar:
    """An integer product, which takes no multiplier if a factor is constant."""
    x, factor = (b, a) if isinstance(a, Constant) else (a, b)
    dtype = sum_dtype(max(-x.type.low, x.type.high) * abs(factor.type.low))
    if not isinstance(factor, Constant) or isinstance(x, Constant) or dtype is None:
        return apply("mul", a, b)
    sums = share_sums(np.array([[factor.value]], INT64))
    return AdderGraph([x], sums, dtype).column(0).cast(x.type.dtype)


@dataclass(frozen=True)
class _Addend:
    """`sign * (value << shift)`, behind `depth` adders. The value is the inputs times `factors`,
    plus `offset`, from which its exact range follows.

    An adder passes the low bits of its lower addend straight on, but only if it need not negate
    them. So a sum takes that addend's sign, and leaves the negation to a later adder. A sum that
    `is_anchor` stays positive, so that the last adder leaves nothing to negate.
    """

    value: Scalar
    factors: Array
    offset: int = 0
    depth: int = 0
    shift: int = 0
    sign: int = 1
    is_anchor: bool = False

    @property
    def rank(self) -> tuple[int, int, int]:
        """Adding the earliest first keeps the tree shallow, and neighbours keep it narrow."""
        return self.depth, self.shift + self.value.type.bits, self.shift


class AdderGraph:
    def __init__(self, inputs: Sequence[Scalar], sums: SharedSums, dtype: DType) -> None:
        self._sums, self._dtype = sums, dtype
        self._lows = np.array([x.type.low for x in inputs], INT64)
        self._highs = np.array([x.type.high for x in inputs], INT64)
        widened = [x.cast(dtype) for x in inputs]
        self._values = list(map(_Addend, widened, np.eye(len(inputs), dtype=INT64)))
        for low, high, shift, sign in sums.adders:
            shifted = replace(self._values[high], shift=shift, sign=sign)
            self._values.append(self._add(self._values[low], shifted, "shared"))

    def column(self, number: int, offset: int = 0) -> Scalar:
        """A column's sum, plus a constant."""
        addends = [
            replace(self._values[value], shift=shift, sign=sign)
            for shift, value, sign in self._sums.columns[number]
        ]
        if offset or all(addend.sign < 0 for addend in addends):
            shift = trailing_zeros(offset)
            constant = Constant.of(offset >> shift, self._dtype)
            addends.append(_Addend(constant, self._lows * 0, offset >> shift, shift=shift))
        anchor = max(n for n, addend in enumerate(addends) if addend.sign > 0)
        addends[anchor] = replace(addends[anchor], is_anchor=True)
        heap = sorted((addend.rank, n, addend) for n, addend in enumerate(addends))
        while len(heap) > 1:
            (_, n, a), (_, _, b) = heapq.heappop(heap), heapq.heappop(heap)
            both = self._add(a, b, "sum")
            heapq.heappush(heap, (both.rank, n, both))
        total = heap[0][-1]
        return self._raised(total) if total.shift else total.value

    def _raised(self, total: _Addend) -> Scalar:
        kind, factor = total.value.type, 1 << total.shift
        if isinstance(total.value, Constant):
            return Constant.of(kind.low * factor, self._dtype)
        raised = Type(self._dtype, kind.low * factor, kind.high * factor)
        return Linear(raised, Place(), (total.value,), (factor,), "sum")

    def _add(self, a: _Addend, b: _Addend, name: str) -> _Addend:
        low, high = (a, b) if (a.shift, -a.sign) <= (b.shift, -b.sign) else (b, a)
        is_anchor = a.is_anchor or b.is_anchor
        sign = 1 if is_anchor else low.sign
        parts = (low, low.sign * sign), (high, high.sign * sign << high.shift - low.shift)
        factors = low.factors * parts[0][1] + high.factors * parts[1][1]
        offset = sum(x.offset * by for x, by in parts)
        ends = factors * self._lows, factors * self._highs
        least, most = (int(end(*ends).sum()) + offset for end in (np.minimum, np.maximum))
        varying = [(x.value, by) for x, by in parts if not isinstance(x.value, Constant)]
        start = sum(x.value.type.low * by for x, by in parts if isinstance(x.value, Constant))
        value: Scalar = Constant.of(least, self._dtype)
        if least < most:
            terms, shifts = zip(*varying)
            value = Linear(Type(self._dtype, least, most), Place(start), terms, shifts, name)
        depth = max(a.depth, b.depth) + 1
        return _Addend(value, factors, offset, depth, low.shift, sign, is_anchor)
