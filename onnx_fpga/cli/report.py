"""Print a design's estimated speed and size."""

import json
from argparse import ArgumentParser, Namespace

from onnx_fpga.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_design(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")


def run(arguments: Namespace) -> None:
    report = options.design(arguments).report()
    print(json.dumps(report.to_dict(), indent=2) if arguments.json else report)
