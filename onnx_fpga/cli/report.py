"""Print a design's estimated speed and size, and draw them on a page."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from onnx_fpga.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_design(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write the report page")
    parser.add_argument(
        "--no-count",
        action="store_true",
        help="leave counted cycles off the page: counting a large network takes minutes",
    )
    parser.add_argument(
        "--runner", choices=["rtl"], help="also measure cycles and latency in the Verilog"
    )


def run(arguments: Namespace) -> None:
    design = options.design(arguments)
    report = design.report()
    if not arguments.json:
        print(report, flush=True)
    measured = design.simulate(arguments.runner) if arguments.runner else None
    if arguments.json:
        extra = {"measured": measured.to_dict()} if measured else {}
        print(json.dumps(report.to_dict() | extra, indent=2), flush=True)
    elif measured:
        print(f"\n{measured}", flush=True)
    if arguments.html:
        if not arguments.no_count:
            print("Counting cycles for the page; --no-count skips this", file=sys.stderr)
        design.save_report(arguments.html, count=not arguments.no_count)
        print(f"The page is in {arguments.html}", file=sys.stderr)
