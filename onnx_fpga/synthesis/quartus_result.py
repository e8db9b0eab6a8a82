"""What Quartus made of a design."""

from dataclasses import asdict, dataclass
from typing import Any

from onnx_fpga.reporting.tables import format_table, printable


@dataclass(frozen=True)
class QuartusSynthesis:
    """A figure is None if no report has it. `slacks` has the worst slack of each kind of check in
    ns, over all clocks and corners. `clocks` has each clock's highest rate at its worst corner."""

    folder: str
    quartus_version: str | None
    part: str | None
    fitted: bool
    alms: int | None
    registers: int | None
    dsps: int | None
    ram_blocks: int | None
    slacks: dict[str, float]
    clocks: dict[str, float]
    bitstream: str | None

    @property
    def clock_mhz(self) -> float | None:
        return min(self.clocks.values(), default=None)

    @property
    def timing_met(self) -> bool | None:
        """The fitter reports success whatever the timing. None means that it was not analysed."""
        if not self.fitted or any(slack < 0 for slack in self.slacks.values()):
            return False
        return True if {"setup", "hold"} <= self.slacks.keys() else None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"clock_mhz": self.clock_mhz, "timing_met": self.timing_met}

    def __str__(self) -> str:
        figures = {
            "ALMs": self.alms,
            "Registers": self.registers,
            "DSPs": self.dsps,
            "RAM blocks": self.ram_blocks,
            "Highest clock rate, MHz": self.clock_mhz,
            **{f"Worst {kind} slack, ns": slack for kind, slack in self.slacks.items()},
        }
        rows = [[name, value] for name, value in figures.items() if value is not None]
        heading = f"Quartus {self.quartus_version or ''} for {self.part or 'an unnamed part'}"
        lines = [printable(heading), format_table(["Figure", "Fit"], rows), self._verdict()]
        return "\n\n".join(lines + [f"Bitstream: {self.bitstream}"] * bool(self.bitstream))

    __repr__ = __str__

    def _verdict(self) -> str:
        if not self.fitted:
            return "FAILED: the fitter did not place and route the design."
        if missed := [kind for kind, slack in self.slacks.items() if slack < 0]:
            return f"FAILED: timing is not met ({', '.join(missed)}). Try another seed."
        return "Timing is met." if self.timing_met else "No report shows whether timing is met."
