"""The SYCL dialect. `template/support.hpp` has the pipes and pointers that it uses."""

from collections.abc import Sequence

from onnx_fpga.codegen.c.printer import CLanguage
from onnx_fpga.codegen.c.syntax import struct_name
from onnx_fpga.codegen.language import Fifo, Listing

CONSTANTS, KERNELS = "constants.hpp", "kernels.cpp"
_FENCE = "sycl::atomic_fence(sycl::memory_order::seq_cst, sycl::memory_scope::{});"
# To order its own pipe calls, a kernel need not show its stores to the rest of the device.
PIPE_FENCE, DRAM_FENCE = _FENCE.format("work_group"), _FENCE.format("device")


class Sycl(CLanguage):
    rom_qualifier = "static constexpr"

    def function_head(self, name: str, beat: str | None, is_shared: bool) -> str:
        if beat is None:
            return f"static void {name}(int steps)"
        pointer = f"Uncached<{beat}> dram" if is_shared else f"{beat} *dram"
        return f"static void {name}({pointer}, int steps, int words)"

    def array(self, attributes: Sequence[str], kind: str, declarator: str) -> str:
        return f"[[intel::fpga_{', intel::'.join(attributes)}]] {kind} {declarator}"

    def rom(self, attributes: Sequence[str], kind: str, declarator: str) -> str:
        return self.array(attributes, f"{self.rom_qualifier} {kind}", declarator)

    def ivdep(self, ram: str, distance: int) -> list[str]:
        return [f"[[intel::ivdep({ram}, {distance})]]"]

    def receive(self, fifo: Fifo) -> str:
        return f"{fifo.name}::read()"

    def send(self, fifo: Fifo, word: str) -> str:
        return f"{fifo.name}::write({word});"

    def fence(self, orders_dram: bool) -> list[str]:
        return [DRAM_FENCE if orders_dram else PIPE_FENCE]

    def bitcast(self, kind: str, value: str) -> str:
        return f"sycl::bit_cast<{kind}>({value})"

    def assemble(self, listing: Listing) -> dict[str, str]:
        """The bodies of the two files, which `project` completes."""
        pipes = (pipe(fifo.name, struct_name(fifo.word), fifo.depth) for fifo in listing.fifos)
        constants = [
            "\n".join(listing.section("structs").values()),
            *listing.section("roms").values(),
        ]
        code = ["\n".join(pipes), *listing.section("functions").values()]
        code += [printed.text for printed in listing.kernels]
        return {CONSTANTS: "\n\n".join(constants), KERNELS: "\n\n".join(code)}


def pipe(name: str, word: str, depth: int) -> str:
    return f"using {name} = Pipe<class {name}_id, {word}, {depth}>;"
