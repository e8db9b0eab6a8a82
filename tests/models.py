"""Small ONNX models, seeded data for them, and onnxruntime's answers."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

SHARED = Path(__file__).resolve().parents[2] / "shared"
OPSET = 21
IR_VERSION = 10


def seeded(shape, dtype=np.float32, seed=0):
    """Normal floats, small integers or fair bools. `seed` may be a numpy Generator."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(random.standard_normal(shape), dtype)
    low, high = {"b": (0, 2), "u": (0, 10), "i": (-9, 10)}[dtype.kind]
    return np.asarray(random.integers(low, high, shape), dtype)


def _add_weights(model, weights):
    random = np.random.default_rng(1)
    for name, weight in weights.items():
        array = seeded(weight, seed=random) if isinstance(weight, tuple) else np.asarray(weight)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def parse_model(text, opset=OPSET, **weights):
    """A model from ONNX's text form. A weight is an array, or a tuple: the shape of a seeded one.

    parse_model("g (float[2, 3] x) => (float[2, 4] y) { y = MatMul(x, w) }", w=(3, 4))
    """
    header = f'<ir_version: {IR_VERSION}, opset_import: ["" : {opset}]>'
    text = text if text.lstrip().startswith("<") else header + text
    return _add_weights(onnx.parser.parse_model(text), weights)


def make_model(nodes, inputs, outputs=("y",), opset=OPSET, **weights):
    """A model from nodes. `inputs` maps names to float32 shapes, or to arrays of the right shape
    and type. Weights are as for `parse_model`."""

    def declare(name, like):
        if not isinstance(like, np.ndarray):
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, like)
        code = helper.np_dtype_to_tensor_dtype(like.dtype)
        return helper.make_tensor_value_info(name, code, like.shape)

    graph = helper.make_graph(
        nodes,
        "graph",
        [declare(name, like) for name, like in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    opsets = [helper.make_opsetid("", opset)]
    return _add_weights(
        helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), weights
    )


def seeded_feeds(model, seed=0):
    """One frame for each input. An unbound dimension is 1."""
    random, feeds = np.random.default_rng(seed), {}
    weights = {tensor.name for tensor in model.graph.initializer}
    for info in model.graph.input:
        if info.name not in weights:
            declared = info.type.tensor_type
            shape = [dim.dim_value or 1 for dim in declared.shape.dim]
            dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type)
            feeds[info.name] = seeded(shape, dtype, random)
    return feeds


def reference(model, feeds):
    """onnxruntime's outputs by name, with graph optimisation off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds)))


def assert_close(got, want, tolerance=1e-5):
    """Compares outputs by name. A float may be off by `tolerance` times the largest answer."""
    assert got.keys() == want.keys()
    for name, answer in want.items():
        assert (got[name].dtype, got[name].shape) == (answer.dtype, answer.shape), name
        if answer.dtype.kind == "f":
            allowed = tolerance * float(np.abs(answer[np.isfinite(answer)]).max(initial=0))
            np.testing.assert_allclose(got[name], answer, rtol=0, atol=allowed, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], answer, err_msg=name)
