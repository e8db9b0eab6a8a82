"""An unbound batch: samples run one by one only where that gives the model's own answer."""

import re

import numpy as np
import pytest
from evaluation import evaluate
from models import assert_close, parse_model, reference, seeded, seeded_feeds
from passes import TARGET

import onnx_fpga
from onnx_fpga.compiler import graph_passes
from onnx_fpga.frontend import import_model, register_op, registry

SIZE = "n = Shape <end = 1> (x)"
WEIGHTS = {
    "w": (4, 4), "token": (1, 1, 4), "table": (50, 1), "gates": (2, 16, 4), "scalar": 0,
    "zero": [0], "one": [1], "two": [2], "four": [4], "back": [-5], "many": [1000], "far": -1000,
    "end": [2**63 - 1], "rest": [-1], "halves": [-1, 2], "row": [1, 4], "steps": [1, -1, 4],
    "pair": [2, -1], "wide": 1000, "unit": np.float32(1), "quarters": np.float32([1.25]),
}  # fmt: skip


def batched(body, inputs="float[N, 4] x"):
    used = {name: value for name, value in WEIGHTS.items() if re.search(rf"\b{name}\b", body)}
    return parse_model(f"g ({inputs}) => (float[] y) {{ {body} }}", **used)


def branch(condition, then, otherwise):
    return f"""y = If <then_branch = t () => (float[] p) {{ p = {then} }},
        else_branch = e () => (float[] q) {{ q = {otherwise} }}> ({condition})"""


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax <axis = 1> (x)",
        "y = Mish(x)",
        "t = Transpose(x)  m = MatMul(w, t)  y = Transpose(m)",
        "r = Reshape(x, halves)  y = ReduceSum(r, one)",
        "y = Concat <axis = 1> (x, x)",
        "y = Slice(x, zero, end, zero)",
        f"{SIZE}  y = Slice(x, zero, n, zero)",
        f"{SIZE}  m = Mul(n, two)  s = Concat <axis = 0> (m, rest)  y = Reshape(x, s)",
        "k = Size(x)  m = Div(k, two)  s = Concat <axis = 0> (m, two)  y = Reshape(x, s)",
        "s = Shape(x)  d = Gather(s, one)  f = Cast <to = 1> (d)  y = Div(x, f)",
        "s = Shape(x)  c = ConstantOfShape(s)  e = Exp(c)  y = Add(x, e)",
        # PyTorch's `token.expand(len(x), -1, -1)`.
        f"""{SIZE}  s = Concat <axis = 0> (n, rest, rest)  open = Equal(s, rest)
            z = Where(open, one, s)  t = Expand(token, z)  u = Unsqueeze(x, one)
            y = Concat <axis = 1> (t, u)""",
        f"""{SIZE}  s = Concat <axis = 0> (two, n, four)  h = ConstantOfShape(s)
            t = Reshape(x, steps)
            all, last = LSTM <hidden_size = 4, direction = "bidirectional"> (t, gates, gates, , , h)
            y = Transpose <perm = [1, 0, 2]> (last)""",
        "s = SplitToSequence <axis = 1> (x)  y = ConcatFromSequence <axis = 1, new_axis = 1> (s)",
    ],
)
def test_independent_samples_give_the_answer_of_the_batch(body):
    model, x = batched(body), seeded((5, 4))
    graph = import_model(model)
    assert graph.single_frame is None
    got = np.concatenate([evaluate(graph, {"x": sample[None]})["y"] for sample in x])
    assert_close({"y": got}, reference(model, {"x": x}))


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax <axis = 0> (x)",
        "y = ReduceMean(x)",
        "t = Transpose(x)  y = MatMul(x, t)",
        "t = Transpose(x)  y = MatMul(t, x)",
        "y = CumSum(x, scalar)",
        "y = Concat <axis = 0> (x, w)",
        "y = Concat <axis = 0> (x, x)",
        "q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)",
        # The samples are apart, but not along axis 0.
        "y = Transpose(x)",
        "y = Unsqueeze(x, zero)",
        "y = Reshape(x, pair)",
        "y = Squeeze(x)",
        "y = Neg(w)",
        # It takes one sample, or four, but not two.
        "m = Mul(x, w)  y = ReduceSum(m, zero)",
        # Small batches look independent.
        "y = Slice(x, zero, two)",
        "y = Slice(x, zero, many)",
        "y = Slice(x, back, end)",
        "y = Trilu(x, far)",
        "s = SplitToSequence(x, wide)  y = SequenceAt(s, scalar)",
        f"{SIZE}  m = Div(n, many)  f = Cast <to = 1> (m)  y = Add(x, f)",
        f"{SIZE}  m = Max(n, many)  f = Cast <to = 1> (m)  y = Add(x, f)",
        f"{SIZE}  m = Min(n, many)  y = Slice(x, zero, m)",
        f"{SIZE}  c = Equal(n, many)  {branch('c', 'Neg(x)', 'Abs(x)')}",
        f"{SIZE}  y = Slice(x, zero, n, one, many)",
        f"""{SIZE}  f = Cast <to = 1> (n)  g = Mul(f, quarters)  m = Cast <to = 7> (g)
            s = Concat <axis = 0> (m, rest)  y = Reshape(x, s)""",
        # The number of samples is used as a number.
        f"{SIZE}  f = Cast <to = 1> (n)  y = Div(x, f)",
        f"{SIZE}  p = Slice(table, zero, n)  y = Concat <axis = 1> (x, p)",
        f"{SIZE}  e = Expand(unit, n)  t = ReduceSum(e)  y = Mul(x, t)",
        "e = EyeLike(x)  y = Add(x, e)",
    ],
)
def test_other_models_take_one_sample_a_call(body):
    model = batched(body)
    graph, feeds = import_model(model), seeded_feeds(model)
    reason = graph.single_frame
    assert re.search(r"input 'x'.*'N'.*(node|output) '.*shapes=\{'x'", reason)
    for transform in graph_passes(graph, TARGET):
        graph = transform(graph)
    assert graph.single_frame == reason
    assert_close(evaluate(graph, feeds), reference(model, feeds))
    assert import_model(model, {"x": [1, 4]}).single_frame is None


