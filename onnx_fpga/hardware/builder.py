"""Writes the body of one kernel, and counts what it declares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from onnx_fpga.hardware import costs
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.costs import SAFE_DISTANCE, Resources
from onnx_fpga.hardware.syntax import Word
from onnx_fpga.ir.types import Array, DType


@dataclass(frozen=True)
class Rom:
    """A table of constant words. `values` runs only for the design that is chosen."""

    name: str
    word: Word
    depth: int
    values: Callable[[], Array] = field(repr=False)


class KernelBuilder:
    """A kernel is one flat loop over `step`, up to the argument `steps`. Its channels are called
    `in0`, `out0` and so on, and its DRAM buffer `dram`."""

    def __init__(self, name: str, board: Board, fenced: bool = False) -> None:
        self.name = name
        self.board = board
        self.resources = costs.KERNEL
        self.float_multipliers = 0
        self.private_bytes = 0
        self.words: dict[str, Word] = {}
        self.roms: list[Rom] = []
        self._fenced = fenced
        self._channel_calls = 0
        self._copies = 1
        self._names: Counter[str] = Counter()
        self._declarations: list[str] = []
        self._pragmas: list[str] = []
        self._body: list[str] = []

    @property
    def code(self) -> str:
        loop = "for (int step = 0; step < steps; ++step) {"
        return "\n".join([*self._declarations, *self._pragmas, loop, *self._body, "}"])

    def line(self, text: str) -> None:
        self._body.append(text)

    def fresh(self, hint: str) -> str:
        self._names[hint] += 1
        return hint if self._names[hint] == 1 else f"{hint}_{self._names[hint]}"

    def charge(self, cost: Resources, float_multipliers: int = 0) -> None:
        """Counts hardware once for every copy that the enclosing unrolled loops make."""
        self.resources += cost * self._copies
        self.float_multipliers += float_multipliers * self._copies

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        yield
        self.line("}")

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        if condition == "true":
            yield
        else:
            with self.block(f"if ({condition})"):
                yield

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        self._body[-1] = "} else {"
        yield
        self.line("}")

    @contextmanager
    def unrolled(self, count: int, hint: str = "lane") -> Iterator[str]:
        """`count` copies of the enclosed hardware. Yields the text of the copy's index."""
        if count == 1:
            yield "0"
            return
        index = self.fresh(hint)
        self.line("#pragma unroll")
        self._copies *= count
        with self.block(f"for (int {index} = 0; {index} < {count}; ++{index})"):
            yield index
        self._copies //= count

    def word(self, dtype: DType, lanes: int) -> Word:
        word = Word(dtype, lanes)
        self.words[str(word)] = word
        return word

    def let(self, kind: str | Word, hint: str, value: str) -> str:
        name = self.fresh(hint)
        self.line(f"const {kind} {name} = {value};")
        return name

    def variable(self, kind: str | Word, hint: str, value: str | None = None) -> str:
        """A value that lives for one iteration."""
        name = self.fresh(hint)
        self.line(f"{kind} {name};" if value is None else f"{kind} {name} = {value};")
        return name

    def counter(self, hint: str, initial: int = 0, kind: str = "int") -> str:
        """An integer that lives across iterations."""
        name = self.fresh(hint)
        self._declarations.append(f"{kind} {name} = {initial};")
        self.resources += costs.COUNTER
        return name

    def registers(self, hint: str, word: Word, count: int) -> str:
        """Zeroed words in flip-flops, which any number of readers and writers can reach."""
        name = self.fresh(hint)
        self._declarations.append(
            f"{word} __attribute__((register)) {name}[{count}] = {{{{{{0}}}}}};"
        )
        self.resources += Resources(aluts=word.bits * count / 2)
        self.private_bytes += word.bytes * count
        return name

    def memory(
        self, hint: str, word: Word, depth: int, readers: int = 1, distance: int = SAFE_DISTANCE
    ) -> str:
        """A RAM with one store, copied for each reader. The caller must keep a store and any
        other access to the same word at least `distance` iterations apart."""
        name = self.fresh(hint)
        self._declarations.append(f"{word} __attribute__((memory)) {name}[{depth}];")
        self._pragmas.append(f"#pragma ivdep safelen({distance}) array({name})")
        self.resources += costs.memory_cost(word.bits, depth, self.board) * readers
        self.private_bytes += word.bytes * depth
        return name

    def rom(self, hint: str, word: Word, depth: int, values: Callable[[], Array]) -> str:
        self.roms.append(Rom(f"{self.name}_{self.fresh(hint)}", word, depth, values))
        if depth > 1:  # A single word is wired in.
            self.resources += costs.memory_cost(word.bits, depth, self.board)
        return self.roms[-1].name

    def receive(self, port: int) -> str:
        """The expression that reads an input channel. Use it in the next line."""
        self._order_channel_call()
        return f"read_channel_intel(in{port})"

    def send(self, port: int, word: str) -> None:
        self._order_channel_call()
        self.line(f"write_channel_intel(out{port}, {word});")

    def _order_channel_call(self) -> None:
        if self._fenced and self._channel_calls:
            self.line("mem_fence(CLK_CHANNEL_MEM_FENCE);")
        self._channel_calls += 1
