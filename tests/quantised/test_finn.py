"""FINN's and QONNX's further ops, against their definitions written out in numpy."""

import numpy as np
import onnx
import pytest
from evaluation import evaluate
from models import assert_close, make_model, reference, seeded
from onnx.helper import make_node
from passes import TARGET

import onnx_fpga
from onnx_fpga.compiler import graph_passes
from onnx_fpga.frontend import import_model
from onnx_fpga.ir.ops import MatMul
from onnx_fpga.verification.reference import Reference

QONNX = "qonnx.custom_op.general"
E4M3 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN)
E5M2 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E5M2)


def chain(x, *layers):
    """Each layer is an op, with its constant inputs and attributes."""
    nodes, weights, names = [], {}, ["x", *(f"t{n}" for n in range(len(layers) - 1)), "y"]
    for n, (op, constants, attributes) in enumerate(layers):
        own = {f"c{n}_{m}": np.asarray(value, np.float32) for m, value in enumerate(constants)}
        attributes = {"domain": "" if onnx.defs.has(op) else QONNX} | attributes
        nodes.append(make_node(op, [names[n], *own], [names[n + 1]], **attributes))
        weights |= own
    return make_model(nodes, {"x": x}, **weights)


def transformed(model):
    graph = import_model(model)
    for transform in graph_passes(graph, TARGET):
        graph = transform(graph)
    return graph


def assert_gives(want, x, *layers, in_kernels=False):
    model = chain(x, *layers)
    graph = transformed(model)
    np.testing.assert_array_equal(evaluate(graph, {"x": x})["y"], want)
    np.testing.assert_array_equal(Reference(model, {"x": x[None]}, 1).answers(["y"])["y"][0], want)
    if in_kernels:
        np.testing.assert_array_equal(
            onnx_fpga.compile(model).run({"x": x}, "simulator")["y"], want
        )
    return graph


def whole(shape, bound=8):
    return np.random.default_rng(sum(shape)).integers(-bound, bound, shape).astype(np.float32)


