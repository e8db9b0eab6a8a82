"""The results of a sweep, as a table, CSV and plot."""

import csv
import io
import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from onnx_fpga.errors import Error, missing_extra
from onnx_fpga.reporting.tables import format_table, printable
from onnx_fpga.saving.folder import replacing
from onnx_fpga.sweeps.point import Result


@dataclass(frozen=True)
class Sweep:
    results: tuple[Result, ...]

    @property
    def front(self) -> tuple[Result, ...]:
        """The Pareto front of each board: the designs that fit and miss no timing, and that no
        other beats in frames per second, DSPs and RAM blocks at once."""
        fitting = [
            result for result in self.results if result.fits and result.timing_met is not False
        ]
        return tuple(r for r in fitting if not any(_beats(other, r) for other in fitting))

    def to_csv(self) -> str:
        text, front = io.StringIO(), self.front
        columns = [*(field.name for field in fields(Result)), "on_front"]
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        for result in self.results:
            cells = {column: _inert(value) for column, value in asdict(result).items()}
            writer.writerow(cells | {"on_front": result in front})
        return text.getvalue()

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws frames per second against DSPs, with each board's front as a line."""
        try:
            from matplotlib.figure import Figure
        except ImportError:
            raise missing_extra("the plot needs matplotlib", "plot") from None
        figure, front = Figure(figsize=(7, 4.5), layout="constrained"), self.front
        if Path(path).suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
            raise Error(f"cannot draw {path}: name a picture, such as a .png, .svg or .pdf file")
        axes = figure.add_subplot(xlabel="DSPs", ylabel="Frames per second (estimate)")
        for board in dict.fromkeys(result.board for result in front):
            own = {(r.dsps, r.frames_per_second): r for r in self.results if r.board == board}
            best = sorted((r.dsps, r.frames_per_second) for r in front if r.board == board)
            (line,) = axes.plot(*zip(*best), "o-", label=printable(board).replace("$", r"\$"))
            if rest := [place for place, r in own.items() if r.fits and place not in best]:
                axes.plot(*zip(*rest), "x", color=line.get_color())
        axes.set(xlim=0, ylim=0, title="Pareto front (crosses are beaten designs)")
        axes.grid(alpha=0.3)
        if front:
            axes.legend()
        with replacing(Path(path)) as draft:
            figure.savefig(draft, dpi=120)

    def __str__(self) -> str:
        front = self.front
        rows = [
            [
                _title(r),
                *(r.cycles_per_frame, r.clock_mhz, r.frames_per_second, r.dsps, r.ram_blocks),
                "fit" if r.build else r.tool or "estimate",
                "front" if r in front else _flaw(r),
            ]
            for r in self.results
            if r.error is None
        ]
        headings = ["Point", "Cycles", "MHz", "Frames/s", "DSPs", "RAM", "From", ""]
        failures = [f"{_title(r)} failed: {printable(r.error)}" for r in self.results if r.error]
        return "\n".join([format_table(headings, rows), *failures])

    __repr__ = __str__


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula, unless a quote comes first."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def _flaw(result: Result) -> str:
    if result.timing_met is False:
        return "misses timing"
    return "" if result.fits else "does not fit"


def _title(result: Result) -> str:
    choices = {"dsps": result.dsp_budget, "cycles": result.cycle_budget, "seed": result.seed}
    given = (f"{name}={value}" for name, value in choices.items() if value is not None)
    return " ".join([result.board, *given])


def _beats(one: Result, other: Result) -> bool:
    ours, theirs = ((-r.frames_per_second, r.dsps, r.ram_blocks) for r in (one, other))
    return one.board == other.board and ours != theirs and all(a <= b for a, b in zip(ours, theirs))
