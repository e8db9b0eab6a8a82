"""The Verilog back end."""

import json
from dataclasses import asdict
from functools import cache
from pathlib import Path

from onnx_fpga.codegen.language import Language, Listing, Printed, Site
from onnx_fpga.codegen.verilog.datapath import FILES, LIBRARY
from onnx_fpga.codegen.verilog.kernel import KernelModule
from onnx_fpga.codegen.verilog.top import TopModule
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.targets.verilog.target import VerilogTarget, is_bare_port

# The widths of the design's ports. It is for `project`, and is not exported.
LAYOUT = "layout.json"
# The library modules that use others.
_USES = {"fifo": ["ram"], "dram_queue": ["fifo", "ram"], "dram_host": ["fifo", "ram"]}


@cache
def _target(port_bits: int, block_bits: int, stage_time: float = 1) -> VerilogTarget:
    """Printing depends on nothing else about the board."""
    board = Board("any", 1, 0, 1, 1, ram_block_bits=block_bits, dram_port_bits=port_bits)
    return VerilogTarget(board, stage_time)


class Verilog(Language):
    def print_kernel(self, site: Site) -> Printed:
        if is_bare_port(site.kernel):
            return Printed(site, "")
        target = _target(site.dram_port_bits, site.ram_block_bits, site.stage_time)
        module = KernelModule(site, target)
        return Printed(site, module.print(), dict(module.needs))

    def assemble(self, listing: Listing) -> dict[str, str]:
        target = _target(listing.dram_port_bits, listing.ram_block_bits)
        top = TopModule(listing, target)
        files = {f"{listing.name}.v": top.print(), **listing.section(FILES)}
        files |= {
            f"{listing.name}_{printed.site.name}.v": printed.text
            for printed in listing.kernels
            if printed.text
        }
        used = {*top.library_modules, *listing.section(LIBRARY)}
        for module in sorted(used.union(*(_USES.get(module, []) for module in used))):
            text = (Path(__file__).with_name("library") / f"{module}.v").read_text("utf-8")
            text = text.replace("BLOCK_NAME", target.memories.block_name)
            files[f"{listing.name}_{module}.v"] = text.replace("DESIGN_", f"{listing.name}_")
        return files | {LAYOUT: json.dumps({port.name: asdict(port) for port in top.ports})}
