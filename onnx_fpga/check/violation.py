"""A broken hardware rule."""

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Violation:
    """`rule` is a number from docs/architecture/hardware-check.md. `kernel` names a kernel or a
    helper function, and is empty at file scope."""

    rule: int
    kernel: str
    line: int
    message: str

    def __str__(self) -> str:
        place = f" in {self.kernel}" if self.kernel else ""
        return f"line {self.line}{place}: rule {self.rule}: {self.message}"
