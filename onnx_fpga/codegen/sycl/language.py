"""The SYCL dialect. `template/support.hpp` has the pipes and pointers that it uses."""

from onnx_fpga.codegen.c.dialect import Dialect
from onnx_fpga.codegen.c.printer import CLanguage
from onnx_fpga.codegen.c.syntax import struct_name
from onnx_fpga.codegen.language import Listing

CONSTANTS, KERNELS = "constants.hpp", "kernels.cpp"
_FENCE = "sycl::atomic_fence(sycl::memory_order::seq_cst, sycl::memory_scope::{});"
# To order its own pipe calls, a kernel need not show its stores to the rest of the device.
PIPE_FENCE, DRAM_FENCE = _FENCE.format("work_group"), _FENCE.format("device")


class Sycl(CLanguage):
    dialect = Dialect(
        head="static void {name}({parameters})",
        dram="{beat} *dram",
        shared_dram="Uncached<{beat}> dram",
        array="[[intel::fpga_{attributes}]] {kind} {declarator}",
        rom="[[intel::fpga_{attributes}]] static constexpr {kind} {declarator}",
        attribute_separator=", intel::",
        ivdep="[[intel::ivdep({ram}, {distance})]]",
        receive="{channel}::read()",
        send="{channel}::write({word});",
        channel_fence=(PIPE_FENCE,),
        dram_fence=(DRAM_FENCE,),
        bitcast="sycl::bit_cast<{kind}>({value})",
    )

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
