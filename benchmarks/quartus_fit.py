"""Holds each report that says "fits" on de10_nano to what Quartus would take for its Verilog.

    python benchmarks/quartus_fit.py CASES... [--counter SCRIPT]

Cases are as for snapshot.py. The count is that of tests/quartus_rules.py. Another counter is run as
`SCRIPT FOLDER TOP --quick`, and must print `quartus_dsps` and `quartus_ram_blocks` as JSON.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import onnx_fpga

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from quartus_rules import dsp_blocks, elaborated, ram_blocks


def counted(folder, counter):
    if counter is None:
        cells = elaborated(folder, "network")
        return dsp_blocks(cells), ram_blocks(cells)
    figures = json.loads(
        subprocess.check_output([sys.executable, counter, folder, "network", "--quick"])
    )
    return figures["quartus_dsps"], figures["quartus_ram_blocks"]


def judge(case, counter):
    """A verdict, and the figures behind it."""
    path = case / "case.json"
    about = json.loads(path.read_bytes()) if path.exists() else {}
    options = {"shapes": about.get("shapes")} | about.get("options", {})
    options |= {"board": "de10_nano", "target": "verilog"}
    try:
        design = onnx_fpga.compile(case / "model.onnx", **options)
    except onnx_fpga.Error:
        return "refused", ""
    if not (report := design.report()).fits:
        return "does not fit", ""
    with tempfile.TemporaryDirectory() as folder:
        design.export_verilog(folder, bench=False)
        dsps, blocks = counted(Path(folder, "rtl"), counter)
    verdict = "holds" if dsps <= report.dsps and blocks <= report.ram_blocks else "TOO HOPEFUL"
    return verdict, f"DSPs {dsps} of {report.dsps}, RAM blocks {blocks} of {report.ram_blocks}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", type=Path, nargs="+", help="folders to search for cases")
    parser.add_argument("--counter", type=Path)
    args, verdicts = parser.parse_args(), Counter()
    warnings.simplefilter("ignore")
    for case in sorted(path.parent for root in args.cases for path in root.rglob("model.onnx")):
        verdict, figures = judge(case, args.counter)
        verdicts[verdict] += 1
        print(f"{case.parent.name + '/' + case.name:40}{verdict:14}{figures}", flush=True)
    print(dict(verdicts))
    return "TOO HOPEFUL" in verdicts


if __name__ == "__main__":
    sys.exit(main())
