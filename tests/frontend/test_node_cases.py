"""ONNX's own node cases: each is right, or is refused."""

import contextlib
import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from onnx_fpga.errors import Error
from onnx_fpga.frontend import NeedsConstant, import_model
from onnx_fpga.frontend.integers import byte_type


def as_array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data


def in_bytes(data):
    array = np.asarray(data)
    return array.astype(byte_type(array.dtype))


def specialised(model, feeds):
    """The graph, once inputs that are empty or set a shape are bound."""
    tensors = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray)}
    constants = {name: x for name, x in tensors.items() if x.size == 0}
    shapes = {name: x.shape for name, x in tensors.items() if x.size}
    while True:
        try:
            return import_model(model, shapes, constants)
        except NeedsConstant as need:
            constants |= {name: feeds[name] for name in need.inputs}


def is_right(case):
    inputs, outputs = case.data_sets[0]
    feeds = {info.name: as_array(x) for info, x in zip(case.model.graph.input, inputs)}
    graph = specialised(case.model, feeds)
    graph.verify()
    results = graph.evaluate({name: in_bytes(x) for name, x in feeds.items()})
    return all(
        (got.dtype, got.shape) == (byte_type(want.dtype), want.shape)
        and np.allclose(got, want.astype(got.dtype), case.rtol, case.atol, equal_nan=True)
        for got, want in zip(results.values(), map(np.asarray, map(as_array, outputs)), strict=True)
    )


def test_none_is_wrong():
    verdicts = {}
    with warnings.catch_warnings():
        # Many cases overflow or divide by zero on purpose.
        warnings.simplefilter("ignore")
        for case in load_model_tests(kind="node"):
            with contextlib.suppress(Error):
                verdicts[case.name] = is_right(case)
    assert [name for name, right in verdicts.items() if not right] == []
    assert len(verdicts) >= 1850
