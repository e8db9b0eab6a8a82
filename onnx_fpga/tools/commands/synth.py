"""Build a saved design with aoc, Intel's offline compiler, and compare it with the estimate."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from onnx_fpga.design import load
from onnx_fpga.tools.synthesis.aoc import require_aoc
from onnx_fpga.tools.synthesis.reader import read_synthesis


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a saved design")
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument("--report-only", action="store_true", help="stop at aoc's estimates")
    goal.add_argument("--seed", type=int, default=1, help="the fitter's seed (default: 1)")
    goal.add_argument(
        "--read", action="store_true", help="only read a build; DIR may be any output of aoc"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")


def run(arguments: Namespace) -> None:
    if arguments.read:
        result = read_synthesis(arguments.folder)
    else:
        design = load(arguments.folder)
        require_aoc()
        print(f"Running aoc. Its log is in {arguments.folder}/builds/*/aoc.log", file=sys.stderr)
        result = design.synthesise(arguments.report_only, arguments.seed)
    print(json.dumps(result.to_dict(), indent=2) if arguments.json else result)
