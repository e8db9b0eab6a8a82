"""Runs every ONNX node case through the generated kernels, and writes docs/operators.md.

python benchmarks/conformance.py [--runner emulator] [--only TEXT]

With `--runner rtl` it compiles them for Verilog, and only prints the counts. Large designs build
slowly, so a case whose default design is above `--most-aluts` runs as its smallest design.
"""

import argparse
import os
import sys
import tempfile
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from textwrap import fill

import numpy as np
import onnx
from tqdm import tqdm

from onnx_fpga.frontend.specialisation import specialise
from onnx_fpga.runtime.rtl.verilator import find_verilator

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from node_cases import as_array, judge, judges_in_rtl, node_cases  # noqa: E402

VERDICTS = ("passes", "constant", "refused", "wrong", "crashed")
# Neighbours in the list of cases are alike, so in one build they share much of their Verilog.
CASES_PER_BUILD = 40
PAGE = """\
# Operators

`python benchmarks/conformance.py` writes this page. It runs ONNX {version}'s node cases through
`onnx_fpga.backend` on the {runner}, at each case's own tolerance.

Of {total:,} cases, **{right:,} pass** and {refused:,} are refused with an `onnx_fpga.Error`.
{wrong} are wrong and {crashed} crash. Of those that pass, **{passes:,}** get their outputs from
their inputs at run time. In the other **{constant:,}** every output follows from shapes and
settings, so the compiler works it out and a kernel only plays it back.

{operators}
## Other domains

The ops of QONNX, FINN and onnxruntime have no node cases. [Quantisation](quantisation.md) lists
the quantised ones. These float ops of onnxruntime compile too:

| Kind | Ops |
|---|---|
| Products | `FusedConv`, `FusedGemm`, `FusedMatMul`, `TransposeMatMul` |
| Distances | `CDist` |
| Activations | `Gelu`, `BiasGelu`, `FastGelu`, `QuickGelu` |
| Normalisations | `SimplifiedLayerNormalization`, `SkipLayerNormalization`, \
`SkipSimplifiedLayerNormalization`, `EmbedLayerNormalization` |
| Attention | `Attention`, `MultiHeadAttention`, `GroupQueryAttention`, `RotaryEmbedding` |
"""
OPERATORS = """\
## Every case passes

{whole}

## Some cases pass

Most of the other cases are refused for their types: strings, bfloat16 and floats of 8 bits or fewer
are not supported, and a sequence or an optional cannot be an input or an output. The counts include
cases that spell the operator out as a graph of simpler ones.

{partial}

## No case passes

{refused}
"""


def has_constant_outputs(case):
    inputs = map(np.asarray, map(as_array, case.data_sets[0][0]))
    graph, _ = specialise(case.model, dict(zip((i.name for i in case.model.graph.input), inputs)))
    return all(port.tensor.value is not None for port in graph.outputs)


def run(numbers, runner, most_aluts):
    cases = [node_cases()[number] for number in numbers]
    if runner == "rtl":
        judges = judges_in_rtl(cases, most_aluts)
    else:
        judges = [partial(judge, case, runner) for case in cases]
    results = list(map(outcome, cases, judges))
    for case, (verdict, detail) in zip(cases, results):
        if verdict in ("wrong", "crashed"):
            print(case.name, verdict, detail, flush=True)
    return [verdict for verdict, _ in results]


def outcome(case, judged):
    try:
        verdict, detail = judged()
        return "constant" if verdict == "passes" and has_constant_outputs(case) else verdict, detail
    except Exception:
        return "crashed", traceback.format_exc()


def operator_lists(cases, verdicts):
    single = {c.name: c.model.graph.node[0].op_type for c in cases if len(c.model.graph.node) == 1}
    tally = defaultdict(list)
    for case, verdict in zip(cases, verdicts):
        stem = case.name.partition("_expanded")[0]
        operator = single.get(stem) or case.model.graph.node[-1].op_type
        tally[operator].append(verdict in ("passes", "constant"))
    runs = sorted(tally.items())
    lists = {
        "whole": [name for name, run in runs if all(run)],
        "partial": [f"{name} ({sum(run)}/{len(run)})" for name, run in runs if len(set(run)) > 1],
        "refused": [name for name, run in runs if not any(run)],
    }
    return OPERATORS.format(**{key: fill(", ".join(own), 100) for key, own in lists.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runner", default="simulator", choices=["simulator", "emulator", "rtl"])
    parser.add_argument("--only", default="", help="run only the cases whose name has this text")
    parser.add_argument("--jobs", type=int, help="the processes to use; one a core by default")
    parser.add_argument("--most-aluts", type=float, default=5000, help="for --runner rtl")
    args = parser.parse_args()
    numbers = [n for n, case in enumerate(node_cases()) if args.only in case.name]
    cases = [node_cases()[n] for n in numbers]
    batches = [numbers[n : n + CASES_PER_BUILD] for n in range(0, len(numbers), CASES_PER_BUILD)]
    if args.runner == "rtl":
        find_verilator()  # In the lasting cache.
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ONNX_FPGA_CACHE"] = cache
        with ProcessPoolExecutor(args.jobs) as pool:
            runs = pool.map(partial(run, runner=args.runner, most_aluts=args.most_aluts), batches)
            verdicts = [x for batch in tqdm(runs, total=len(batches), disable=None) for x in batch]
    counts = {v: Counter(verdicts)[v] for v in VERDICTS}
    counts["right"] = counts["passes"] + counts["constant"]
    print(counts)
    if not args.only and args.runner != "rtl":
        facts = {"version": onnx.__version__, "runner": args.runner, "total": len(cases), **counts}
        page = PAGE.format(**facts, operators=operator_lists(cases, verdicts))
        (ROOT / "docs" / "operators.md").write_text(page, "utf-8")
    return bool(counts["wrong"] or counts["crashed"])


if __name__ == "__main__":
    sys.exit(main())
