"""Integer circuits that equal a staircase: shifts, comparisons, a multiplier, or a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnx_fpga.ir.formula import Formula
from onnx_fpga.ir.types import FLOAT64, INT32, INT64, Array, narrowest_integer, span_bits
from onnx_fpga.transformations.graph.integers.shifts import shift_form
from onnx_fpga.transformations.graph.integers.staircases import Rewrite, Samples, Staircase

# Up to 4 bits of result, comparisons are smaller than a multiplier.
_MAX_LEVELS = 16
# Up to this many, they are smaller than a shift and a clamp too.
_FEW_LEVELS = 3
_MAX_TABLE_BITS = 8
_MAX_PATCHES = 8
_MAX_NUDGES = 1 << 16
_MAX_MULTIPLIER_BITS = 40
# Multipliers are first tried on about one in this many samples.
_THINNING = 61
# Keeps every product and offset well within int64.
_WORKING_BITS = 60
_UNBOUNDED = 1 << (_WORKING_BITS + 1)

apply = Formula.apply


def integer_form(wanted: Staircase) -> Staircase | None:
    """The cheapest formula without floats that gives the same result for every input.

    Where float32's rounding errors leave the steps too uneven for any circuit here, the result is
    that of float64, corrected where that is cheap. It differs only where those errors decide
    which way a value is rounded.
    """
    shifts = shift_form(wanted)
    if (samples := wanted.samples) is None:
        return shifts
    builders = [_copy, _comparisons, _multiply_shift, _table]
    builders.insert(1 + (len(samples.levels) <= _FEW_LEVELS), lambda *_: shifts)
    for build in builders:
        if (circuit := build(wanted, samples)) and not _misses(circuit, samples).any():
            return circuit
    if shifts:
        return _corrected(shifts, wanted)
    precise = wanted.in_float64()
    if (even := precise.samples) is None or not (circuit := _multiply_shift(precise, even)):
        return None
    return None if _misses(circuit, even).any() else _corrected(circuit, wanted)


def _misses(circuit: Staircase, samples: Samples) -> Array:
    """A circuit that is not a table is monotone, so the ends of a run vouch for all of it."""
    return np.asarray(circuit.evaluate(samples.channel, samples.inputs) != samples.result)


def _clamped(x: Formula, low: int, high: int) -> Formula:
    return apply("min", apply("max", x, low), high)


def _copy(wanted: Staircase, samples: Samples) -> Staircase | None:
    circuit = Rewrite(wanted)
    if len(wanted.types) > 1 or np.any(samples.inputs[0] != samples.result):
        return None
    return circuit.giving(circuit.input())


def _extreme(ufunc: np.ufunc, groups: Array, values: Array, count: int, start: int) -> Array:
    result = np.full(count, start, INT64)
    ufunc.at(result, groups, values)
    return result


def _comparisons(wanted: Staircase, samples: Samples) -> Staircase | None:
    if len(wanted.types) > 1 or not 1 < len(samples.levels) <= _MAX_LEVELS:
        return None
    circuit, (low, high) = Rewrite(wanted), wanted.spans[0]
    channels = np.arange(wanted.channels)
    falls = wanted.evaluate(channels, np.array([low])) > wanted.evaluate(channels, np.array([high]))
    # Inverting its bits turns a channel that falls into one that rises.
    flips, dtype = -falls.astype(INT64), narrowest_integer((min(low, ~high), max(high, ~low) + 1))
    x, inputs = circuit.input().cast(dtype), samples.inputs[0] ^ flips[samples.channel]
    if falls.any():
        x = apply("xor", x, circuit.constant(flips, dtype))
    never, levels = int(inputs.max()) + 1, samples.levels.tolist()
    result = Formula.literal(levels[0], wanted.formula.dtype)
    for level in levels[1:]:
        above = samples.result >= level
        first = _extreme(np.minimum, samples.channel[above], inputs[above], len(channels), never)
        reached = apply("le", circuit.constant(first, dtype), x)
        result = apply("select", reached, level, result)
    return circuit.giving(result)


def _table(wanted: Staircase, samples: Samples) -> Staircase | None:
    low, high = wanted.spans[0]
    bits = span_bits((0, high - low))
    if len(wanted.types) > 1 or wanted.channels > 1 or bits > _MAX_TABLE_BITS:
        return None
    circuit, inputs = Rewrite(wanted), np.arange(low, high + 1)
    entries = np.full(1 << bits, samples.levels[0], wanted.formula.dtype)
    entries[inputs % len(entries)] = wanted.evaluate(np.zeros_like(inputs), inputs[None])
    return circuit.giving(circuit.input().looked_up(entries))


@dataclass(frozen=True)
class _Line:
    """`(inputs . multipliers + offset) >> shift`, for each channel. An even result has the first
    of `offsets` and an odd one the second, which is how ties can round to even."""

    multipliers: Array
    offsets: Array
    shifts: Array


def _multiply_shift(wanted: Staircase, samples: Samples) -> Staircase | None:
    spans = _unsaturated(wanted, samples)
    inputs = samples.inputs.clip(*np.array(spans).T[:, :, None])
    samples, circuit = replace(samples, inputs=inputs), Rewrite(wanted)
    slopes = wanted.line[0]
    few = _telling(slopes, samples)
    if not (line := _fit(slopes, samples, few, False) or _fit(slopes, samples, few, True)):
        return None
    sizes = abs(inputs).max(axis=1) @ abs(line.multipliers) + abs(line.offsets).max(axis=0)
    dtype = INT32 if np.all((sizes < 1 << 30) & (line.shifts < 31)) else INT64
    base = line.offsets.min(axis=0)
    total, shift = circuit.constant(base, dtype), circuit.constant(line.shifts, dtype)
    for position, (span, multipliers) in enumerate(zip(spans, line.multipliers)):
        x, factor = circuit.input(position), circuit.constant(multipliers, dtype)
        # The clamp and the mask show the offline compiler how narrow the multiplier can be.
        if 0 <= multipliers.min() < multipliers.max():
            factor = apply("and", factor, (1 << int(multipliers.max()).bit_length()) - 1)
        x = _clamped(x, *span) if span_bits(span) < 8 * x.dtype.itemsize else x
        total = apply("add", apply("mul", x.cast(dtype), factor), total)
    if np.any(line.offsets != base):
        next_is_even = apply("eq", apply("and", apply("shr", total, shift), 1), 1)
        extras = (circuit.constant(offset - base, dtype) for offset in line.offsets)
        total = apply("add", total, apply("select", next_is_even, *extras))
    result = apply("shr", total, shift)
    return circuit.giving(_clamped(result, *samples.levels[[0, -1]].tolist()))


def _unsaturated(wanted: Staircase, samples: Samples) -> Sequence[tuple[int, int]]:
    """The part of a single input's span beyond which no channel's result changes."""
    if len(wanted.spans) > 1:
        return wanted.spans
    (low, high), channels, x = wanted.spans[0], np.arange(wanted.channels), samples.inputs[0]
    first, last = (wanted.evaluate(channels, np.array([end])) for end in (low, high))
    start = x[samples.result != first[samples.channel]].min(initial=high + 1) - 1
    end = x[samples.result != last[samples.channel]].max(initial=start - 1) + 1
    return [(int(start), int(end))]


def _fit(slopes: Array, samples: Samples, few: Samples, by_parity: bool) -> _Line | None:
    """Gives each channel the narrowest multipliers that put all of its samples on their step."""
    channels, levels = slopes.shape[1], (int(samples.levels[0]), int(samples.levels[-1]))
    line = _Line(*(np.zeros(s, INT64) for s in (slopes.shape, (2, channels), channels)))
    input_bits = int(abs(samples.inputs).max()).bit_length() + len(slopes)
    exponents = np.frexp(abs(slopes).max(axis=0))[1].astype(INT64)
    most = min(_MAX_MULTIPLIER_BITS, _WORKING_BITS - input_bits)
    if most < 0 or exponents.max() > _WORKING_BITS - input_bits:
        return None
    bits = np.zeros(channels, INT64)

    def fitting(some: Samples, tried: Array) -> Array:
        """Those of the channels `tried` for which `bits` are enough. The others get one more."""
        shifts = (bits - exponents).clip(0, _WORKING_BITS - 1 - span_bits(levels)) * (bits > 0)
        multipliers = np.rint(slopes * 2.0**shifts).astype(INT64)
        offsets, fits = _offsets(some, multipliers, shifts, levels, by_parity)
        line.multipliers[:], line.shifts[:] = multipliers, shifts
        line.offsets[:, tried] = offsets[:, tried]
        bits[tried & ~fits] += 1
        return tried & fits

    pending = np.ones(channels, bool)
    while pending.any():
        # Most multipliers fail on a few of the samples, which spares looking at the rest.
        doubted, some = pending.copy(), few
        while doubted.any():
            if bits.max() > most:
                return None
            doubted &= ~fitting(some := some.of(doubted), doubted)
        pending &= ~fitting(samples.of(pending), pending)
    return line


def _telling(slopes: Array, samples: Samples) -> Samples:
    """The samples that lie closest to the edges of their steps, and a few of the others."""
    channel, result, count = samples.channel, samples.result, slopes.shape[1]
    gaps = result.astype(FLOAT64)
    for x, slope in zip(samples.inputs, slopes):
        gaps -= x * slope[channel]
    close, kept = abs(slopes).max(axis=0).clip(None, 1) / _THINNING, np.zeros(len(result), bool)
    kept[::_THINNING] = True
    # A result that saturates has no edge on that side.
    for level in samples.levels[[0, -1]]:
        side, edges = np.where(result == level, -np.inf, gaps), np.full(count, -np.inf)
        np.maximum.at(edges, channel, side)
        kept |= side > (edges - close)[channel]
        gaps *= -1
    return samples.where(np.flatnonzero(kept))


def _offsets(
    samples: Samples, multipliers: Array, shifts: Array, levels: tuple[int, int], by_parity: bool
) -> tuple[Array, Array]:
    """The offsets of a `_Line`, and the channels for which there are any."""
    channel, result, count = samples.channel, samples.result, len(shifts)
    products = sum(x * own[channel] for x, own in zip(samples.inputs, multipliers))
    # A sample must reach its own step and stop short of the next, unless it saturates.
    own = (result << shifts[channel]) - products
    reaches = np.where(result > levels[0], own, -_UNBOUNDED)
    stops = np.where(result < levels[1], own + (1 << shifts)[channel] - 1, _UNBOUNDED)
    odd = result & 1
    lows = _extreme(np.maximum, odd * count + channel, reaches, 2 * count, -_UNBOUNDED)
    highs = _extreme(np.minimum, (1 - odd) * count + channel, stops, 2 * count, _UNBOUNDED)
    lows, highs = lows.reshape(2, count), highs.reshape(2, count)
    low, high = lows.max(axis=0), highs.min(axis=0)
    offsets = np.clip(np.clip(0, low, high), lows, highs)
    fits = (lows <= highs).all(axis=0) & (low - high < 1 << shifts) if by_parity else low <= high
    return offsets, fits


def _corrected(circuit: Staircase, wanted: Staircase) -> Staircase:
    if wanted.channels > 1 or (grid := wanted.grid()) is None:
        return circuit
    errors = grid.result - circuit.evaluate(grid.channel, grid.inputs)
    if np.count_nonzero(errors) <= _MAX_PATCHES:
        return _patched(circuit, grid.where(errors != 0))
    # One wide input is a sum, whose float32 answer depends on the order of its terms anyway.
    is_worth_it = len(wanted.types) > 1 and len(errors) <= _MAX_NUDGES and abs(errors).max() == 1
    return _nudged(circuit, errors, grid.levels) if is_worth_it else circuit


def _nudged(circuit: Staircase, errors: Array, levels: Array) -> Staircase:
    """Adds -1, 0 or 1 from a table with two bits for every point of the grid."""
    place = Formula.literal(0, INT32)
    for position, (dtype, (low, high)) in enumerate(zip(circuit.types, circuit.spans)):
        x = apply("sub", Formula.operand(position, dtype).cast(INT32), low)
        place = apply("add", apply("shl", place, (high - low).bit_length()), x) if position else x
    fields = (errors + 1).reshape([high - low + 1 for low, high in circuit.spans])
    fields = np.pad(fields, [(0, (1 << (n - 1).bit_length()) - n) for n in fields.shape])
    entries = (fields.reshape(-1, 4) << np.arange(0, 8, 2)).sum(axis=1).astype(np.uint8)
    entry = apply("shr", place, 2).looked_up(entries).cast(INT32)
    nudge = apply(
        "sub", apply("and", apply("shr", entry, apply("shl", apply("and", place, 3), 1)), 3), 1
    )
    result = _clamped(apply("add", circuit.formula.cast(INT32), nudge), levels[0], levels[-1])
    return replace(circuit, formula=result.cast(circuit.formula.dtype))


def _patched(circuit: Staircase, wrong: Samples) -> Staircase:
    """Recognises each point that is wrong, and puts in its answer."""
    result = circuit.formula
    for point, answer in zip(wrong.inputs.T.tolist(), wrong.result.tolist()):
        fixed = Formula.literal(answer, result.dtype)
        for position, (x, dtype) in enumerate(zip(point, circuit.types)):
            here = apply("eq", Formula.operand(position, dtype), x)
            fixed = apply("select", here, fixed, result)
        result = fixed
    return replace(circuit, formula=result)
