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


def judges_in_rtl(cases, **options):
    """For each case, a function that does as `judge` does, on Verilog. They share one build."""
    prepared = [backend.prepare(x.model, runner="rtl", target="verilog", **options) for x in cases]
    designs = []

    def collect(design, *_):
        design._runners.verilog()
        designs.append(design)
        raise _Compiled

    with mock.patch.object(onnx_fpga.Design, "run", collect):
        for case, own in zip(cases, prepared):
            # A refusal or a crash comes again when the case is judged.
            with suppress(Exception):
                _verdict(case, own)
    if designs:
        share_one_build(designs)
    return [partial(_verdict, *pair) for pair in zip(cases, prepared)]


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
