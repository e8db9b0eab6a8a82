"""Compile a model, and save the design in a folder."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from onnx_fpga.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_design(parser)
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="the design's folder"
    )


def run(arguments: Namespace) -> None:
    design = options.design(arguments)
    design.save(arguments.output)
    print(f"{design.report()}\n\nSaved in {arguments.output}")
