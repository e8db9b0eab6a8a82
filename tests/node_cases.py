"""Runs ONNX's node cases through `onnx_fpga.backend`."""

import warnings
from functools import cache

import numpy as np
import onnx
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
    prepared = backend.prepare(case.model, runner=runner)
    try:
        for inputs, answers in case.data_sets:
            if not matches(case, prepared.run([as_array(x) for x in inputs]), answers):
                return "wrong", ""
    except onnx_fpga.errors.RunnerError:
        raise
    except onnx_fpga.Error as error:
        return "refused", str(error)
    return "passes", ""
