"""Synthesise a design with aoc, Quartus or Yosys, and print what it takes."""

import json
import signal
import sys
from argparse import ArgumentParser, Namespace

from onnx_fpga.cli import options
from onnx_fpga.errors import FolderError
from onnx_fpga.synthesis.aoc import require_aoc
from onnx_fpga.synthesis.quartus import LOG
from onnx_fpga.synthesis.quartus_result import QuartusSynthesis
from onnx_fpga.synthesis.reader import read_synthesis
from onnx_fpga.synthesis.result import Synthesis
from onnx_fpga.synthesis.tools import TOOLS, chosen_tool
from onnx_fpga.synthesis.yosys_result import YosysSynthesis


def add_arguments(parser: ArgumentParser) -> None:
    options.add_design(parser)
    parser.add_argument("--tool", choices=TOOLS, help="default: aoc for OpenCL, yosys for Verilog")
    parser.add_argument(
        "--route", action="store_true", help="with yosys, also find a clock rate on an ECP5"
    )
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument("--report-only", action="store_true", help="stop at aoc's estimates")
    goal.add_argument("--seed", type=int, default=1, help="the fitter's seed (default: 1)")
    goal.add_argument(
        "--read",
        action="store_true",
        help="only read a build, which may be any output of aoc or Quartus",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")


def run(arguments: Namespace) -> int:
    result = read_synthesis(arguments.model) if arguments.read else _synthesise(arguments)
    print(json.dumps(result.to_dict(), indent=2) if arguments.json else result)
    return int(isinstance(result, QuartusSynthesis) and result.timing_met is False)


def _synthesise(arguments: Namespace) -> Synthesis | QuartusSynthesis | YosysSynthesis:
    if not (arguments.target or arguments.model.is_dir()):
        arguments.target = TOOLS.get(arguments.tool)
    design, route, seed = options.design(arguments), arguments.route, arguments.seed
    tool = chosen_tool(arguments.tool, design.report().target, arguments.report_only, route, seed)
    if tool != "yosys" and not arguments.model.is_dir():
        raise FolderError(
            f"{arguments.model} is not a saved design, and {tool} builds in one: run `onnx-fpga "
            "compile` first"
        )
    if tool == "quartus":
        print(f"Quartus's log goes to {arguments.model}/builds/*/{LOG}", file=sys.stderr)
    if tool == "aoc":
        require_aoc()
        print(f"Running aoc. Its log is in {arguments.model}/builds/*/aoc.log", file=sys.stderr)
    # An exit, unlike SIGTERM's own action, removes the tool's scratch files on its way.
    usual = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return design.synthesise(arguments.report_only, seed, tool=tool, route=route)
    finally:
        signal.signal(signal.SIGTERM, usual)
