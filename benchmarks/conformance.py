"""Runs every ONNX node case through the generated kernels, and writes docs/operators.md.

python benchmarks/conformance.py [--runner emulator] [--only TEXT]
"""

import argparse
import os
import sys
import tempfile
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnx
from tqdm import tqdm

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from node_cases import judge, node_cases  # noqa: E402

HEADING = """\
# Operators

`python benchmarks/conformance.py` writes this page. It runs ONNX {version}'s node cases through
`onnx_fpga.backend` on the {runner}, at each case's own tolerance.

Of {total:,} cases, **{passes:,} pass** and {refused:,} are refused with an `onnx_fpga.Error`.
{wrong} are wrong and {crashed} crash.

Most refusals of a supported operator are for its types: strings, sequences, optionals, bfloat16
and floats of 8 bits or fewer do not stream. "Expanded" counts the cases that spell an
operator out as a graph of simpler ones.

| Operator | Cases that pass | Expanded |
|---|---|---|
"""


def run(number, runner):
    try:
        return judge(node_cases()[number], runner)
    except Exception:
        return "crashed", traceback.format_exc()


def operator_table(cases, verdicts):
    single = {c.name: c.model.graph.node[0].op_type for c in cases if len(c.model.graph.node) == 1}
    tally = defaultdict(lambda: ([], []))
    for case, verdict in zip(cases, verdicts):
        stem, expanded, _ = case.name.partition("_expanded")
        operator = single.get(stem) or case.model.graph.node[-1].op_type
        tally[operator][bool(expanded)].append(verdict == "passes")
    return "".join(
        f"| {operator} | "
        + " | ".join(f"{sum(run)} of {len(run)}" if run else "" for run in runs)
        + " |\n"
        for operator, runs in sorted(tally.items())
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runner", default="simulator", choices=["simulator", "emulator"])
    parser.add_argument("--only", default="", help="run only the cases whose name has this text")
    args = parser.parse_args()
    numbers = [n for n, case in enumerate(node_cases()) if args.only in case.name]
    cases = [node_cases()[n] for n in numbers]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ONNX_FPGA_CACHE"] = cache
        with ProcessPoolExecutor() as pool:
            runs = pool.map(run, numbers, [args.runner] * len(numbers), chunksize=4)
            results = list(tqdm(runs, total=len(cases), disable=None))
    for case, (verdict, detail) in zip(cases, results):
        if verdict in ("wrong", "crashed"):
            print(case.name, verdict, detail)
    verdicts = [verdict for verdict, _ in results]
    counts = {v: Counter(verdicts)[v] for v in ("passes", "refused", "wrong", "crashed")}
    print(counts)
    if not args.only:
        facts = {"version": onnx.__version__, "runner": args.runner, "total": len(cases), **counts}
        page = HEADING.format(**facts) + operator_table(cases, verdicts)
        (ROOT / "docs" / "operators.md").write_text(page, "utf-8")
    return bool(counts["wrong"] or counts["crashed"])


if __name__ == "__main__":
    sys.exit(main())
