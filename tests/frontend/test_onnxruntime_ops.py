"""The ops that onnxruntime's optimiser and quantisers write give its own answers."""

import numpy as np
import onnx
import pytest
from designs import build
from evaluation import check_graph, evaluate
from models import assert_close, make_model, reference, seeded
from onnx.helper import make_node, make_opsetid

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend import import_model
from onnx_fpga.ir.ops import Lookup, MatMul

MICROSOFT = "com.microsoft"
INT4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
UINT4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.UINT4)


def fed(values, dtype=None):
    """A run-time input. So is a tuple, the shape of a seeded one. The rest are constants."""
    return {"fed": np.asarray(values, dtype)}


def weights(*shape):
    return seeded(shape, seed=sum(shape)) / 2


def codes(*shape, dtype=np.uint8, low=0, high=256):
    return np.random.default_rng(sum(shape)).integers(low, high, shape).astype(dtype)


def small(*shape):
    """Some CPUs saturate sums of two products of full-range bytes."""
    return codes(*shape, dtype=np.int8, low=-60, high=60)


def single(op, *inputs, outputs=("y",), domain=MICROSOFT, **attributes):
    names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
    feeds, constants = {}, {}
    for n, (name, x) in enumerate(zip(names, inputs)):
        if isinstance(x, tuple | dict):
            feeds[name] = x["fed"] if isinstance(x, dict) else seeded(x, seed=n)
        elif x is not None:
            constants[name] = x
    node = make_node(op, names, outputs, "tested", domain=domain, **attributes)
    model = make_model([node], feeds, filter(None, outputs), **constants)
    model.opset_import.append(make_opsetid(MICROSOFT, 1))
    return model, feeds


def check(op, *inputs, tolerance=1e-5, **options):
    model, feeds = single(op, *inputs, **options)
    graph = import_model(model)
    check_graph(graph)
    assert_close(evaluate(graph, feeds), reference(model, feeds), tolerance)
    return graph


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("Relu", []), ("Tanh", []), ("Sigmoid", []), ("LeakyRelu", [0.3]), ("Clip", [-1.0, 0.5]),
     ("HardSigmoid", [0.3, 0.4])],
)  # fmt: skip
def test_fused_conv(name, parameters):
    options = {"activation": name, "pads": [1] * 4, "group": 2}
    options |= {"activation_params": parameters} if parameters else {}
    check("FusedConv", (1, 4, 5, 5), weights(6, 2, 3, 3), weights(6), **options)
    check("FusedConv", (1, 4, 5, 5), weights(6, 2, 3, 3), None, (1, 6, 5, 5), **options)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("Relu", ""), ("Softplus", ""), ("Softsign", ""), ("Elu", "alpha"), ("Selu", "alpha gamma"),
     ("HardSigmoid", "alpha beta"), ("ThresholdedRelu", "alpha"), ("ScaledTanh", "alpha beta"),
     ("ParametricSoftplus", "alpha beta")],
)  # fmt: skip
def test_fused_gemm(name, parameters):
    options = {f"activation_{key}": value for key, value in zip(parameters.split(), (0.3, 0.7))}
    inputs = (3, 4), weights(5, 4), weights(5)
    check("FusedGemm", *inputs, transB=1, alpha=0.5, beta=2.0, activation=name, **options)


@pytest.mark.parametrize("flags", range(16))
def test_fused_matmul(flags):
    names = "transA", "transB", "transBatchA", "transBatchB"
    options = {name: flags >> n & 1 for n, name in enumerate(names)}
    check("FusedMatMul", (3, 3, 3, 3), (3, 3, 3, 3), alpha=0.3, **options)


def test_gelus():
    for op, inputs in ("Gelu", 1), ("BiasGelu", 2), ("FastGelu", 1), ("FastGelu", 2):
        check(op, *[(2, 3, 8), weights(8)][:inputs])
    check("QuickGelu", (3, 8))
    check("QuickGelu", (3, 8), alpha=1.0)


def test_layer_normalisations():
    x, gains = (2, 3, 8), [weights(8), weights(8) + 1, weights(8) * 3]
    check("SimplifiedLayerNormalization", x, gains[0], domain="", epsilon=0.1, outputs=("y", "i"))
    for skip in x, (3, 8):
        for outputs in ("y",), ("y", "", "", "sum"):
            check("SkipLayerNormalization", x, skip, *gains, outputs=outputs, epsilon=0.1)
            check("SkipSimplifiedLayerNormalization", x, skip, *gains[:2], outputs=outputs)


