"""Branches on data, loops, sequences, and inputs that are settings."""

import numpy as np
import pytest
from designs import build
from evaluation import check_graph, evaluate
from models import assert_close, parse_model, reference, seeded, seeded_feeds

from onnx_fpga.errors import InputError, InvalidShapeError, LimitError, UnsupportedError
from onnx_fpga.frontend import NeedsConstant, import_model
from onnx_fpga.frontend.specialisation import specialise
from onnx_fpga.frontend.values import limits

NUMBERS = {"zero": np.float32(0), "first": 0, "one": 1, "last": -1, "go": True, "sizes": [1, 5]}


def model_of(body, inputs="float[2, 6] x", **weights):
    return parse_model(f"g ({inputs}) => (float[] y) {{ {body} }}", **NUMBERS, **weights)


def check(model, seeds=1):
    graph = import_model(model)
    check_graph(graph)
    for feeds in (seeded_feeds(model, seed) for seed in range(seeds)):
        assert_close(evaluate(graph, feeds), reference(model, feeds))


def on_the_sum(then, otherwise, kind="float[]", result="y"):
    return f"""s = ReduceSum <keepdims = 0> (x)  c = Greater(s, zero)
        [choice] {result} = If <then_branch = t () => ({kind} p) {{ {then} }},
            else_branch = e () => ({kind} q) {{ {otherwise} }}> (c)"""


def test_a_branch_on_data_runs_in_kernels():
    # The side that is not taken is NaN.
    model = model_of(on_the_sum("r = Sqrt(s)  p = Mul(x, r)", "q = Softmax(x)"))
    check(model, seeds=8)
    build(model)


def test_branches_may_give_sequences_and_shapes():
    pairs = on_the_sum(
        "p = SequenceConstruct(x, s)",
        "n = Neg(x)  q = SequenceConstruct(n, zero)",
        "seq(float[])",
        "l",
    )
    check(model_of(f"{pairs}  a = SequenceAt(l, first)  b = SequenceAt(l, one)  y = Add(a, b)"), 8)
    shapes = on_the_sum("p = Shape(x)", "n = Neg(x)  q = Shape(n)", "int64[]", "d")
    check(model_of(f"{shapes}  y = Reshape(x, d)"))


def test_branches_of_different_shapes_are_refused():
    with pytest.raises(NeedsConstant, match=r"'choice'.*\[2, 6\].*\[6, 2\].*constants=\{'x'"):
        import_model(model_of(on_the_sum("p = Neg(x)", "q = Transpose(x)")))


@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence <axis = 1, keepdims = 0> (x)  y = SequenceAt(s, last)",
        "s = SplitToSequence <axis = -1> (x, sizes)  y = SequenceAt(s, one)",
        """f = Constant <value_int = 4> ()  s = SplitToSequence <axis = 1> (x, f)
            y = SequenceAt(s, last)""",
        """s = SplitToSequence <axis = 1> (x)  t = SequenceErase(s, one)  u = SequenceErase(t)
            v = SequenceInsert(u, x, last)  y = ConcatFromSequence <axis = 1> (v)""",
        """s = SplitToSequence(x)  n = SequenceLength(s)  e = SequenceEmpty()
            l = Loop <body = b (int64 i, bool c, seq(float[]) a) => (bool d, seq(float[]) z)
                { d = Identity(c)  r = SequenceAt(s, i)  q = Exp(r)  z = SequenceInsert(a, q) }
            > (n, go, e)
            y = ConcatFromSequence <axis = -1, new_axis = 1> (l)""",
        """s = SplitToSequence(x)
            m = SequenceMap <body = b (float[] p, float[] q) => (float[] r)
                { r = Mul(p, q) }> (s, x)
            y = ConcatFromSequence <axis = 0> (m)""",
        """s = SplitToSequence(x)  t = ReduceSum <keepdims = 0> (x)  c = Less(t, zero)
            i = Where(c, first, last)  y = SequenceAt(s, i)""",
        """o = Optional(x)  h = OptionalHasElement(o)  v = OptionalGetElement(o)
            y = Where(h, v, zero)""",
    ],
)
def test_sequences_and_optionals(body):
    check(model_of(body), seeds=4)


@pytest.mark.parametrize(
    ("body", "error", "cause"),
    [
        ("y = SplitToSequence(x)", UnsupportedError, "output 'y' is a sequence"),
        ("s = SplitToSequence(x)  [n] y = Relu(s)", UnsupportedError, "'n'.*not a sequence"),
        ("s = SequenceConstruct(x)  [n] y = SequenceAt(s, one)", InvalidShapeError, "'n'.*outside"),
    ],
)
def test_misused_sequences(body, error, cause):
    with pytest.raises(error, match=cause):
        import_model(model_of(body))


def loop(condition, step="t = Neg(s)", trips="trips", source="x", result="y"):
    return f"""{result} = Loop
        <body = b (int64 i{result}, bool c{result}, float[2, 6] s) => (bool d, float[2, 6] t)
        {{ d = {condition}  {step} }}> ({trips}, go, {source})"""