@pytest.mark.parametrize(
    "body",
    [
        "y = Reshape(x, row)",
        "s = Concat <axis = 0> (one, rest)  r = Reshape(x, s)  m = MatMul(r, w)  y = Softmax(m)",
        "s = Squeeze(x, zero)  m = MatMul(s, w)  y = Unsqueeze(m, zero)",
    ],
)
def test_a_model_that_suits_only_one_sample_takes_several_frames(body):
    model, x = batched(body), seeded((3, 4))
    want = np.concatenate([reference(model, {"x": sample[None]})["y"] for sample in x])
    assert_close(onnx_fpga.compile(model).run({"x": x}, "simulator"), {"y": want})


def test_a_branch_on_data_cannot_hide_the_number_of_samples():
    body = f"""{SIZE}  {branch("c", "Cast <to = 1> (n)", "Neg(quarters)").replace("y =", "f =")}
        y = Mul(x, f)"""
    assert "(If)" in import_model(batched(body, "float[N, 4] x, bool c")).single_frame
    body = branch("c", "Neg(x)", "Abs(x)")
    assert import_model(batched(body, "float[N, 4] x, bool c")).single_frame is None


def test_an_op_from_outside_cannot_hide_it_either(monkeypatch):
    monkeypatch.setitem(registry.USER_OPS, ("", "Relu"), None)
    register_op("Relu")(lambda x: x / x.shape[1])
    assert import_model(batched("y = Relu(x)")).single_frame is None
    register_op("Relu")(lambda x: x / x.shape[0])
    assert "number of samples" in import_model(batched("y = Relu(x)")).single_frame
