"""ONNX's own node cases: each is right, or is refused.

`node_case_exceptions.txt` lists those that are refused, and those whose outputs are all constant
and so test no kernel. Run this file as a script to write the list again.
"""

import warnings
from pathlib import Path

import numpy as np
import onnx
from evaluation import check_graph, evaluate
from onnx.backend.test.loader import load_model_tests

from onnx_fpga.errors import Error
from onnx_fpga.frontend.algebra.integers import byte_type
from onnx_fpga.frontend.specialisation import specialise
from onnx_fpga.runtime.frames import join_boxes

EXCEPTIONS = Path(__file__).with_name("node_case_exceptions.txt")
# numpy 2 works these answers out in float32, and gives 1.9e-7 for zero.
LOOSER = {"test_dft_inverse": 1e-6, "test_dft_inverse_opset19": 1e-6}


def as_array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data


def verdict(case):
    inputs, outputs = case.data_sets[0]
    feeds = {info.name: as_array(x) for info, x in zip(case.model.graph.input, inputs)}
    feeds = {name: np.asarray(x) for name, x in feeds.items() if hasattr(x, "shape")}
    try:
        graph, _ = specialise(case.model, feeds)
    except Error:
        return "refused"
    check_graph(graph)
    results = evaluate(graph, {name: x.astype(byte_type(x.dtype)) for name, x in feeds.items()})
    for port in graph.outputs:
        if port.padded_batches:
            results[port.name] = join_boxes(port.padded_batches, [results[port.name]])
    atol = LOOSER.get(case.name, case.atol)
    if not all(
        (got.dtype, got.shape) == (byte_type(want.dtype), want.shape)
        and np.allclose(got, want.astype(got.dtype), case.rtol, atol, equal_nan=True)
        for got, want in zip(results.values(), map(np.asarray, map(as_array, outputs)), strict=True)
    ):
        return "wrong"
    return "constant" if all(port.tensor.value is not None for port in graph.outputs) else "passes"


def verdicts():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Many cases overflow or divide by zero on purpose.
        return {case.name: verdict(case) for case in load_model_tests(kind="node")}


def exceptions(found):
    return sorted(f"{kind} {name}" for name, kind in found.items() if kind != "passes")


def test_none_is_wrong_and_none_is_lost():
    found = verdicts()
    assert [name for name, kind in found.items() if kind == "wrong"] == []
    assert set(exceptions(found)) == set(EXCEPTIONS.read_text("utf-8").splitlines())
    assert sum(kind != "refused" for kind in found.values()) >= 1960


if __name__ == "__main__":
    EXCEPTIONS.write_text("".join(f"{line}\n" for line in exceptions(verdicts())), "utf-8")
