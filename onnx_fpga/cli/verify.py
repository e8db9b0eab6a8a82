"""Compare a design with a reference, and name the first tensor that differs."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from onnx_fpga.cli import options
from onnx_fpga.cli.arrays import read_inputs
from onnx_fpga.errors import ModelError


def add_arguments(parser: ArgumentParser) -> None:
    options.add_design(parser)
    options.add_inputs(parser)
    parser.add_argument(
        "--model",
        dest="original",
        type=Path,
        metavar="FILE",
        help="the ONNX file to compare with, which a saved design needs",
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="SHARE",
        help="the error allowed, as a share of a tensor's largest value (default: by its type)",
    )
    options.add_runner(parser)
    parser.epilog = "With no INPUT, it uses seeded ones. The exit status is 1 on a mismatch."


def run(arguments: Namespace) -> None:
    if arguments.model.is_dir() and not arguments.original:
        raise ModelError("a saved design does not hold its ONNX file; name that with --model")
    design = options.design(arguments)
    names = [spec.name for spec in design.inputs]
    feeds = read_inputs(arguments.inputs, names) if arguments.inputs else None
    runner, tolerance = arguments.runner, arguments.tolerance
    print(design.verify(feeds, model=arguments.original, runner=runner, tolerance=tolerance))
