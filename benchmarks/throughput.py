"""Counted cycles and DSP efficiency, against their targets.

    python benchmarks/throughput.py CASES           # the table of targets
    python benchmarks/throughput.py CASES --every   # every case: is the estimate within 5%?

CASES is a folder of GROUP/NAME/, each with model.onnx, case.json and frames.npz.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np

import onnx_fpga
from onnx_fpga.check import check_source
from onnx_fpga.reporting.tables import format_table

# Case, board, DSP budget, and the most cycles per frame that it may take.
TARGETS = [
    ("core/lenet5", "pac_s10", 512, 800),
    ("core/lenet5", "pac_s10", 4096, 100),
    ("models/tiny_resnet8", "pac_s10", 4096, 4200),
    ("models/tiny_kws_dscnn", "pac_s10", 1024, 3500),
    ("quantised/tiny_resnet8_qdq", "pac_a10", 525, None),
    ("quantised/tiny_kws_qdq", "pac_a10", None, None),
    ("quantised/tfc_2w2a", "de10_nano", None, None),
]
HEADINGS = ["Case", "Board", "Budget", "DSPs", "RAM", "Estimated", "Counted", "Target"]


def is_right(design, folder, case):
    frames = np.load(folder / "frames.npz")
    feeds = {name: frames[f"in{n}"] for n, name in enumerate(case["inputs"])}
    results = design.run(feeds, "simulator")
    for n, name in enumerate(case["outputs"]):
        got, want = results[name].astype(float), frames[f"out{n}"].astype(float)
        allowed = case["tolerance"] * np.abs(want[np.isfinite(want)]).max(initial=0)
        if not np.allclose(got, want, rtol=0, atol=allowed, equal_nan=True):
            return False
    return True


def measure(cases, name, board, dsps, target, is_survey):
    case, start = json.loads((cases / name / "case.json").read_bytes()), time.perf_counter()
    model = cases / name / "model.onnx"
    design = onnx_fpga.compile(model, board, case.get("shapes"), dsps, target="opencl")
    seconds, report = time.perf_counter() - start, design.report()
    counted = design.simulate().cycles_per_frame
    faults = {
        "estimate is off": abs(report.cycles_per_frame - counted) > 0.05 * counted,
        "breaks a hardware rule": check_source(design.source),
        "too slow": target and counted > target,
        "does not fit": not report.fits,
        "wrong": not is_survey and not is_right(design, cases / name, case),
    }
    efficiency = report.macs_per_frame / max(report.dsps, 1) / counted
    sizes = [dsps or "", report.dsps, report.ram_blocks, report.cycles_per_frame, counted]
    verdict = ", ".join(fault for fault, found in faults.items() if found) or "ok"
    return [name, board, *sizes, target or "", f"{efficiency:.2f}", round(seconds, 1), verdict]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--every", action="store_true")
    args = parser.parse_args()
    names = sorted(path.parent.relative_to(args.cases) for path in args.cases.glob("*/*/case.json"))
    runs = [(str(name), "pac_s10", None, None) for name in names] if args.every else TARGETS
    rows = [measure(args.cases, *run, args.every) for run in runs]
    print(format_table([*HEADINGS, "MACs per DSP-cycle", "Compile (s)", ""], rows))
    return any(row[-1] != "ok" for row in rows)


if __name__ == "__main__":
    sys.exit(main())
