"""What the engines that index a table at run time share."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.costs import Resources
from onnx_fpga.hardware.engine import Engine, Knobs
from onnx_fpga.hardware.space import Space
from onnx_fpga.hardware.syntax import linear
from onnx_fpga.ir.ops import Lookup, Scatter
from onnx_fpga.ir.stream import Walk


def row_address(kernel: KernelBuilder, index: str, entries: int, folds: int, fold: str) -> str:
    """The word `fold` of the row that an index names, or of the nearest row."""
    wanted = kernel.let("long", "wanted", f"{index}.v[0]")
    last = entries - 1
    row = kernel.let("int", "row", f"{wanted} < 0 ? 0 : {wanted} > {last} ? {last} : {wanted}")
    kernel.charge(Resources(aluts=128 + 32 * folds.bit_count()))
    return linear((folds, row), (1, fold))


@dataclass(frozen=True, eq=False)
class TableEngine(Engine):
    """Takes a batch of tables one by one, `lanes` elements of a row at a time."""

    op: Lookup | Scatter
    lanes: int

    @property
    @abstractmethod
    def _period(self) -> int:
        """The iterations for one table."""

    @property
    def knobs(self) -> Knobs:
        return {"lanes": self.lanes}

    @property
    def width(self) -> int:
        return self.lanes

    @property
    def iterations(self) -> int:
        return self.op.table[0] * self._period


class Phase:
    """A pass over [rows, width] in each of `batch` periods, from iteration `start` of the period.
    Each row takes `row_ticks` iterations."""

    def __init__(self, shape: tuple[int, int, int], lanes: int, start: int, row_ticks: int = 0):
        self.shape, self.lanes, self.start = shape, lanes, start
        self.folds = shape[2] // lanes
        self.row_ticks = max(row_ticks, self.folds)
        self.end = start + shape[1] * self.row_ticks

    def walk(self, period: int, with_width: bool = True) -> Walk:
        """The walk over the rows' words or, without the width, over one index for each row."""
        rows = Space(self.shape, (1, 1, self.lanes), 1, self.row_ticks - self.folds)
        return rows.walk(range(2 + with_width)).spread(0, period).at(self.start)

    @contextmanager
    def running(self, kernel: KernelBuilder, tick: str) -> Iterator[None]:
        with kernel.when(f"{tick} >= {self.start} && {tick} < {self.end}"):
            yield
