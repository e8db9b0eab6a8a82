"""A Quartus project: a top level with a serial link if it can have one, else the bare block."""

from collections.abc import Mapping

from onnx_fpga.codegen.integration import registers
from onnx_fpga.codegen.integration.block import Block
from onnx_fpga.codegen.integration.mapped import mapped_sources, register_address_bits
from onnx_fpga.codegen.integration.rendering import render
from onnx_fpga.codegen.verilog.project import rtl_files
from onnx_fpga.hardware.boards import Board

PROJECT = "quartus"
_SERIAL_MODULES = "top", "serial_bridge", "uart"


def quartus_files(files: Mapping[str, bytes], board: Board, seed: int) -> dict[str, bytes]:
    """`files` are the block's own."""
    block = Block.of(files)
    # The top level has no DRAM controller.
    pins = None if block.memory else board.pins
    sources, templates = [path for path in block.files if path.endswith(".v")], {}
    if pins:
        templates = {f"board/{block.name}_{module}.v": f"{module}.v" for module in _SERIAL_MODULES}
        sources += [*mapped_sources(block), *templates]
    for suffix in "qpf", "qsf", "sdc":
        templates[f"{PROJECT}/{block.name}.{suffix}"] = f"project.{suffix}"
    values = {
        "board": board,
        "pins": pins,
        "seed": seed,
        "sources": sources,
        "registers": registers,
        "address_bits": register_address_bits(block),
        "clock_mhz": pins.clock_mhz if pins else board.clock_mhz[0],
    }
    # The ROMs read their images by bare file name, and Quartus looks in the project's folder.
    images = {f"{PROJECT}/{n}": data for n, data in rtl_files(files).items() if n.endswith(".mem")}
    return images | {path: render(kind, block, **values) for path, kind in templates.items()}
