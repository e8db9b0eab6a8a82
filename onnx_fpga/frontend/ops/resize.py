"""Resize and Upsample, one axis at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.integers import dequantise, per_tensor, without_zero
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values import limits
from onnx_fpga.frontend.values.builder import current, require, require_choice
from onnx_fpga.frontend.values.value import Scaled, Value, apply, clamp, integers, where
from onnx_fpga.ir.types import (
    EXACT_BITS,
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    extremes,
    narrowest_integer,
    working_type,
)

_TRANSFORMATIONS = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    "tf_half_pixel_for_nn", "tf_crop_and_resize",
)  # fmt: skip
_LARGEST_DENOMINATOR = 1024
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class Stretch:
    """One axis going from `old` to `new` elements. `region` is the part of it to crop."""

    axis: int
    old: int
    new: int
    scale: float
    region: tuple[float, float] = (0.0, 1.0)

    def sources(self, transformation: str, dtype: DType) -> Array:
        """Where each new element lies among the old ones."""
        places: Array = tensors.positions(self.new).astype(dtype)
        span, (start, end) = self.old - 1, self.region
        match transformation:
            case "asymmetric":
                places = places / self.scale
            case "align_corners":
                places = places * span / max(self.new - 1, 1)
            case "tf_half_pixel_for_nn":
                places = (places + 0.5) / self.scale
            case "tf_crop_and_resize" if self.new == 1:
                places = places + (start + end) / 2 * span
            case "tf_crop_and_resize":
                places = places * (end - start) * span / (self.new - 1) + start * span
            case "half_pixel_symmetric":
                places = (places + 0.5 - self.new / 2) / self.scale + span / 2
            case _ if transformation == "half_pixel" or self.new > 1:
                places = (places + 0.5) / self.scale - 0.5
        return places


@dataclass(frozen=True)
class Filter:
    mode: str
    cubic_coeff_a: float
    antialias: int
    exclude_outside: int

    def weights(self, distances: Array) -> Array:
        d, a = np.abs(distances), self.cubic_coeff_a
        if self.mode == "linear":
            return np.asarray(np.maximum(1 - d, 0))
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        return np.asarray(np.select([d < 1, d < 2], [near, far]))

    def apply(self, x: Value, stretch: Stretch, sources: Array) -> Value:
        # Antialiasing widens the filter by as much as the axis shrinks.
        density = min(stretch.scale, 1.0) if self.antialias else 1.0
        reach = math.ceil((1 if self.mode == "linear" else 2) / density)
        limits.check_table(2 * reach * stretch.new)
        taps = np.floor(sources).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
        weights = self.weights((taps - sources) * density)
        if self.exclude_outside:
            weights = weights * ((taps >= 0) & (taps < stretch.old))
        totals = weights.sum(axis=0)
        weights = weights / np.where(totals == 0, 1, totals)
        rows = [(tap.clip(0, stretch.old - 1), own) for tap, own in zip(taps, weights) if own.any()]

        def mixed(values: Value, unit: float) -> Value:
            terms = [
                tensors.take(values, stretch.axis, tap)
                * tensors.along(Value.of(_in_units(own, unit), values.dtype), stretch.axis, x.rank)
                for tap, own in rows
            ]
            return sum(terms[1:], terms[0])

        if (scaled := per_tensor(x)) and (unit := _common_denominator(weights)):
            codes = without_zero(scaled)
            reach = max(map(abs, codes.tensor.span)) * abs(weights).sum(axis=0).max() * unit
            if reach < 2**EXACT_BITS:
                total = mixed(
                    codes.cast(narrowest_integer((-math.ceil(reach), math.ceil(reach)))), unit
                )
                return Scaled(total, scaled.scale / unit, 0, x.dtype).dequantised()
        return mixed(x, 0)


def _in_units(weights: Array, unit: float) -> Array:
    return np.rint(weights * unit) if unit else weights


def _common_denominator(weights: Array) -> int:
    """The least that makes them all whole numbers, to within float32's rounding. Else 0."""
    distinct = np.unique(weights)
    fitting = (
        n
        for n in range(1, _LARGEST_DENOMINATOR)
        if abs(np.rint(distinct * n) / n - distinct).max() < 1e-6
    )
    return next(fitting, 0)


def _floats(given: Value | Sequence[float] | None, role: str) -> list[float]:
    if isinstance(given, Value):
        return [float(number) for number in given.require_constant(role).flat]
    return list(given or ())


