"""The little in which the dialects of C differ."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from onnx_fpga.codegen.language import Fifo


class Dialect(ABC):
    rom_qualifier: str
    # Where a kernel that can fault leaves its code, or 0, as it ends.
    fault_parameter = "int *fault"
    # What a loop does between two steps, besides counting.
    step_suffix = ""
    # Whether memories become hardware, and so are padded, banked and loaded in whole words.
    has_banks = True

    @abstractmethod
    def function_head(self, name: str, beat: str | None, is_shared: bool) -> str:
        """A kernel with a `beat` takes `dram`, which `is_shared` if another kernel changes it."""

    @abstractmethod
    def array(self, attributes: Sequence[str], kind: str, declarator: str) -> str:
        """`attributes` are spelt as in OpenCL. The first starts with "register" or "memory"."""

    @abstractmethod
    def rom(self, attributes: Sequence[str], kind: str, declarator: str) -> str: ...

    @abstractmethod
    def ivdep(self, ram: str, distance: int) -> list[str]: ...

    @abstractmethod
    def receive(self, fifo: Fifo) -> str: ...

    @abstractmethod
    def send(self, fifo: Fifo, word: str) -> str: ...

    @abstractmethod
    def fence(self, orders_dram: bool) -> list[str]: ...

    def bitcast(self, kind: str, value: str) -> str:
        return f"as_{kind}({value})"
