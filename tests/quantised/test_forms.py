"""QONNX's ops, onnxruntime's QLinear ops, and ONNX's node cases for quantisation."""

import decimal
import re
import warnings

import numpy as np
import onnx
import pytest
from designs import RUNNERS
from evaluation import evaluate
from models import make_model, reference, seeded
from onnx.backend.test.loader import load_model_tests
from onnx.helper import make_node, make_opsetid
from passes import ready_to_schedule

import onnx_fpga
from onnx_fpga.frontend import import_model
from onnx_fpga.frontend.algebra.integers import byte_type
from onnx_fpga.verification.reference import Reference

QONNX = "qonnx.custom_op.general"
ROUNDINGS = {
    "ROUND": decimal.ROUND_HALF_EVEN, "half_even": decimal.ROUND_HALF_EVEN,
    "CEIL": decimal.ROUND_CEILING, "FLOOR": decimal.ROUND_FLOOR,
    "UP": decimal.ROUND_UP, "DOWN": decimal.ROUND_DOWN,
    "HALF_UP": decimal.ROUND_HALF_UP, "HALF_DOWN": decimal.ROUND_HALF_DOWN,
}  # fmt: skip
RAMP = np.arange(-40, 40, dtype=np.float32) / 8


def floats(**values):
    return {name: np.asarray(value, np.float32) for name, value in values.items()}


def on_ramp(op, *inputs, **attributes):
    weights = floats(**{f"in{n}": value for n, value in enumerate(inputs)})
    node = make_node(op, ["x", *weights], ["y"], domain=QONNX, **attributes)
    model = make_model([node], {"x": RAMP}, **weights)
    result = evaluate(ready_to_schedule(model), {"x": RAMP})["y"]
    # What a test shows of the compiler, it then shows of verify's reference too.
    np.testing.assert_array_equal(
        Reference(model, {"x": RAMP[None]}, 1).answers(["y"])["y"][0], result
    )
    return result


@pytest.mark.parametrize("mode", ROUNDINGS)
def test_quant_rounds_as_asked(mode):
    steps = [
        int(decimal.Decimal(2.0 * float(x) + 1).to_integral_value(ROUNDINGS[mode])) for x in RAMP
    ]
    got = on_ramp("Quant", 0.5, 1, 4, signed=1, narrow=1, rounding_mode=mode)
    np.testing.assert_array_equal(got, (np.clip(steps, -7, 7) - 1) / 2)


def test_one_signed_bit_is_bipolar():
    want = np.where(RAMP < 0, -0.5, 0.5)
    np.testing.assert_array_equal(on_ramp("BipolarQuant", 0.5), want)
    np.testing.assert_array_equal(on_ramp("IntQuant", 0.5, 0, 1, signed=1, narrow=0), want)


def test_both_versions_of_trunc():
    np.testing.assert_array_equal(on_ramp("Trunc", 0.125, 0, 8, 6), np.floor(RAMP * 2) / 8)
    want = np.floor(RAMP * 2).clip(-8, 7) / 2
    np.testing.assert_array_equal(on_ramp("Trunc", 0.125, 0, 8, 0.5, 4), want)


