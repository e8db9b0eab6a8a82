"""Each family of ops gives onnxruntime's answers, at awkward sizes and attributes."""

import itertools

import numpy as np
import pytest
from evaluation import check_graph, evaluate
from models import assert_close, make_model, parse_model, reference, seeded, seeded_feeds
from onnx.helper import make_node

from onnx_fpga.frontend import import_model
from onnx_fpga.ir import ops
from onnx_fpga.ir.view import View


class Fed:
    """A run-time input with these elements. A tuple is a seeded one, and the rest are constants."""

    def __init__(self, array, dtype=None):
        self.array = np.asarray(array, dtype)


def floats(*values):
    return np.array(values, np.float32)


def check(op_type, *inputs, outputs=1, opset=21, tolerance=1e-5, **attributes):
    names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
    feeds, weights = {}, {}
    for n, (name, x) in enumerate(zip(names, inputs)):
        if isinstance(x, tuple | Fed):
            feeds[name] = x.array if isinstance(x, Fed) else seeded(x, seed=n)
        elif x is not None:
            weights[name] = np.asarray(x)
    results = [f"y{n}" for n in range(outputs)]
    node = make_node(op_type, names, results, **attributes)
    model = make_model([node], feeds, results, opset, **weights)
    graph = import_model(model)
    check_graph(graph)
    for view in (node.op for node in graph.nodes if isinstance(node.op, View)):
        assert not view.is_window or view.address.is_affine
    assert_close(evaluate(graph, feeds), reference(model, feeds), tolerance)
    return graph


def count(graph, kind):
    return sum(isinstance(node.op, kind) for node in graph.nodes)


def random_window(random, rank):
    kernel = random.integers(1, 4, rank)
    return {
        "kernel_shape": kernel.tolist(),
        "strides": random.integers(1, 4, rank).tolist(),
        "dilations": random.integers(1, 3, rank).tolist(),
        "pads": random.integers(0, np.tile(kernel, 2)).tolist(),
    }


@pytest.mark.parametrize("seed", range(40))
def test_convolutions(seed):
    random, rank, group = np.random.default_rng(seed), 1 + seed % 3, 1 + seed % 2
    window = random_window(random, rank)
    x = (2, 2 * group, *random.integers(5, 9, rank).tolist())
    hold = tuple if seed % 5 == 0 else seeded
    kernel, bias = window["kernel_shape"], hold((3 * group,))
    check("Conv", x, hold((3 * group, 2, *kernel)), bias, group=group, **window)
    window["output_padding"] = random.integers(0, window["strides"]).tolist()
    check("ConvTranspose", x, hold((2 * group, 3, *kernel)), bias, group=group, **window)


@pytest.mark.parametrize("auto_pad", ["VALID", "SAME_UPPER", "SAME_LOWER"])
def test_automatic_padding(auto_pad):
    window = {"auto_pad": auto_pad, "strides": [2, 1], "kernel_shape": [3, 2]}
    for op_type in "Conv", "ConvTranspose":
        check(op_type, (1, 2, 6, 5), seeded((2, 2, 3, 2)), **window)
    for op_type in "MaxPool", "AveragePool", "LpPool":
        check(op_type, (1, 2, 6, 5), **window)


def test_pointwise_convolution_and_whole_pool_need_no_window():
    assert count(check("Conv", (1, 4, 5, 5), seeded((6, 2, 1, 1)), group=2), View) == 0
    assert count(check("AveragePool", (1, 4, 5, 3), kernel_shape=[5, 3]), View) == 0


def test_transposed_convolution_multiplies_no_zeros():
    graph = check("ConvTranspose", (1, 3, 5, 5), seeded((3, 4, 2, 2)), strides=[2, 2])
    (product,) = (node.op for node in graph.nodes if isinstance(node.op, ops.MatMul))
    assert product.multiply_adds == 5 * 5 * 3 * 4 * 2 * 2