def _new_sizes(
    old: Sequence[int], scales: Sequence[float], sizes: Sequence[int], policy: str
) -> tuple[Sequence[int], Sequence[float]]:
    require_choice("keep_aspect_ratio_policy", policy, ["stretch", "not_larger", "not_smaller"])
    require(
        sorted([len(scales), len(sizes)]) == [0, len(old)] and min([*scales, *sizes]) > 0,
        f"it needs either {len(old)} positive scales or {len(old)} positive sizes",
    )
    if scales:
        # A product in float32, as in shape inference: 10 * 0.7 is 7 there, and 6.99... in float64.
        return [int(np.float32(size) * np.float32(s)) for size, s in zip(old, scales)], scales
    scales = [new / size for new, size in zip(sizes, old)]
    if policy == "stretch":
        return sizes, scales
    common = min(scales) if policy == "not_larger" else max(scales)
    return [int(size * common + 0.5) for size in old], [common] * len(old)


def _resample(
    x: Value, stretches: Sequence[Stretch], transformation: str, sampler: Filter | str
) -> Value:
    """`sampler` is a filter, or how to round to the nearest element."""
    dtype, is_filtered = x.dtype, isinstance(sampler, Filter)
    if is_filtered and dtype.kind != "f" and dtype.itemsize < 4:
        x = dequantise(x, Value.of(1), Value.of(0), FLOAT32)
    elif is_filtered:
        x = x.cast(working_type(dtype) if dtype.kind == "f" else FLOAT64)
    for stretch in stretches:
        if (stretch.scale, stretch.region) == (1, (0, 1)):
            continue
        # Runtimes find them in float32, which decides ties, and shows on a long axis.
        sources = stretch.sources(transformation, FLOAT32)
        if isinstance(sampler, Filter):
            x = sampler.apply(x, stretch, sources.astype(FLOAT64))
        else:
            nearest = _ROUNDINGS[sampler](sources)
            x = tensors.take(x, stretch.axis, nearest.astype(np.int64).clip(0, stretch.old - 1))
    if is_filtered and dtype.kind != "f":
        x = clamp(apply("rint", x), *extremes(dtype))
    return x.cast(dtype)


@built_in("Resize")
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if current().opset < 11:
        # The second input was then the scales.
        return upsample(x, roi, mode=mode)
    transformation = coordinate_transformation_mode
    require_choice("mode", mode, ["nearest", "linear", "cubic"])
    require_choice("nearest_mode", nearest_mode, list(_ROUNDINGS))
    require_choice("coordinate_transformation_mode", transformation, _TRANSFORMATIONS)
    axes = tensors.checked_axes(axes or range(x.rank), x.rank)
    old = [x.shape[axis] for axis in axes]
    wanted = [] if sizes is None else integers(sizes, "sizes")
    new, factors = _new_sizes(old, _floats(scales, "scales"), wanted, keep_aspect_ratio_policy)
    crops = transformation == "tf_crop_and_resize"
    corners = _floats(roi if crops else None, "roi") or [0.0] * len(axes) + [1.0] * len(axes)
    regions = zip(corners[: len(axes)], corners[len(axes) :])
    stretches = [Stretch(*fields) for fields in zip(axes, old, new, factors, regions, strict=True)]
    smooth = Filter(mode, cubic_coeff_a, antialias, exclude_outside)
    y = _resample(x, stretches, transformation, nearest_mode if mode == "nearest" else smooth)
    return _extrapolated(y, stretches, extrapolation_value) if crops else y


def _extrapolated(y: Value, stretches: Sequence[Stretch], fill: float) -> Value:
    for stretch in stretches:
        sources = stretch.sources("tf_crop_and_resize", FLOAT64)
        if (outside := (sources < 0) | (sources > stretch.old - 1)).any():
            mask = tensors.along(Value.of(outside), stretch.axis, y.rank)
            y = where(mask, Value.of(fill).cast(y.dtype), y)
    return y


@built_in("Upsample")
def upsample(x: Value, scales: Value | Sequence[float] | None, *, mode: str = "nearest") -> Value:
    require_choice("mode", mode, ["nearest", "linear", "bilinear"])
    new, factors = _new_sizes(x.shape, _floats(scales, "scales"), [], "stretch")
    for axis, (size, scale) in enumerate(zip(new, factors)):
        rounding = "ceil" if scale < 1 else "floor"
        sampler = rounding if mode == "nearest" else Filter("linear", 0, 0, 0)
        x = _resample(x, [Stretch(axis, x.shape[axis], size, scale)], "asymmetric", sampler)
    return x
