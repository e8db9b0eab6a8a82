"""Write a model or a saved design as Verilog, or as a oneAPI project."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from onnx_fpga.cli import options
from onnx_fpga.errors import FolderError


def add_arguments(parser: ArgumentParser) -> None:
    options.add_design(parser)
    parser.add_argument(
        "--format",
        choices=["sycl", "verilog"],
        help="default: verilog for a design of that target, else sycl",
    )
    parser.add_argument("--name", default="network", help="Verilog's top module (default: network)")
    parser.add_argument(
        "--no-bench", action="store_true", help="leave out the test bench, and its simulator run"
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="default: in the design's folder"
    )


def run(arguments: Namespace) -> None:
    if arguments.format and not (arguments.target or arguments.model.is_dir()):
        arguments.target = "verilog" if arguments.format == "verilog" else "opencl"
    design = options.design(arguments)
    language = arguments.format or ("verilog" if design.report().target == "verilog" else "sycl")
    if not (arguments.output or arguments.model.is_dir()):
        raise FolderError(f"{arguments.model} is not a saved design, so give a folder with -o")
    output = arguments.output or arguments.model / language
    if language == "verilog":
        design.export_verilog(output, arguments.name, bench=not arguments.no_bench)
        print(f"Exported to {output}. The block is in rtl/, and datasheet.md describes it.")
    else:
        design.export_sycl(output)
        print(f"Exported to {output}. `make` there builds it for Intel's emulator.")
