"""The cycles that a run of a design's kernels took."""

from dataclasses import asdict, dataclass
from typing import Any

from onnx_fpga.reporting.tables import format_table


@dataclass(frozen=True)
class KernelCount:
    """Cycles per frame of this kernel's replica, in the steady state. `first_frame_done` is the
    cycle at which the kernel finishes when one frame is sent alone."""

    name: str
    layer: str
    busy_cycles: float
    stalled_cycles: float
    latency_cycles: int
    first_frame_done: int


@dataclass(frozen=True)
class FifoCount:
    name: str
    depth: int
    peak: int


@dataclass(frozen=True)
class Simulation:
    """Where the `basis` is "counted", cycles come from the C simulator. They assume that every loop
    starts an iteration each cycle (II = 1), and each kernel's estimated `latency_cycles`. Where it
    is "measured", they come from the running Verilog's ports, and have no `kernels` or `fifos`."""

    cycles_per_frame: int
    latency_cycles: int
    kernels: tuple[KernelCount, ...]
    fifos: tuple[FifoCount, ...]
    basis: str = "counted"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        kernels = [
            [k.name, round(k.busy_cycles), round(k.stalled_cycles), k.latency_cycles]
            for k in self.kernels
        ]
        fifos = [[f.name, f.depth, f.peak] for f in self.fifos]
        tables = [
            format_table(["Kernel", "Busy", "Stalled", "Latency"], kernels),
            format_table(["FIFO", "Depth", "Peak"], fifos),
        ]
        headline = (
            f"{self.basis.capitalize()}: {self.cycles_per_frame:,} cycles per frame, and "
            f"{self.latency_cycles:,} until the first frame is out"
        )
        return "\n\n".join([headline, *tables * bool(kernels)])