@pytest.mark.parametrize("seed", range(30))
def test_pools(seed):
    random, rank = np.random.default_rng(seed), 1 + seed % 3
    window = random_window(random, rank) | {"ceil_mode": seed % 2}
    x = (2, 3, *random.integers(5, 9, rank).tolist())
    check("MaxPool", x, outputs=2, storage_order=seed // 2 % 2, **window)
    check("AveragePool", x, **window)
    check("LpPool", x, p=3, **window)
    check("AveragePool", x, count_include_pad=1, **window | {"dilations": [1] * rank})


@pytest.mark.parametrize(
    ("a", "b"),
    [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,)), ((2, 1, 3, 4), (5, 4, 2)),
     ((1, 3, 4), (1, 1, 4, 1)), ((2, 3, 1), (2, 1, 5))],
)  # fmt: skip
def test_matmul(a, b):
    check("MatMul", a, b)
    for graph in check("MatMul", a, seeded(b)), check("MatMul", seeded(a), b):
        (product,) = (node for node in graph.nodes if isinstance(node.op, ops.MatMul))
        assert product.inputs[1].value is not None


@pytest.mark.parametrize("bias", [(), (1,), (5,), (3, 1), (3, 5)])
def test_gemm(bias):
    check("Gemm", (3, 4), seeded((5, 4)), seeded(bias), transB=1, beta=0.5)
    check("Gemm", (4, 3), (4, 5), bias, transA=1, alpha=2.0)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [("bij,bjk->bik", [(2, 3, 4), (2, 4, 5)]), ("ij,jk,kl", [(2, 3), (3, 4), (4, 2)]),
     ("...ii->...i", [(2, 3, 3)]), ("i,j->ji", [(2,), (3,)]), ("ij,kl->", [(2, 3), (1, 4)]),
     ("...ab,...b->a...", [(2, 1, 3, 4), (1, 5, 4)]), ("ba", [(2, 3)])],
)  # fmt: skip
def test_einsum(equation, shapes):
    check("Einsum", *shapes, equation=equation)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "transformation",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"],
)
def test_resize(mode, transformation):
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
    for scales in (2, 3), (0.6, 1.7):
        check("Resize", (1, 2, 5, 7), None, floats(1, 1, *scales), **attributes)
    check("Resize", (1, 2, 5, 7), None, None, [1, 2, 11, 3], **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resize(mode):
    check("Resize", (1, 2, 5, 7), floats(1, 1, 0.6, 1.5), mode=mode, opset=10)
    check("Upsample", (1, 2, 3, 4), scales=[1.0, 1.0, 2.0, 2.5], mode=mode, opset=7)


def test_whole_upsampling_is_affine():
    graph = check("Resize", (1, 2, 3, 4), None, floats(1, 1, 2, 3))
    assert all(node.op.address.is_affine for node in graph.nodes if isinstance(node.op, View))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    check("Pad", (2, 4, 5), [0, 1, 3, 0, 2, 1], mode=mode)
    check("Pad", (2, 4, 5), [2, -1], (), [-1], mode=mode)


def test_movement():
    check("Slice", (5, 6, 7), [-1, 1, -99], [-99, 99, -999], [0, 2, 1], [-2, 3, -1])
    check("Slice", (5, 6), starts=[1], ends=[-1], axes=[1], opset=9)
    check("Slice", (5, 6), [3], [3])
    check("Split", (2, 7), outputs=3, axis=1, num_outputs=3)
    check("Tile", (2, 3, 1), [2, 1, 3])
    check("Expand", (3, 1), [2, 1, 4])
    check("Concat", (2, 3), seeded((2, 0)), seeded((2, 1)), (2, 2), axis=-1)
    check("Trilu", (2, 3, 4), Fed(-1), upper=0)
    check("DepthToSpace", (1, 8, 2, 3), blocksize=2, mode="CRD")
    check("SpaceToDepth", (1, 2, 4, 6), blocksize=2)


@pytest.mark.parametrize("hold", [Fed, np.asarray])
def test_indexing(hold):
    check("Gather", (2, 5, 3), hold([[4, -1], [0, 2]]), axis=1)
    check("Gather", seeded((2, 5, 3)), hold([1, -2, 0]), axis=1)
    check("GatherElements", (3, 4), hold([[3, -1, 0], [1, 1, 2]]), axis=1)
    check("GatherND", (2, 3, 4, 2), hold([[[0, -1]], [[2, 1]]]), batch_dims=1)
    check("ScatterElements", (3, 4), hold([[2, -3], [0, 1]]), (2, 2))
    check("ScatterElements", (2, 4), hold([[1, 1], [0, 3]]), (2, 2), axis=1, reduction="add")
    check("ScatterND", (3, 4, 2), hold([[2, 1], [0, -1]]), (2, 2))
    check("ScatterND", (4, 2), hold([[3], [0], [3]]), (3, 2), reduction="max")
    check("OneHot", hold([[0, -1], [7, 2]]), 4, (2,), axis=1)
    check("ReverseSequence", (4, 3, 2), hold([1, 4, 3]))


def test_slice_assignment_is_a_concat():
    indices = np.stack(np.meshgrid(range(2), range(1, 3), range(3), indexing="ij"), -1)
    graph = check("ScatterND", (2, 5, 3), indices, (2, 2, 3))
    assert (count(graph, ops.Concat), count(graph, ops.Scatter)) == (1, 0)
    assert all(node.op.address.is_affine for node in graph.nodes if isinstance(node.op, View))


@pytest.mark.parametrize(("k", "largest"), list(itertools.product([1, 3, 12], [0, 1])))
def test_top_k_breaks_ties_by_position(k, largest):
    check("TopK", Fed(seeded((2, 15, 3), np.int32) // 3), [k], outputs=2, axis=1, largest=largest)


@pytest.mark.parametrize(
    "name", ["Sum", "Prod", "Min", "Max", "Mean", "L1", "L2", "SumSquare", "LogSumExp"]
)
def test_reductions(name):
    check(f"Reduce{name}", (2, 3, 4), [0, -1], keepdims=0)
    check(f"Reduce{name}", (2, 3, 4), axes=[1], opset=11)


def test_searches_and_running_totals():
    ties = Fed(seeded((4, 9), np.int32) // 4)
    for op_type, last in itertools.product(["ArgMin", "ArgMax"], [0, 1]):
        check(op_type, ties, axis=1, select_last_index=last)
    check("CumSum", (2, 5, 3), 1, exclusive=1, reverse=1)


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
def test_softmax_axis_follows_the_opset(op_type, opset):
    check(op_type, (2, 3, 4), opset=opset)
    check(op_type, Fed(seeded((2, 3, 4), np.int32) * 50, np.float32), axis=1, opset=opset)


def test_half_softmax_of_a_row_whose_sum_would_overflow():
    check("Softmax", Fed(np.zeros((1, 70_000)), np.float16), tolerance=1e-2)


def test_normalisations():
    x, gain, bias = (2, 4, 3, 5), seeded((4,)), seeded((4,), seed=1)
    check("BatchNormalization", x, gain, bias, (4,), abs(gain), opset=9)
    check("InstanceNormalization", x, gain, bias)
    check("GroupNormalization", x, gain, bias, num_groups=2)
    check("GroupNormalization", x, gain[:2], bias[:2], num_groups=2, opset=18)
    check("LayerNormalization", x, (3, 5), (3, 5), axis=2, outputs=3)
    check("LpNormalization", x, axis=1, p=1)
    check("LRN", x, size=3, alpha=0.5)


@pytest.mark.parametrize(
    "op_type", ["Elu", "HardSigmoid", "LeakyRelu", "Selu", "Sigmoid", "Softplus", "Softsign"]
)
def test_activations_far_from_zero(op_type):
    check(op_type, Fed(floats(-200, -3, -1e-3, 0, 0.5, 200)), opset=7)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding_mode, align_corners):
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    check("GridSample", (2, 3, 4, 5), (2, 6, 7, 2), **options)


def test_fourier_transforms():
    check("DFT", (2, 7, 3, 2), 9, 1, inverse=1, tolerance=1e-4)
    check("DFT", (2, 8, 1), 6, onesided=1, tolerance=1e-4)
    check("STFT", (2, 30, 1), 5, seeded((8,)), tolerance=1e-4)


def test_log_softmax_keeps_a_tiny_loss_even_when_spelt_out():
    spelt = (
        "m = ReduceMax(x)  s = Sub(x, m)  e = Exp(s)  t = ReduceSum(e)  l = Log(t)  y = Sub(s, l)"
    )
    for body in "y = LogSoftmax(x)", spelt:
        graph = import_model(parse_model(f"g (float[2] x) => (float[2] y) {{ {body} }}"))
        y = evaluate(graph, {"x": floats(5, -15)})["y"]
        np.testing.assert_allclose(y, [-np.exp(-20), -20], rtol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        "ArrayFeatureExtractor(x, columns)",
        "Binarizer <threshold = 0.3> (x)",
        "Scaler <offset = [1.0, 2.0, 3.0], scale = [0.5, 1.0, 2.0]> (x)",
        'Normalizer <norm = "L1"> (x)',
        'Normalizer <norm = "L2"> (x)',
        'Normalizer <norm = "MAX"> (x)',
        "LinearRegressor <coefficients = [1.0, 2.0, 3.0], intercepts = [0.5]> (x)",
    ],
)
def test_classical_ops(call):
    header = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 1]>'
    text = f"{header} g (float[9, 3] x) => (float[9, C] y) {{ y = ai.onnx.ml.{call} }}"
    model = parse_model(text, columns=[2, 0])
    feeds = seeded_feeds(model)
    assert_close(evaluate(import_model(model), feeds), reference(model, feeds))


def test_arithmetic():
    a, b = Fed([-7, 7, -7, 7, 0], np.int32), Fed([2, -2, -2, 2, 3], np.int32)
    check("Div", a, b)
    check("Mod", a, b)
    check("Mod", a, b, fmod=1)
    check("Pow", a, Fed([0, 1, 2, 3, 4], np.int32))
    for exponent in 2, 5, -1:
        check("Pow", (3, 4), np.float32(exponent))
    check("Div", (3, 4), floats(3, 0.1, 7, 8), tolerance=0)
    check("Clip", (3, 4), None, ())
    check("Clip", (3, 4), min=-0.5, opset=7)


def test_quantisation_is_exact():
    ties = Fed(np.arange(-300, 300).reshape(2, 300) * 0.15, np.float32)
    scale, zero_point = floats(0.3, 0.1), np.array([3, -100], np.int8)
    check("QuantizeLinear", ties, scale, zero_point, axis=0)
    check("DequantizeLinear", Fed(seeded((3, 2), np.int8)), scale, zero_point, tolerance=0)
    check("DynamicQuantizeLinear", (5, 7), outputs=3)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("hold", [tuple, seeded])
@pytest.mark.parametrize(
    ("op_type", "gates", "attributes"),
    [("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}),
     ("GRU", 3, {"clip": 0.7}), ("LSTM", 4, {}), ("LSTM", 4, {"clip": 0.7, "input_forget": 1})],
)  # fmt: skip
def test_recurrent_layers(op_type, gates, attributes, hold, direction):
    ways, rows = 1 + (direction == "bidirectional"), 3 * gates
    inputs = [(5, 2, 4), hold((ways, rows, 4)), hold((ways, rows, 3))]
    optional = [hold((ways, 2 * rows)), Fed([3, 5], np.int32), (ways, 2, 3)]
    optional += [(ways, 2, 3), hold((ways, 9))] if op_type == "LSTM" else []
    options = {"hidden_size": 3, "direction": direction, "outputs": 2 + (op_type == "LSTM")}
    check(op_type, *inputs, **options, **attributes)
    check(op_type, *inputs, *optional, **options, **attributes)


def test_recurrent_activations():
    check(
        "LSTM", (4, 1, 2), seeded((1, 12, 2)), seeded((1, 12, 3)), hidden_size=3,
        activations=["HardSigmoid", "ScaledTanh", "Softsign"],
        activation_alpha=[0.3, 1.5], activation_beta=[0.4, 0.6],
    )  # fmt: skip


def test_shape_arithmetic_folds_away():
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Gather", ["shape", "first"], ["batch"]),
        make_node("Concat", ["batch", "rest"], ["target"], axis=0),
        make_node("Reshape", ["x", "target"], ["y"]),
    ]
    model = make_model(nodes, {"x": (2, 3, 4)}, first=[0], rest=[-1])
    graph, feeds = import_model(model), seeded_feeds(model)
    assert [type(node.op) for node in graph.nodes] == [ops.Reshape]
    assert_close(evaluate(graph, feeds), reference(model, feeds))