@pytest.mark.parametrize(
    ("bits", "mode", "problem"), [(2.5, "ROUND", "bit width"), (4, "STOCHASTIC", "rounding_mode")]
)
def test_quant_refusals(bits, mode, problem):
    with pytest.raises(onnx_fpga.Error, match=f"Quant.*{problem}"):
        on_ramp("Quant", 1, 0, bits, rounding_mode=mode)


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_a_normalised_layer_keeps_its_answers_without_floats(bits):
    nodes = [
        make_node("Quant", ["x", "s", "z", "four"], ["xq"], domain=QONNX),
        make_node("Quant", ["w", "s", "z", "four"], ["wq"], domain=QONNX),
        make_node("MatMul", ["xq", "wq"], ["m"]),
        make_node("BatchNormalization", ["m", "gain", "shift", "mean", "variance"], ["n"]),
        make_node("Quant", ["n", "ys", "z", "bits"], ["y"], domain=QONNX),
    ]
    gain = [1.3, -0.7, 0, 0.01, -2.1, 0.9]
    weights = floats(s=0.25, z=0, four=4, ys=5.3 / 2**bits, bits=bits, gain=gain, variance=[9] * 6)
    feeds = {"x": seeded((500, 9))}
    model = make_model(nodes, feeds, w=(9, 6), shift=(6,), mean=(6,), **weights)
    design = onnx_fpga.compile(model)
    want = evaluate(import_model(model), feeds)["y"]
    np.testing.assert_array_equal(design.run(feeds, "simulator")["y"], want)
    (product,) = (node.op for node in ready_to_schedule(model).nodes if node.op.multiply_adds)
    assert product.dtype == np.int16
    assert not {"div", "rint"} & {step.operator for step in product.epilogue.steps}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("QLinearAdd", "a as az b bs bz ys yz", {}),
        ("QLinearMul", "a as az b bs bz ys yz", {}),
        ("QLinearSigmoid", "a as az ps pz", {}),
        ("QLinearLeakyRelu", "a as az ys yz", {"alpha": 0.3}),
        ("QLinearSoftmax", "a as az ps pz", {"axis": 1, "opset": 13}),
        ("QLinearSoftmax", "a as az ps pz", {"axis": 2, "opset": 11}),
        ("QLinearAveragePool", "a as az ys yz", {"kernel_shape": [3, 3], "pads": [1] * 4}),
        ("QLinearGlobalAveragePool", "a as az ys yz", {"channels_last": 1}),
        ("QLinearConcat", "ys yz a as az b bs bz", {"axis": -1}),
        ("QLinearWhere", "mask a as az b bs bz ys yz", {}),
        ("QGemm", "rows as az w ws wz bias ys yz", {"transB": 1, "alpha": 0.5}),
    ],
)
def test_onnxruntime_ops(op, inputs, attributes):
    random = np.random.default_rng(0)
    a, b = random.integers(0, 256, (2, 1, 3, 5, 4)).astype(np.uint8)
    feeds = {"a": a, "b": b, "mask": a % 2 == 0, "rows": a.reshape(15, 4)}
    feeds = {name: x for name, x in feeds.items() if name in inputs.split()}
    weights = floats(**{"as": 0.031}, bs=0.0173, ys=0.0419, ps=1 / 256, ws=[0.011, 0.023, 0.007])
    weights |= {name: np.uint8(z) for name, z in {"az": 120, "bz": 99, "yz": 131, "pz": 0}.items()}
    weights |= {"w": b[0, :, 0], "wz": b[0, :, 1, 0], "bias": seeded(3, np.int32)}
    node = make_node(op, inputs.split(), ["y"], domain="com.microsoft", **attributes)
    model = make_model([node], feeds, **weights)
    model.opset_import.append(make_opsetid("com.microsoft", 1))
    graph = ready_to_schedule(model)
    got, want = evaluate(graph, feeds)["y"], reference(model, feeds)["y"]
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    # onnxruntime's kernels round in an order of their own.
    assert abs(got.astype(int) - want).max() <= 1 and np.mean(got != want) < 0.05
    assert op == "QLinearSoftmax" or all(n.output.dtype.kind != "f" for n in graph.nodes)


def in_bytes(data):
    is_proto = isinstance(data, onnx.TensorProto)
    array = onnx.numpy_helper.to_array(data) if is_proto else np.asarray(data)
    return array.astype(byte_type(array.dtype))


def integer_cases():
    with warnings.catch_warnings():
        # Other cases overflow or divide by zero on purpose.
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    wanted = re.compile("quantizelinear|qlinear|convinteger|matmulinteger")
    unwanted = re.compile("e4m3|e5m2|e2m1|float[468]|expanded")
    return [case for case in cases if wanted.search(case.name) and not unwanted.search(case.name)]


@pytest.mark.parametrize("runner", RUNNERS)
def test_node_cases(runner):
    cases = integer_cases()
    assert len(cases) >= 30
    # A build for the emulator takes seconds.
    for case in cases if runner == "simulator" else cases[::16]:
        inputs, outputs = (list(map(in_bytes, arrays)) for arrays in case.data_sets[0])
        results = onnx_fpga.backend.run_model(case.model, inputs, runner=runner)
        for got, want in zip(map(in_bytes, results), outputs, strict=True):
            np.testing.assert_array_equal(got, want, case.name, strict=True)
