"""Write a model or a saved design as a oneAPI project."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from onnx_fpga.errors import FolderError
from onnx_fpga.tools.commands import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_design(parser)
    parser.add_argument("--format", choices=["sycl"], default="sycl", help="the project's language")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="default: sycl, in the design's folder"
    )


def run(arguments: Namespace) -> None:
    design = options.design(arguments)
    if not (arguments.output or arguments.model.is_dir()):
        raise FolderError(f"{arguments.model} is not a saved design, so give a folder with -o")
    output = arguments.output or arguments.model / arguments.format
    design.export_sycl(output)
    print(f"Exported to {output}. `make` there builds it for Intel's emulator.")