@pytest.mark.parametrize("signed", [0, 1])
def test_a_bit_width_for_each_element(signed):
    x, bits = seeded((50, 8)) * 9, np.array([0, 1, 2, 3, 4, 5, 6, 9])
    low, high = (-(2**bits // 2), (2**bits - 1) // 2) if signed else (0, 2**bits - 1)
    layer = "Quant", [0.25, 0, bits], {"signed": signed, "narrow": 0}
    assert_gives(np.rint(x * 4).clip(low, high) / 4, x, layer)


def test_float_quant_rounds_as_the_real_types_do():
    ties = np.arange(-2000, 2000, dtype=np.float32) / 4
    x = np.hstack([seeded(999) * 10.0 ** np.linspace(-7, 6, 999), ties, ties / 512]).astype("f4")
    want = (x * 2).clip(-448, 448).astype(E4M3).astype(np.float32) / 2
    assert_gives(want, x, ("FloatQuant", [0.5, 4, 3, 7, 448], {"has_nan": 1}), in_kernels=True)
    for dtype, form, flag in (
        (E4M3, [4, 3, 7, 448], "has_nan"),
        (E5M2, [5, 2, 15, 57344], "has_inf"),
    ):
        layer = "FloatQuant", [1, *form], {"saturation": 0, flag: 1}
        assert_gives(x.astype(dtype).astype(np.float32), x, layer)


@pytest.mark.parametrize("count", [1, 3, 15, 16, 100, 255])
@pytest.mark.parametrize(("scale", "bias"), [(1.0, 0.0), (2.0, -1.0), (0.25, 0.5)])
@pytest.mark.parametrize(("layout", "channels"), [("NCHW", 3), ("NHWC", 3), ("NCHW", 1)])
def test_multi_threshold(count, scale, bias, layout, channels):
    x, thresholds = whole((2, 3, 5, 3), 40) / 4, whole((channels, count), 30) / 4
    rows = thresholds[:, None, None] if layout == "NCHW" else thresholds
    options = {"data_layout": layout, "out_scale": scale, "out_bias": bias, "out_dtype": "INT16"}
    want = (x[..., None] >= rows).sum(-1) * scale + bias
    assert_gives(want, x, ("MultiThreshold", [thresholds], options))


@pytest.mark.parametrize("count", [3, 255])
def test_a_streamlined_layer_runs_on_integers(count):
    x, w = seeded((6, 16)) * 3, whole((16, 4), 2)
    first, second = np.arange(15)[None] - 7.5, whole((4, count), 90) / 2
    sums = ((x[..., None] >= first).sum(-1) - 8) @ w
    layers = ("MultiThreshold", [first], {"out_bias": -8.0}), ("MatMul", [w], {})
    want = (sums[..., None] >= second).sum(-1)
    graph = assert_gives(want, x, *layers, ("MultiThreshold", [second], {}), in_kernels=True)
    (product,) = (node for node in graph.nodes if isinstance(node.op, MatMul))
    assert (product.inputs[0].bits, product.inputs[1].bits) == (4, 2)


def test_thresholds_that_lie_on_a_quantisers_grid():
    x, step = np.arange(-128, 128, dtype=np.float32)[None] * np.float32(0.1), np.float32(0.1)
    thresholds = np.hstack([x[:, ::3], np.nextafter(x[:, ::5], np.float32(99)), [[-np.inf, 99]]])
    layers = ("Quant", [step, 0, 8], {"narrow": 0}), ("MultiThreshold", [thresholds], {})
    assert_gives((x[..., None] >= thresholds).sum(-1), x, *layers)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_quant_average_pool(layout):
    x = whole((1, 2, 7, 7))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2, ::2]
    # Nine 4-bit values sum to 8 bits.
    want = windows.sum((4, 5)).astype(int) >> 3
    order = (0, 1, 2, 3) if layout == "NCHW" else (0, 2, 3, 1)
    options = {"kernel": 3, "stride": 2, "ibits": 4, "obits": 5, "signed": 1, "data_layout": layout}
    layers = ("Quant", [1, 0, 4], {"narrow": 0}), ("QuantAvgPool2d", [], options)
    assert_gives(want.transpose(order), x.transpose(order), *layers)


@pytest.mark.parametrize("image", [(7,), (5, 6)])
def test_channels_last(image):
    x, rank = seeded((2, 4, *image)), len(image)
    w, vector = seeded((6, 2, *[3] * rank)), abs(seeded(6))
    conv, pool = {"group": 2, "pads": [1] * 2 * rank}, {"kernel_shape": [2] * rank}
    rest = [("BatchNormalization", [vector + n for n in range(4)], {}), ("MaxPool", [], pool)]
    want = reference(chain(x, ("Conv", [w, vector], conv), *rest), {"x": x})["y"]
    layers = [("Conv", [np.moveaxis(w, 1, -1), vector], conv), *rest]
    domain, x = {"domain": "qonnx.custom_op.channels_last"}, np.moveaxis(x, 1, -1)
    graph = transformed(chain(x, *((op, c, options | domain) for op, c, options in layers)))
    assert_close(evaluate(graph, {"x": x}), {"y": np.moveaxis(want, 1, -1)})
    assert len(graph.nodes) == 2


@pytest.mark.parametrize("fill", [0, -1])
def test_a_convolution_as_finn_lowers_it(fill):
    x = whole((1, 5, 6, 2))
    padded = np.pad(x, [(0, 0), (1, 0), (0, 1), (0, 0)], constant_values=fill)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 3), (1, 2))[:, ::2]
    columns = np.moveaxis(windows, 3, -1).reshape(1, 3, 5, 12)
    options = {"kernel_size": [2, 3], "stride": [2, 1], "pad_amount": [1, 0, 0, 1]}
    layers = (
        ("Im2Col", [], options | {"pad_value": fill}),
        ("MaxPoolNHWC", [], {"kernel_shape": [3, 5]}),
    )
    assert_gives(columns, x, layers[0])
    assert_gives(columns.max((1, 2), keepdims=True), x, *layers)


def test_xnor_popcount():
    x, w = whole((3, 9)) % 2, whole((9, 4)) % 2
    assert_gives((x[:, :, None] == w).sum(1), x, ("XnorPopcountMatMul", [w], {}))
