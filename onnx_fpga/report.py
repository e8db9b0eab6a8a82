"""A design's estimated speed and size."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from onnx_fpga.hardware.boards import Board
from onnx_fpga.ir.shape import Shape
from onnx_fpga.tables import format_table

_NAME_WIDTH = 44
REMEDY = "A larger board, smaller input shapes, a quantised model or fewer layers would help"


@dataclass(frozen=True)
class LayerReport:
    """One kernel of one replica, with the FIFOs that it writes."""

    name: str
    op_type: str
    engine: str
    shape: Shape
    dtype: str
    parallelism: dict[str, int | bool | str]
    cycles: int
    macs: int
    dsps: int
    ram_blocks: int
    logic_aluts: tuple[int, int]
    dram_bytes: int
    sources: tuple[int, ...]
    output_lanes: tuple[int, ...]
    fifo_depths: tuple[int, ...]

    @property
    def choices(self) -> str:
        """The parallelism, without what is at its least."""
        shown = (
            f"{k}={v}" for k, v in self.parallelism.items() if v is True or v not in (0, 1, "chip")
        )
        return " ".join(shown)


@dataclass(frozen=True)
class PassReport:
    """How many nodes of each kind a transformation removed and added."""

    name: str
    removed: dict[str, int]
    added: dict[str, int]


@dataclass(frozen=True)
class Report:
    """Estimates, made without Intel's offline compiler. Totals cover all replicas, and leave out
    the board's shell. `shortages` says why a design does not fit, and `limited_by` why it is
    no faster: "compute" (DSPs), "RAM", "bandwidth", "logic", or the request itself."""

    board: Board
    cycles_per_frame: int
    macs_per_frame: int
    dsps: int
    ram_blocks: int
    logic_aluts: tuple[int, int]
    dram_bytes_per_frame: int
    replicas: int
    limited_by: str
    shortages: tuple[str, ...]
    notes: tuple[str, ...]
    layers: tuple[LayerReport, ...]
    transformations: tuple[PassReport, ...]

    @property
    def fits(self) -> bool:
        return not self.shortages

    @property
    def dsp_efficiency(self) -> float:
        """Multiply-adds per DSP and cycle."""
        return self.macs_per_frame / (self.dsps * self.cycles_per_frame) if self.dsps else 0

    def to_dict(self) -> dict[str, Any]:
        content: dict[str, Any] = _plain(asdict(self))
        return content | {"fits": self.fits, "dsp_efficiency": self.dsp_efficiency}

    def __str__(self) -> str:
        return "\n\n".join([self._layer_table(), self._summary()])

    def __repr__(self) -> str:
        return str(self)

    def _layer_table(self) -> str:
        slowest = max((layer.cycles for layer in self.layers), default=0)
        rows = [
            [
                _shortened(layer.name),
                layer.engine,
                f"{layer.dtype}{layer.shape}",
                layer.choices,
                layer.cycles,
                "*" * (layer.cycles == slowest),
                layer.dsps,
                layer.ram_blocks,
                max(layer.fifo_depths, default=0),
            ]
            for layer in self.layers
        ]
        headings = ["Layer", "Engine", "Result", "Parallelism", "Cycles", "", "DSPs", "RAM", "FIFO"]
        return format_table(headings, rows)

    def _summary(self) -> str:
        board, (low, high) = self.board, self.logic_aluts
        slow, fast = (round(mhz * 1e6 / self.cycles_per_frame) for mhz in board.clock_mhz)
        copies = f", over {self.replicas} replicas of the layers above" * (self.replicas > 1)
        clock = f"{board.clock_mhz[0]} to {board.clock_mhz[1]} MHz"
        rows = [
            ["Cycles per frame", f"{self.cycles_per_frame:,}{copies}"],
            ["Limited by", self.limited_by],
            ["Frames per second", f"{slow:,} to {fast:,} at {clock}"],
            [
                "Multiply-adds",
                f"{self.macs_per_frame:,}, or {self.dsp_efficiency:.2f} per DSP-cycle",
            ],
            ["DSPs", f"{self.dsps:,} of {board.dsps:,}"],
            ["RAM blocks", f"{self.ram_blocks:,} of {board.free_ram_blocks:,}"],
            ["Logic (ALUTs)", f"{low:,} to {high:,} of {board.free_aluts:,}"],
            ["DRAM per frame", f"{self.dram_bytes_per_frame:,} bytes"],
            ["Fits", "yes" if self.fits else f"no: {'; '.join(self.shortages)}. {REMEDY}"],
            *(["Note", note] for note in self.notes),
        ]
        return format_table(["Estimates for", board.name], rows)


def _shortened(name: str) -> str:
    """Converters join the names of every node that they fuse. The end tells them apart."""
    return name if len(name) <= _NAME_WIDTH else "..." + name[3 - _NAME_WIDTH :]


def _plain(value: Any) -> Any:
    """The same content in JSON's types."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value
