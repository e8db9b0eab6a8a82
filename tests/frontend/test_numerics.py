"""Values at which a short cut would give a wrong answer. The kernels must be right too."""

import math
from fractions import Fraction

import numpy as np
import onnx
import pytest
from evaluation import evaluate
from models import make_model, parse_model, reference, seeded
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

import onnx_fpga
from onnx_fpga.frontend import import_model

FLOAT64 = np.dtype(np.float64)


def single(op, x, *constants, opset=21, outputs=("y",), **attributes):
    weights = {f"c{n}": value for n, value in enumerate(constants)}
    node = make_node(op, ["x", *weights], outputs, **attributes)
    return make_model([node], {"x": x}, outputs, opset, **weights)


def evaluated(model, x):
    graph = import_model(model)
    assert FLOAT64 not in {node.output.dtype for node in graph.nodes}
    return evaluate(graph, {"x": x})["y"]


def assert_exact(model, x, want=None):
    want = reference(model, {"x": x})["y"] if want is None else want
    np.testing.assert_array_equal(evaluated(model, x), want, strict=True)


def test_the_mean_of_ones_is_one():
    for count in range(1, 100):
        ones = np.ones((1, 1, count), np.float32)
        top = np.eye(1, 3, dtype=np.float32) * count
        many = make_model([make_node("Mean", ["x"] * count, ["y"])], {"x": ones})
        for model, x in [
            (single("ReduceMean", ones), ones),
            (single("GlobalAveragePool", ones), ones),
            (single("AveragePool", ones, kernel_shape=[count], pads=[count - 1, 0]), ones),
            (single("LpNormalization", top, p=1), top),
            (many, ones),
        ]:
            assert evaluated(model, x).flat[0] == 1


def wide_rows(dtype):
    """Rows of every magnitude, and the extremes."""
    random, info = np.random.default_rng(0), np.iinfo(dtype)
    rows = random.integers(info.min, info.max, (info.bits * 4, 7), dtype)
    rows >>= np.arange(info.bits, dtype=dtype).repeat(4)[:, None]
    squares = np.array([[n, *[0] * 6] for n in (0, 1, 4097, 46341, 2**31 - 1)], dtype)
    return np.vstack([rows, squares, np.array([[info.min] * 7, [info.max] * 7], dtype)])


STATISTICS = {
    "ReduceMean": lambda row: int(Fraction(sum(row), len(row))),
    "ReduceL1": lambda row: sum(map(abs, row)),
    "ReduceSumSquare": lambda row: sum(x * x for x in row),
    "ReduceL2": lambda row: math.isqrt(sum(x * x for x in row)),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("op", STATISTICS)
@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_integer_statistics_do_not_wrap(op, dtype):
    x = wide_rows(dtype)
    model = single(op, x, [1], keepdims=0)
    results = [evaluated(model, x)]
    if np.dtype(dtype).kind == "i":
        results.append(onnx_fpga.compile(model).run({"x": x}, "simulator")["y"])
    for result in results:
        for got, row in zip(result.tolist(), x.tolist(), strict=True):
            want = min(STATISTICS[op](row), np.iinfo(dtype).max)
            assert abs(got - want) <= (want >> 21 if op == "ReduceL2" and want >> 32 else 0)


def test_the_logarithm_of_an_integer_sum():
    x = np.full(3, 2**30 + 1, np.int32)
    assert_exact(single("ReduceLogSum", x, opset=18), x)


@pytest.mark.parametrize("exponent", [0.5, -0.5, 1, 2, 3])
def test_powers_of_special_values(exponent):
    x = np.array([-np.inf, np.inf, -0.0, 0, -4, 4, np.nan], np.float32)
    with np.errstate(all="ignore"):
        want = np.power(x, np.full_like(x, exponent))
    got = evaluated(single("Pow", x, np.float32(exponent)), x)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[:4]), np.signbit(want[:4]))


@pytest.mark.parametrize("bounds", [{}, {"min": -1.0}, {"max": 1.0}])
def test_an_old_clip_has_finite_defaults(bounds):
    x = np.array([-np.inf, np.inf, 0.5], np.float32)
    assert_exact(single("Clip", x, opset=10, **bounds), x)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.float32])
@pytest.mark.parametrize(("bias", "lambd"), [(1.5, 1.5), (0.25, 2.0), (2.0, 2.5), (1.0, 300.0)])
def test_shrink(dtype, bias, lambd):
    x = np.arange(0 if dtype == np.uint8 else -8, 9).astype(dtype)
    assert_exact(single("Shrink", x, bias=bias, lambd=lambd), x)


def test_a_shrink_that_crosses_zero():
    x = np.arange(-8, 9)
    assert_exact(single("Shrink", x, bias=3.5, lambd=0.5), x)


@pytest.mark.parametrize("to", ["INT4", "UINT4", "INT2", "UINT2"])
def test_casts_to_less_than_a_byte(to):
    # Runtimes differ on fractions just outside the range.
    x = np.float32([*range(-20, 20), 0.25, 0.5, 0.75, *[-1.5, -0.5] * to.startswith("INT")])
    body = f"n = Cast <to = {getattr(onnx.TensorProto, to)}> (x)  y = Cast <to = 6> (n)"
    model = parse_model(f"g (float[{len(x)}] x) => (int32[] y) {{ {body} }}", opset=25)
    assert_exact(model, x, ReferenceEvaluator(model).run(None, {"x": x})[0])


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    ("shape", "axis", "k"),
    [((2, 1001), 1, 10), ((307, 3), 0, 9), ((1, 5000), -1, 40), ((2, 30), 1, 30), ((2, 41), 1, 20)],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_top_k_by_groups(shape, axis, k, largest, dtype):
    # The integers are full of ties, and the last row holds nothing but what padding holds.
    x = seeded(shape, dtype)
    if shape[0] == 2:
        worst = (-np.inf, np.inf) if dtype == np.float32 else (-(2**31), 2**31 - 1)
        x[1] = worst[1 - largest]
    model = single("TopK", x, [k], axis=axis, largest=largest, outputs=("y", "i"))
    graph = import_model(model)
    np.testing.assert_equal(evaluate(graph, {"x": x}), reference(model, {"x": x}))
    assert max(node.op.shape.size for node in graph.nodes) <= 4 * x.size + 16 * k * k


@pytest.mark.parametrize("seed", range(6))
def test_columns_to_image(seed):
    random = np.random.default_rng(seed)
    rank = 1 + seed % 3
    image, block = random.integers(5, 8, rank), random.integers(1, 4, rank)
    strides, dilations = random.integers(1, 3, (2, rank))
    pads = random.integers(0, 2, 2 * rank)
    stops = (image + pads[:rank] + pads[rank:] - (block - 1) * dilations - 1) // strides + 1
    x = seeded((2, 2 * block.prod(), stops.prod()), np.int32).astype(np.float32)
    window = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads.tolist()}
    model = single("Col2Im", x, image, block, **window)
    assert_exact(model, x, ReferenceEvaluator(model).run(None, {"x": x})[0])
