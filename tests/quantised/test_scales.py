"""Layers stay on integers with a scale for each channel or block, and with 16 bits."""

import numpy as np
import pytest
from designs import build
from evaluation import check_graph, evaluate
from models import assert_close, parse_model, reference, seeded
from passes import TARGET

from onnx_fpga.compiler import graph_passes
from onnx_fpga.frontend import import_model
from onnx_fpga.ir.ops import MatMul
from onnx_fpga.transformations.graph.integers.staircases import Staircase


def codes(shape, dtype, bound=None):
    info = np.iinfo(dtype)
    span = (-bound, bound) if bound else (info.min, info.max + 1)
    return np.random.default_rng(0).integers(*span, shape).astype(dtype)


def scales(*shape):
    return abs(seeded(shape)) / 50 + np.float32(0.001)


def product_of(model):
    graph = import_model(model)
    for transform in graph_passes(graph, TARGET):
        graph = transform(graph)
    check_graph(graph)
    return graph, next(node for node in graph.nodes if isinstance(node.op, MatMul))


@pytest.mark.parametrize(
    ("groups", "shared", "kind"), [(6, 1, "i"), (3, 2, "i"), (3, 1, "f"), (1, 1, "f")]
)
@pytest.mark.parametrize("between", ["Identity(a)", "Pad(a, pads)"])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_activations_with_a_scale_per_channel(groups, shared, kind, between, op):
    model = parse_model(
        f"""g (uint8[2, 6, 5, 7] x) => (float[] y) {{
            a = DequantizeLinear <axis = 1> (x, s, z)  b = {between}
            k = DequantizeLinear <axis = 0> (w, t)
            y = {op} <group = {groups}, pads = [1, 1, 1, 1], strides = [2, 1]> (b, k) }}""",
        s=scales(6 // shared).repeat(shared), z=codes(6, np.uint8), pads=[0, 0, 1, 0, 0, 0, 0, 2],
        w=codes((6, 6 // groups, 3, 3), np.int8), t=scales(6 // shared).repeat(shared),
    )  # fmt: skip
    (graph, product), feeds = product_of(model), {"x": codes((2, 6, 5, 7), np.uint8)}
    assert product.op.dtype.kind == kind
    assert_close(evaluate(graph, feeds), reference(model, feeds))


@pytest.mark.parametrize("block", [16, 48, 128])
@pytest.mark.parametrize("quantised", [False, True])
def test_blocked_weights_stay_narrow(block, quantised):
    source = "q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)"
    model = parse_model(
        f"""g (float[6, 128] x) => (float[6, 40] y) {{ {source if quantised else "a = Neg(x)"}
            k = DequantizeLinear <axis = 0, block_size = {block}> (w, t)
            m = MatMul(a, k)  n = Mul(m, gain)  y = Add(n, gain) }}""",
        w=codes((128, 40), np.int8, 8), t=scales(-(-128 // block), 40), gain=(40,),
        s=np.float32(0.03), z=np.uint8(120),
    )  # fmt: skip
    _, product = product_of(model)
    assert (product.inputs[1].bits, product.inputs[0].dtype.kind == "f") == (4, not quantised)
    build(model, dsps=48)


@pytest.mark.parametrize("activation", ["Identity", "Relu"])
@pytest.mark.parametrize("is_exact", [False, True])
def test_16_bits_need_few_samples(activation, is_exact, monkeypatch):
    """With powers of two for scales, the reference has no rounding errors and many ties."""
    points, uncounted = [], Staircase.evaluate

    def counting(self, channel, inputs):
        points.append(len(channel))
        return uncounted(self, channel, inputs)

    monkeypatch.setattr(Staircase, "evaluate", counting)
    model = parse_model(
        f"""g (int16[4000, 4] x) => (int16[4000, 24] y) {{
            a = DequantizeLinear(x, s)  k = DequantizeLinear <axis = 1> (w, t)
            m = MatMul(a, k)  r = {activation}(m)  y = QuantizeLinear(r, u, z) }}""",
        w=codes((4, 24), np.int8, 60), z=np.int16(-101),
        s=np.float32(2**-10 if is_exact else 1e-4), u=np.float32(2**-10 if is_exact else 2e-4),
        t=np.float32(2.0 ** -(np.arange(24) % 4 + 4)) if is_exact else scales(24),
    )  # fmt: skip
    (graph, product), feeds = product_of(model), {"x": codes((4000, 4), np.int16)}
    assert not product.op.epilogue.uses_floats
    assert max(points) < 24 * 1000
    errors = abs(evaluate(graph, feeds)["y"].astype(int) - reference(model, feeds)["y"])
    assert errors.max() <= (0 if is_exact else 1)
    assert errors.mean() < 0.005
