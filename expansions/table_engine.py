"""What the engines that index a table at run time share."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from onnx_fpga.expansions.engine import Knobs
from onnx_fpga.expansions.node_engine import NodeEngine
from onnx_fpga.hardware.blocks.space import Space
from onnx_fpga.ir.ops import Lookup, Scatter
from onnx_fpga.ir.stream import Walk
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import within
from onnx_fpga.kernel.scalars import Control


@dataclass(frozen=True, eq=False)
class TableEngine(NodeEngine):
    """Takes a batch of tables one by one, `lanes` elements of a row at a time."""

    op: Lookup | Scatter
    lanes: int

    @property
    @abstractmethod
    def _period(self) -> int:
        """The iterations for one table."""

    @property
    def parallelism(self) -> Knobs:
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
    def running(self, kernel: KernelBuilder, tick: Control) -> Iterator[None]:
        with kernel.when(within(tick, self.start, self.end)):
            yield
