"""The boards that a design can target."""

from dataclasses import dataclass

import numpy as np

from onnx_fpga.errors import ScheduleError


@dataclass(frozen=True)
class Board:
    """An FPGA board. `shell_aluts` and `shell_ram_blocks` are what its support package takes."""

    name: str
    alms: int
    dsps: int
    ram_blocks: int
    dram_gb_per_s: float
    dram_banks: int = 1
    clock_mhz: tuple[int, int] = (200, 300)
    shell_aluts: int = 0
    shell_ram_blocks: int = 0
    ram_block_bits: int = 20480
    dram_port_bits: int = 512
    hard_float: bool = True
    aoc_name: str | None = None

    def __post_init__(self) -> None:
        positive = "alms", "ram_blocks", "dram_gb_per_s", "dram_banks", "ram_block_bits"
        for field in positive:
            if not getattr(self, field) > 0:
                raise ScheduleError(f"board {self.name!r}: {field} must be positive")
        if self.dsps < 0 or self.free_aluts <= 0 or self.free_ram_blocks <= 0:
            raise ScheduleError(f"board {self.name!r} leaves no room for a design")
        if np.shape(self.clock_mhz) != (2,) or not 0 < self.clock_mhz[0] <= self.clock_mhz[1]:
            raise ScheduleError(f"board {self.name!r}: clock_mhz must be (lowest, highest)")
        if self.dram_port_bits < 256 or self.dram_port_bits.bit_count() != 1:
            raise ScheduleError(
                f"board {self.name!r}: dram_port_bits must be a power of two, 256 or more"
            )

    @property
    def free_aluts(self) -> int:
        return 2 * self.alms - self.shell_aluts

    @property
    def free_ram_blocks(self) -> int:
        return self.ram_blocks - self.shell_ram_blocks

    @property
    def dram_bytes_per_cycle(self) -> float:
        """At the middle of the clock range, and no more than the banks' ports carry."""
        per_cycle = self.dram_gb_per_s * 1000 / (sum(self.clock_mhz) / 2)
        return min(per_cycle, self.dram_banks * self.dram_port_bits / 8)


# Unconfirmed: pac_a10's bandwidth; agilex7's DSPs, RAM blocks, clock and shell (taken as pac_s10's
# clock and shell); that de10_nano has no hard floating point.
BOARDS = {
    board.name: board
    for board in (
        Board("pac_s10", 933_120, 5760, 11_721, 76.8, 4, (211, 316), 200_000, 467,
              aoc_name="pac_s10_dc"),
        Board("pac_a10", 427_200, 1518, 2713, 34.0, 2, (224, 289), 134_500, 397),
        Board("agilex7", 487_200, 4510, 7110, 38.4, 2, (211, 316), 200_000, 467),
        Board("de10_nano", 41_910, 112, 553, 6.4, 1, (100, 134), 4190, 36,
              ram_block_bits=10240, dram_port_bits=256, hard_float=False),
    )
}  # fmt: skip


def find_board(board: str | Board) -> Board:
    if isinstance(board, Board):
        return board
    if not isinstance(board, str) or board not in BOARDS:
        raise ScheduleError(
            f"unknown board {board!r}: use one of {', '.join(BOARDS)}, or an onnx_fpga.Board"
        )
    return BOARDS[board]