@pytest.mark.parametrize("condition", ["Less(iy, stop)", "Not(cy)"])
@pytest.mark.parametrize("trips", ["trips", '""'])
def test_a_loop_that_stops_itself(condition, trips):
    check(model_of(loop(condition, "t = Add(s, x)", trips), trips=2**63 - 1, stop=6))


def test_a_loop_that_counts_in_its_state():
    body = """y, n, m = Loop <body = b (int64 i, bool c, float[2, 6] s, int64 j, int64 k)
        => (bool d, float[2, 6] t, int64 u, int64 v)
        { d = Less(j, stop)  u = Add(j, k)  v = Add(k, one)  t = Add(s, x) }
        > ("", go, x, one, one)"""
    check(model_of(body, stop=20))


@pytest.mark.parametrize(
    ("body", "trips", "cause"),
    [
        (loop("Identity(go)"), 10**8, "number of its rounds"),
        (loop("And(cy, go)"), 10**9, "number of its rounds"),
        (loop("Identity(cy)", "t = Concat <axis = 0> (s, x)"), 10**6, "number of nodes"),
        (loop("Identity(cy)", trips='""'), 1, "never ends"),
        (loop("Less(iy, trips)"), 10**9, "still holds after 100 rounds"),
        (
            loop("Identity(cy)", loop("Identity(ct)", source="s", result="t")),
            20_000,
            "number of its rounds, times those of any loops around it, is 400,000,000",
        ),
    ],
)
def test_endless_loops_are_refused_before_they_are_unrolled(body, trips, cause, monkeypatch):
    counts, check_nodes = [], limits.check_nodes
    monkeypatch.setattr(limits, "UNDECIDED_ROUNDS", 100)
    monkeypatch.setattr(limits, "check_nodes", lambda n: (counts.append(n), check_nodes(n)))
    with pytest.raises(LimitError, match=cause):
        import_model(model_of(body, trips=trips))
    assert len(counts) < 3000


def with_a_setting(declared="int64"):
    return model_of("f = Cast <to = 1> (rate)  y = Mul(x, f)", f"float[2, 6] x, {declared} rate")


@pytest.mark.parametrize(
    ("declared", "value"),
    [("int64", 3), ("int64", [3]), ("int64[1]", 3.0), ("float", 3), ("uint8[T]", [3] * 6)],
)
def test_constants_fix_a_setting(declared, value):
    graph, x = import_model(with_a_setting(declared), constants={"rate": value}), seeded((2, 6))
    assert [port.name for port in graph.inputs] == ["x"]
    assert_close(evaluate(graph, {"x": x}), {"y": x * 3})


def test_constants_replace_a_default_and_bind_names():
    model = model_of("y = Mul(x, gain)", "float[1, T] x, float[T] gain", gain=(2,))
    graph = import_model(model, constants={"gain": [1, 2, 3]})
    assert evaluate(graph, {"x": np.ones((1, 3), np.float32)})["y"].tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("declared", "constants", "cause"),
    [
        ("int64", {"Rate": 1}, "'Rate'.*inputs are 'x', 'rate'"),
        ("int64", [1], "must map"),
        ("int64", {"rate": 1.5}, "'rate'.*int64 cannot hold"),
        ("int64", {"rate": np.nan}, "cannot hold"),
        ("uint8", {"rate": -1}, "uint8 cannot hold"),
        ("bool", {"rate": 2}, "bool cannot hold"),
        ("float16", {"rate": 1e6}, "float16 cannot hold"),
        ("int64", {"rate": 10**400}, "not a number"),
        ("int64", {"rate": "fast"}, "not a number"),
        ("int64", {"rate": None}, "not a number"),
        ("int64[2]", {"rate": [[1], [2, 3]]}, "not a number"),
        ("int64[6]", {"rate": [1, 2]}, r"shape \[2\]; it must be \[6\]"),
    ],
)
def test_bad_constants(declared, constants, cause):
    with pytest.raises(InputError, match=cause):
        import_model(with_a_setting(declared), constants=constants)


def test_a_setting_that_is_also_data_stays_a_port():
    feeds = {"x": seeded((2, 6)), "s": np.array([6, 2])}
    inputs = "float[2, 6] x, int64[2] s"
    graph, settings = specialise(model_of("y = Reshape(x, s)", inputs), feeds)
    assert ([port.name for port in graph.inputs], list(settings)) == (["x"], ["s"])
    model = model_of("r = Reshape(x, s)  f = Cast <to = 1> (s)  y = Add(r, f)", inputs)
    graph, settings = specialise(model, feeds)
    assert list(settings) == ["s"]
    assert_close(evaluate(graph, feeds), reference(model, feeds))
    assert_close(evaluate(graph, feeds | {"s": np.array([0, 0])}), {"y": feeds["x"].reshape(6, 2)})


def test_data_that_a_condition_reads_is_never_folded():
    x = abs(seeded((64,)))
    model = model_of(on_the_sum("e = Exp(x)  p = Softmax(e)", "q = Neg(x)"), "float[64] x")
    graph, settings = specialise(model, {"x": x})
    assert not settings
    assert_close(evaluate(graph, {"x": -x}), reference(model, {"x": -x}))
    with pytest.raises(NeedsConstant, match="'choice'"):
        specialise(model_of(on_the_sum("p = Exp(x)", "q = Neg(s)"), "float[64] x"), {"x": x})
