"""The pins that a top level needs."""

import re
from dataclasses import dataclass

from onnx_fpga.errors import ScheduleError

# A receiver that samples in the middle of each of ten bits allows about twice this.
_RATE_ERROR = 0.02
_FEWEST_BIT_CYCLES = 4


def require_quartus_name(field: str, text: object, example: str) -> None:
    """Quartus's names need no other characters, and with these none can pass for Tcl."""
    allowed = r"[A-Za-z0-9][\w. -]*" if " " in example else r"\w+"
    if not isinstance(text, str) or not re.fullmatch(allowed, text, re.ASCII):
        raise ScheduleError(f"{field} is {text!r}: give a name as Quartus has it, like {example!r}")


@dataclass(frozen=True)
class Pins:
    """Package pins, such as "V11". The FPGA receives on `rx` and sends on `tx`. `reset` is a button
    that is low when pressed."""

    clock: str
    clock_mhz: float
    rx: str
    tx: str
    reset: str | None = None
    io_standard: str = "3.3-V LVTTL"
    baud: int = 115_200

    def __post_init__(self) -> None:
        fields = ["clock", "rx", "tx", *["reset"] * (self.reset is not None)]
        for field in fields:
            if isinstance(pin := getattr(self, field), str):
                object.__setattr__(self, field, pin.upper().removeprefix("PIN_"))
            require_quartus_name(f"the pin {field}", pin, "V11")
        if len({getattr(self, field) for field in fields}) < len(fields):
            raise ScheduleError(f"{', '.join(fields)} each need a pin of their own")
        require_quartus_name("io_standard", self.io_standard, "3.3-V LVTTL")
        if not all(isinstance(n, int | float) and 0 < n < 1e9 for n in (self.clock_mhz, self.baud)):
            raise ScheduleError("the pins' clock_mhz and baud must be positive numbers")
        cycles = self.bit_cycles
        error = abs(cycles * self.baud / (self.clock_mhz * 1e6) - 1)
        if cycles < _FEWEST_BIT_CYCLES or error > _RATE_ERROR:
            raise ScheduleError(
                f"a clock of {self.clock_mhz} MHz cannot make {self.baud} baud: a bit must last "
                f"{_FEWEST_BIT_CYCLES} or more whole cycles, to within {_RATE_ERROR:.0%}"
            )

    @property
    def bit_cycles(self) -> int:
        return round(self.clock_mhz * 1e6 / self.baud)
