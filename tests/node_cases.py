"""Runs ONNX's node cases through `onnx_fpga.backend`."""

import warnings
from contextlib import suppress
from functools import cache, partial
from unittest import mock

import numpy as np
import onnx
from joined_rtl import share_one_build
from onnx.backend.test.loader import load_model_tests

import onnx_fpga
from onnx_fpga import backend


@cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Many cases overflow or divide by zero on purpose.
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def as_array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data


def matches(case, results, answers):
    def is_close(got, want):
        if want.dtype.kind == "f":
            return np.allclose(got, want, case.rtol, max(case.atol, 1e-6), equal_nan=True)
        return np.array_equal(got, want)

    return all(
        (got.dtype, got.shape) == (want.dtype, want.shape) and is_close(got, want)
        for got, want in zip(results, map(np.asarray, map(as_array, answers)), strict=True)
    )


def judge(case, runner):
    """One of "passes", "refused" and "wrong", and the refusal's message. A crash is raised."""
    return _verdict(case, backend.prepare(case.model, runner=runner))


class _Compiled(Exception):
    """Ends a run as soon as its design is known."""


def _compiled_for_rtl(case, **options):
    """A prepared model and its design. A refusal or a crash gives no design, and comes again when
    the case is judged."""
    prepared, designs = backend.prepare(case.model, runner="rtl", target="verilog", **options), []

    def collect(design, *_):
        designs.append(design)
        raise _Compiled

    with mock.patch.object(onnx_fpga.Design, "run", collect), suppress(Exception):
        _verdict(case, prepared)
    return prepared, designs[0] if designs else None


def _is_brief(design):
    return design is not None and design.report().latency_cycles < 30_000


def judges_in_rtl(cases, most_aluts):
    """For each case, a function that does as `judge` does, on Verilog. They share one build, whose
    time follows their size. So a default design above `most_aluts` gives way to the smallest.
    That build runs slowly, so a design with a long frame is left to have its own."""
    judges, designs = [], []
    for case in cases:
        prepared, design = _compiled_for_rtl(case)
        if design and design.report().logic_aluts[0] > most_aluts:
            smaller = _compiled_for_rtl(case, cycles=10**7)
            prepared, design = smaller if _is_brief(smaller[1]) else (prepared, design)
        judges.append(partial(_verdict, case, prepared))
        designs += [design] if _is_brief(design) else []
    if designs:
        share_one_build(designs)
    return judges


def _verdict(case, prepared):
    try:
        for inputs, answers in case.data_sets:
            if not matches(case, prepared.run([as_array(x) for x in inputs]), answers):
                return "wrong", ""
    except onnx_fpga.errors.RunnerError:
        raise
    except onnx_fpga.Error as error:
        return "refused", str(error)
    return "passes", ""
