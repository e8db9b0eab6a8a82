"""Running totals that never make the pipeline wait for an adder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from onnx_fpga.hardware import costs
from onnx_fpga.hardware.arithmetic import neutral, operate, tree
from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.costs import SAFE_DISTANCE
from onnx_fpga.hardware.space import Space
from onnx_fpga.hardware.syntax import linear
from onnx_fpga.ir.ops import Combiner
from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.ir.types import DType


def settling_time(combiner: Combiner, dtype: DType) -> int:
    """The iterations that must pass before a total is used again."""
    return SAFE_DISTANCE if dtype.kind == "f" or combiner == "mul" else 1


def resting_spaces(space: Space, rounds: range, combiner: Combiner, dtype: DType) -> list[Space]:
    """A space whose axes `rounds` accumulate and, where a round is too short for the adder, the
    same space with a rest after each round. Resting spends cycles to save adders."""
    if space.count(rounds) == 1 or space.ticks[rounds[-1]] >= settling_time(combiner, dtype):
        return [space]
    idle = SAFE_DISTANCE - space.ticks[rounds[-1]]
    return [space, replace(space, idle_axis=rounds[-1], idle=idle)]


@dataclass(frozen=True)
class Accumulator:
    """Combines `rounds` words into each of `folds` totals. A round visits every fold in turn, and
    takes `period` iterations.

    A long round keeps its totals in RAM. A short one would meet a total that is still in the
    adder, so rounds take turns at several partial totals, held in a shift register.
    """

    combiner: Combiner
    dtype: DType
    lanes: int
    rounds: int
    folds: int
    period: int
    # The words are bare products, whose DSPs have an adder to spare.
    is_fused: bool = False

    @property
    def partials(self) -> int:
        if self.period >= SAFE_DISTANCE:
            return 1
        return min(self.rounds, ceil_div(settling_time(self.combiner, self.dtype), self.folds))

    @property
    def latency(self) -> int:
        return costs.tree_latency(2 * self.partials, self.dtype) if self.rounds > 1 else 0

    def add(self, kernel: KernelBuilder, terms: str, round_: str, fold: str) -> str:
        """Takes in a word, and gives the running total. Only for a single partial total."""
        with self._running(kernel, terms, round_, fold) as (total, _):
            return total

    @contextmanager
    def total(self, kernel: KernelBuilder, terms: str, round_: str, fold: str) -> Iterator[str]:
        """Takes in a word. The enclosed code runs in the last round, on the finished total."""
        last = f"{round_} == {self.rounds - 1}" if self.rounds > 1 else "true"
        with self._running(kernel, terms, round_, fold) as (total, history), kernel.when(last):
            if self.partials > 1:
                merged = kernel.variable(kernel.word(self.dtype, self.lanes), "merged")
                with kernel.unrolled(self.lanes) as lane:
                    value = tree(
                        kernel, self.combiner, self.dtype, self.partials,
                        lambda i: f"{history}[{linear((self.folds, i))}].v[{lane}]",
                    )  # fmt: skip
                    kernel.line(f"{merged}.v[{lane}] = {value};")
                total = merged
            yield total

    @contextmanager
    def _running(
        self, kernel: KernelBuilder, terms: str, round_: str, fold: str
    ) -> Iterator[tuple[str, str]]:
        if self.rounds == 1:
            yield terms, ""
            return
        word = kernel.word(self.dtype, self.lanes)
        if self.period >= SAFE_DISTANCE:
            totals = kernel.memory("totals", word, self.folds)
            total = self._combine(kernel, terms, f"{totals}[{fold}]", round_)
            kernel.line(f"{totals}[{fold}] = {total};")
            yield total, totals
            return
        # With a partial total for every round, nothing is fed back: the register only delays.
        feeds_back = self.partials < self.rounds
        length = self.partials * self.folds
        history = kernel.registers("partials", word, length)
        oldest = f"{history}[{length - 1}]"
        total = self._combine(kernel, terms, oldest, round_) if feeds_back else terms
        if length > 1:
            with kernel.unrolled(length - 1, "i") as i:
                newer, older = (linear((-1, i), offset=length - n) for n in (2, 1))
                kernel.line(f"{history}[{older}] = {history}[{newer}];")
        kernel.line(f"{history}[0] = {total};")
        yield total, history

    def _combine(self, kernel: KernelBuilder, terms: str, before: str, round_: str) -> str:
        word = kernel.word(self.dtype, self.lanes)
        total = kernel.variable(word, "total")
        with kernel.unrolled(self.lanes) as lane:
            start = neutral(self.combiner, self.dtype)
            earlier = f"({round_} < {self.partials} ? {start} : {before}.v[{lane}])"
            term = f"{terms}.v[{lane}]"
            if self.is_fused and self.dtype.kind == "f":
                value = f"{term} + {earlier}"
            else:
                value = operate(kernel, self.combiner, self.dtype, term, earlier)
            kernel.line(f"{total}.v[{lane}] = {value};")
        return total
