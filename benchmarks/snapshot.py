"""Records what the compiler makes of many models, and shows what a commit changed.

    python benchmarks/snapshot.py record before CASES...     # on one commit
    python benchmarks/snapshot.py record after CASES...      # on another
    python benchmarks/snapshot.py compare before after

A case is a folder with a `model.onnx`. A `case.json` beside it may give `shapes` and further
`options` for `compile`, and a `frames.npz` its inputs, as `in0`, `in1` and so on. Each case gets
a folder for each target, with its report, schedule and code, so `diff -r` shows the details.
"""

import argparse
import filecmp
import hashlib
import json
import statistics
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import onnx_fpga
from onnx_fpga.reporting.tables import format_table

TARGETS = "opencl", "verilog"
FIGURES = "cycles_per_frame", "latency_cycles", "dsps", "ram_blocks", "aluts", "seconds"
# `compare` fails if any case takes this many times its earlier cycles.
MOST_SLOWING = 1.1


def write_json(path, content):
    path.write_text(json.dumps(content, indent=1) + "\n", "utf-8")


def integer_results(design, frames):
    """A checksum of each integer output. Float sums change their order with the schedule."""
    inputs = {spec.name: frames[f"in{n}"] for n, spec in enumerate(design.inputs)}
    results = design.run(inputs, runner="simulator")
    exact = {name: array for name, array in results.items() if array.dtype.kind != "f"}
    return {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in exact.items()}


def record_design(case, options, folder, args):
    start = time.process_time()
    try:
        design = onnx_fpga.compile(case / "model.onnx", **options)
    except Exception as error:  # A crash is a change to show, like any other.
        return {"refused": f"{type(error).__name__}: {error}"}
    seconds, report = time.process_time() - start, design.report().to_dict()
    write_json(folder / "report.json", report)
    write_json(folder / "schedule.json", design.schedule)
    summary = {key: report[key] for key in ("fits", *FIGURES) if key in report}
    summary |= {"aluts": report["logic_aluts"][1], "seconds": seconds}
    if args.code and options["target"] == "verilog":
        design.export_verilog(folder / "code", bench=False)
    elif args.code:
        (folder / "code").mkdir(exist_ok=True)
        (folder / "code/kernels.cl").write_text(design.source, "utf-8")
    has_integers = any(np.dtype(spec.dtype).kind != "f" for spec in design.outputs)
    if args.run and has_integers and (case / "frames.npz").exists():
        summary["results"] = integer_results(design, np.load(case / "frames.npz"))
    return summary


def record(args):
    warnings.simplefilter("ignore")
    for case in sorted(path.parent for root in args.cases for path in root.rglob("model.onnx")):
        path = case / "case.json"
        about = json.loads(path.read_bytes()) if path.exists() else {}
        options = {"shapes": about.get("shapes")} | about.get("options", {})
        for target in (x for x in args.targets if x == options.get("target", x)):
            folder = args.folder / case.parent.name / case.name / target
            folder.mkdir(parents=True, exist_ok=True)
            summary = record_design(case, options | {"target": target}, folder, args)
            write_json(folder / "summary.json", summary)


def same_code(old, new):
    names = [path.relative_to(old) for path in old.rglob("*") if path.is_file()]
    return all((new / x).exists() and filecmp.cmp(old / x, new / x, shallow=False) for x in names)


def faults_of(old, new):
    if "refused" in old or "refused" in new:
        return [new["refused"][:100]] if "refused" not in old else []
    checks = {
        "slower": new["cycles_per_frame"] > MOST_SLOWING * old["cycles_per_frame"],
        "no longer fits": old["fits"] and not new["fits"],
        "other integers": old.get("results", new.get("results"))
        != new.get("results", old.get("results")),
    }
    return [fault for fault, is_found in checks.items() if is_found]


def compare(args):
    rows, ratios, failed, other_code = [], [], 0, 0
    for path in sorted(args.after.rglob("summary.json")):
        name = path.parent.relative_to(args.after)
        if not (args.before / name).exists():
            continue
        old, new = (json.loads(x.read_bytes()) for x in (args.before / name / path.name, path))
        failed += bool(notes := faults_of(old, new))
        own = [1.0] * len(FIGURES)
        if "refused" not in old and "refused" not in new:
            ratios.append(own := [(new[key] or 1) / (old[key] or 1) for key in FIGURES])
        elif "refused" not in new:
            notes.append("now compiles")
        if (code := path.with_name("code")).exists():
            other_code += not same_code(args.before / name / "code", code)
        if notes or any(abs(ratio - 1) > args.least_change for ratio in own[:-1]):
            rows.append([str(name), *(f"{ratio:.2f}" for ratio in own), ", ".join(notes)])
    means = (f"{statistics.geometric_mean(column):.3f}" for column in zip(*ratios))
    rows.append([f"Geometric mean of {len(ratios)}", *means, ""])
    print(format_table(["After / before", *FIGURES, ""], rows))
    print(f"{other_code} designs have other code, and {failed} are worse")
    return failed > 0


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    recording = commands.add_parser("record")
    recording.add_argument("folder", type=Path)
    recording.add_argument("cases", type=Path, nargs="+", help="folders to search for cases")
    recording.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    recording.add_argument("--no-code", dest="code", action="store_false", help="is quicker")
    recording.add_argument("--run", action="store_true", help="adds the integer results")
    recording.set_defaults(command=record)
    comparing = commands.add_parser("compare")
    comparing.add_argument("before", type=Path)
    comparing.add_argument("after", type=Path)
    comparing.add_argument("--least-change", type=float, default=0.02, help="to list a design")
    comparing.set_defaults(command=compare)
    args = parser.parse_args()
    return args.command(args)


if __name__ == "__main__":
    sys.exit(main())