def test_embeddings():
    ids, segments = (fed(codes(2, 5, dtype=np.int32, high=high)) for high in (9, 2))
    mask = fed([[1, 1, 1, 0, 0], [1] * 5], np.int32)
    words, places, kinds, gain = weights(9, 8), weights(7, 8), weights(2, 8), weights(8)
    op, three = "EmbedLayerNormalization", ("y", "lengths", "sum")
    check(op, ids, segments, words, places, kinds, gain, gain, mask, outputs=three)
    order = fed([[4, 3, 6, 1, 0]], np.int32)
    check(op, ids, None, words, places, None, gain, gain, None, order, outputs=three[:2])
    tables = [codes(*shape) for shape in ((9, 8), (7, 8), (2, 8), (8,), (8,))]
    scales, zeros = np.float32([1, 2, 3, 4, 5]) / 100, np.uint8([120, 130, 100, 90, 128])
    check(f"Q{op}", ids, segments, *tables, mask, *scales, *zeros, outputs=three[:2])


MASKS = [
    None,
    fed([2, 3], np.int32),
    fed([2, 3, 0, 0], np.int32),
    fed([[1, 1, 0], [1, 0, 1]], np.int32),
    fed([[[1, 0, 1], [1, 1, 0], [1, 1, 1]]] * 2, np.int32),
]


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("causal", [0, 1])
def test_attention(mask, causal):
    options = {"num_heads": 2, "unidirectional": causal}
    check("Attention", (2, 3, 6), weights(6, 24), weights(24), mask, **options)
    inputs = (2, 3, 6), weights(6, 20), weights(20), mask, None, (1, 2, 3, 3)
    extra = {"qkv_hidden_sizes": [8, 8, 4], "scale": 0.7, "mask_filter_value": -2.0}
    check("Attention", *inputs, **options, **extra)
    if mask is not MASKS[2]:
        check("MultiHeadAttention", (2, 3, 8), (2, 3, 8), (2, 3, 4), weights(20), mask, **options)
    inputs = fed(codes(2, 3, 6)), small(6, 24), weights(24), np.float32(0.01), weights(24) / 50
    check("QAttention", *inputs, mask, np.uint8(120), small(24) // 20, **options)


def test_attention_with_a_past():
    options = {"num_heads": 2, "unidirectional": 1}
    inputs = (2, 3, 6), weights(6, 24), weights(24), fed([7, 6, 1, 2], np.int32), (2, 2, 2, 4, 4)
    check("Attention", *inputs, outputs=("y", "present"), **options)
    inputs = *[(2, 3, 8)] * 3, None, None, (2, 1, 3, 7), (2, 2, 4, 4), (2, 2, 4, 4)
    check("MultiHeadAttention", *inputs, outputs=("y", "k", "v"), **options)
    check("MultiHeadAttention", (2, 3, 8), (2, 2, 5, 4), (2, 2, 5, 4), num_heads=2)
    check("MultiHeadAttention", (2, 3, 8), (2, 5, 8), (2, 5, 8), num_heads=2)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    places, options = fed([[0, 5, 2], [3, 1, 4]]), {"interleaved": interleaved}
    caches = weights(7, 4), weights(7, 4) + 1
    check("RotaryEmbedding", (2, 3, 16), places, *caches, **options)
    check("RotaryEmbedding", (2, 2, 3, 8), fed([2]), *caches, **options)
    check(
        "RotaryEmbedding",
        (2, 3, 24),
        places,
        *caches,
        num_heads=2,
        rotary_embedding_dim=8,
        **options,
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"do_rotary": 1}, {"do_rotary": 1, "rotary_interleaved": 1}, {"local_window_size": 2},
     {"softcap": 0.8, "scale": 0.5}],
)  # fmt: skip
@pytest.mark.parametrize(
    ("steps", "past", "lengths", "total"),
    [(4, 0, [4, 4], 4), (1, 5, [6, 3], 6), (1, 8, [4, 2], 4), (3, 2, [5], 5), (4, 6, [4, 4], 4)],
)
def test_group_query_attention(options, steps, past, lengths, total):
    batch, options = len(lengths), options | {"num_heads": 4, "kv_num_heads": 2}
    cache = (batch, 2, past, 16) if past else None
    rest = cache, cache, fed(np.int32(lengths) - 1), np.int32(total)
    rest += (weights(9, 8), weights(9, 8) + 1) if "do_rotary" in options else ()
    for qkv in [(batch, steps, size) for size in (64, 32, 32)], [(batch, steps, 128), None, None]:
        check("GroupQueryAttention", *qkv, *rest, outputs=("y", "k", "v"), **options)


