"""How far a design's tensors are from a reference's."""

from dataclasses import dataclass

import numpy as np

from onnx_fpga.ir.types import Array
from onnx_fpga.reporting.tables import format_table

# Room for sums that are taken in another order. Other types must be equal.
_TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-9}


@dataclass(frozen=True)
class Comparison:
    """One tensor, over all frames. `error` is the largest absolute difference, and `wrong` counts
    the values that are off by more than `allowed`."""

    tensor: str
    values: int
    wrong: int
    error: float
    allowed: float

    def __str__(self) -> str:
        return (
            f"{self.wrong:,} of {self.values:,} values are off, by up to {self.error:.3g} "
            f"where {self.allowed:.3g} is allowed"
        )


@dataclass(frozen=True)
class Ties:
    """Of a tensor's `values`, `count` were shown to lie on a tie, and `node` rounded them one step
    the other way in the design."""

    tensor: str
    node: str
    values: int
    count: int


@dataclass(frozen=True)
class Verification:
    """A design agreed with `reference` on every one of its `outputs`, once the reference had taken
    the design's side of the `ties`."""

    reference: str
    runner: str
    frames: int
    outputs: tuple[Comparison, ...]
    ties: tuple[Ties, ...] = ()

    def __str__(self) -> str:
        rows = [[c.tensor, c.values, f"{c.error:.3g}", f"{c.allowed:.3g}"] for c in self.outputs]
        frames = f"{self.frames:,} frame{'s' * (self.frames != 1)}"
        table = format_table(["Output", "Values", "Largest error", "Allowed"], rows)
        place = "in RTL" if self.runner == "rtl" else f"on the {self.runner}"
        lines = [f"The design {place} agrees with {self.reference} on {frames}", table]
        if self.ties:
            rows = [[ties.tensor, ties.node, ties.values, ties.count] for ties in self.ties]
            lines += [
                "\nThese values lie on a rounding tie, and are one step apart. Each later layer "
                "was checked on the design's own",
                format_table(["Tensor", "Node", "Values", "Ties"], rows),
            ]
        return "\n".join(lines)

    __repr__ = __str__


def compare(tensor: str, got: Array, want: Array, tolerance: float | None) -> Comparison:
    """`tolerance` is a share of the reference's largest finite magnitude. NaN matches only NaN."""
    share = _TOLERANCES.get(got.dtype.name, 0) if tolerance is None else tolerance
    if got.shape != want.shape:
        return Comparison(tensor, want.size, max(got.size, want.size, 1), np.inf, 0)
    ours, theirs = got.astype(np.float64), want.astype(np.float64)
    allowed = share * float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
    differs = (got != want.astype(got.dtype)) & ~(np.isnan(ours) & np.isnan(theirs))
    errors = np.nan_to_num(np.abs(ours[differs] - theirs[differs]), nan=np.inf, posinf=np.inf)
    if got.dtype.kind != "f":
        errors = np.maximum(errors, 1)  # float64 cannot tell large integers apart.
    wrong = int((errors > allowed).sum())
    return Comparison(tensor, want.size, wrong, float(errors.max(initial=0)), allowed)
