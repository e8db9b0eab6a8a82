"""What Intel's offline compiler made of a design."""

from dataclasses import asdict, dataclass
from typing import Any

from onnx_fpga.reporting.tables import format_table


@dataclass(frozen=True)
class Loop:
    """`ii` is aoc's own text, such as `~1`, `>=1` or `n/a`."""

    kernel: str
    name: str
    line: int | None
    ii: str
    cause: str

    @property
    def has_ii_1(self) -> bool:
        return self.ii.lstrip("~") == "1"


@dataclass(frozen=True)
class Usage:
    """Resources of the whole device, with the board's shell."""

    dsps: float
    ram_blocks: float
    aluts: float


@dataclass(frozen=True)
class OurEstimate:
    """Our report's figures, with the board's shell added."""

    dsps: int
    ram_blocks: int
    aluts: tuple[int, int]
    clock_mhz: tuple[float, float]


@dataclass(frozen=True)
class Synthesis:
    """`dsps`, `ram_blocks` and `aluts` are the fit's after a full build, and otherwise aoc's
    estimates. Only a full build has a clock. `loops` is None without a loop report."""

    folder: str
    aoc_version: str | None
    dsps: float
    ram_blocks: float
    aluts: float
    clock_mhz: float | None
    aoc_estimate: Usage | None
    our_estimate: OurEstimate | None
    loops: tuple[Loop, ...] | None

    @property
    def slow_loops(self) -> tuple[Loop, ...]:
        """The loops that aoc does not show to start an iteration every cycle."""
        return tuple(loop for loop in self.loops or () if not loop.has_ii_1)

    def to_dict(self) -> dict[str, Any]:
        loops = None if self.loops is None else list(map(asdict, self.loops))
        return asdict(self) | {"loops": loops, "slow_loops": list(map(asdict, self.slow_loops))}

    def __str__(self) -> str:
        return "\n\n".join([f"Build: {self.folder}", self._resources(), self._loops()])

    __repr__ = __str__

    def _resources(self) -> str:
        fit = self if self.clock_mhz is not None else None
        sources = {"Our estimate": self.our_estimate, "aoc's estimate": self.aoc_estimate}
        columns = {title: found for title, found in {**sources, "Fit": fit}.items() if found}
        figures = {
            "dsps": "DSPs",
            "ram_blocks": "RAM blocks",
            "aluts": "Logic (ALUTs)",
            "clock_mhz": "Clock (MHz)",
        }
        rows = [
            [title, *(_figure(getattr(column, name, None)) for column in columns.values())]
            for name, title in figures.items()
        ]
        return format_table(["With the shell", *columns], rows)

    def _loops(self) -> str:
        if self.loops is None:
            return "The build has no loop report."
        if not self.slow_loops:
            return f"All {len(self.loops)} loops have II = 1."
        rows = [[x.kernel, x.name, str(x.line or ""), x.ii, x.cause] for x in self.slow_loops]
        return (
            f"{len(rows)} of {len(self.loops)} loops do not have II = 1, which our cycle counts "
            "assume:\n" + format_table(["Kernel", "Loop", "Line", "II", "Cause"], rows)
        )


def _figure(value: float | tuple[int, int] | None) -> str:
    if isinstance(value, tuple):
        return f"{value[0]:,} to {value[1]:,}"
    return "" if value is None else f"{value:,}"