@pytest.mark.parametrize("attribute", [{"smooth_softmax": 1}, {"causal": 0}, {"unheard_of": 1}])
def test_attention_refuses_what_it_does_not_do(attribute):
    inputs = (1, 2, 24), None, None, None, None, np.int32([1]), np.int32(2)
    model, _ = single("GroupQueryAttention", *inputs, num_heads=1, kv_num_heads=1, **attribute)
    with pytest.raises(UnsupportedError, match=f"'tested'.*{next(iter(attribute))}"):
        import_model(model)


@pytest.mark.parametrize("columns", [(), (5,)])
def test_dynamically_quantised_products(columns):
    scale, zero = np.float32(abs(weights(*columns)) + 0.1), np.int8(small(*columns) // 20)
    check("DynamicQuantizeMatMul", (2, 3, 8), small(8, 5), scale, zero, weights(5))
    inputs = fed(codes(2, 3, 8)), small(8, 5), fed(0.1, np.float32), scale, fed(7, np.uint8), zero
    graph = check("MatMulIntegerToFloat", *inputs, weights(5))
    assert [n.op.dtype.kind for n in graph.nodes if isinstance(n.op, MatMul)] == ["i"]


def test_qgemm_without_an_output_zero_point_gives_floats():
    inputs = (
        fed(codes(3, 8)),
        np.float32(0.1),
        np.uint8(9),
        small(8, 5),
        np.float32(0.2),
        np.int8(0),
    )
    check("QGemm", *inputs)
    check("QGemm", *inputs, None, np.float32(4))


def test_channels_last_integers():
    scale, x = np.float32(1 / 64), fed(codes(1, 5, 6, 4))
    inputs = (
        x,
        scale,
        np.uint8(99),
        small(3, 4, 2, 2),
        scale,
        np.int8(0),
        np.float32(0.07),
        np.uint8(128),
    )
    check("QLinearConv", *inputs, channels_last=1, pads=[1, 0, 0, 1])
    check("NhwcMaxPool", x, kernel_shape=[2, 3], strides=[2, 1])


def n_bits(bits, depth, zero_points=None, rows=3):
    blocks, columns = -(-depth // 32), 48
    zero = {
        None: None,
        "packed": codes(columns, -(-blocks * bits // 8)),
        "floats": codes(columns, blocks, dtype=np.float32, high=12) + np.float32(0.5),
    }[zero_points]
    inputs = (rows, depth), codes(columns, blocks, 4 * bits), weights(columns, blocks), zero
    return (*inputs, None, weights(columns)), {
        "K": depth,
        "N": columns,
        "bits": bits,
        "block_size": 32,
    }


def weight_bits(graph):
    products = [node for node in graph.nodes if isinstance(node.op, MatMul)]
    return max(products, key=lambda node: node.op.multiply_adds).inputs[1].bits


@pytest.mark.parametrize("zero_points", [None, "packed"])
@pytest.mark.parametrize("depth", [96, 100])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_blocked_weights_keep_their_width(bits, depth, zero_points):
    inputs, options = n_bits(bits, depth, zero_points)
    assert weight_bits(check("MatMulNBits", *inputs, **options)) == bits


def test_blocked_weights_with_fractional_zero_points():
    inputs, options = n_bits(4, 96, "floats")
    check("MatMulNBits", *inputs, **options)


@pytest.mark.parametrize("kind", [0, 1])
def test_weights_with_uneven_levels(kind):
    options = {"K": 21, "N": 9, "block_size": 16, "quant_type": kind}
    check("MatMulBnb4", (3, 21), codes(95), weights(12), **options)


def test_blocked_weights_in_kernels():
    inputs, options = n_bits(4, 100, "packed")
    build(single("MatMulNBits", *inputs, **options)[0], dsps=32)


@pytest.mark.parametrize("with_zero", [False, True])
@pytest.mark.parametrize(
    ("dtype", "low", "high", "bits"),
    [(INT4, -8, 8, 4), (UINT4, 0, 16, 4), (np.uint8, 0, 256, 4), (np.uint8, 0, 256, 8)],
)
def test_a_quantised_embedding_stays_narrow(dtype, low, high, bits, with_zero):
    packs = 8 // bits if dtype == np.uint8 else 1
    table, zero = (codes(9, n // packs, dtype=dtype, low=low, high=high) for n in (64, 4))
    inputs = table, fed([[0, 8], [-2, 3]]), weights(9, 4), *[zero] * with_zero
    graph = check("GatherBlockQuantized", *inputs, bits=bits, block_size=16)
    tables = [node.inputs[0] for node in graph.nodes if isinstance(node.op, Lookup)]
    assert max(tables, key=lambda table: table.shape.size).bits == bits
