"""Ordinary exports that the compiler must rewrite, each on a graph of its own."""

import numpy as np
import onnx
import pytest
from designs import assert_sound, build, engines
from ml_models import assert_means_the_same, ml_model, samples
from models import assert_close, parse_model, reference, seeded, seeded_feeds

import onnx_fpga
from onnx_fpga.cli import main
from onnx_fpga.errors import FaultError, InputError, UnsupportedError
from onnx_fpga.frontend import import_model
from onnx_fpga.ir.forest import Forest


def ints(*values):
    return np.array(values)


@pytest.mark.parametrize("seed", range(10))
def test_only_what_a_slice_reads_is_computed(seed):
    random = np.random.default_rng(seed)
    starts, steps = random.integers(0, 3, 3), random.integers(1, 4, 3)
    model = parse_model(
        f"""g (float[1, 4, 9, 10] x) => (y) {{
            a = Conv<pads = [1, 1, 1, 1], group = {1 + seed % 2}>(x, w, b)  r = Relu(a)
            s = Softmax<axis = 1>(r)  p = AveragePool<kernel_shape = [2, 2]>(s)
            c = Conv<strides = [1, {1 + seed % 3}], pads = [0, 1, 0, 1]>(p, v)
            y = Slice(c, starts, ends, axes, steps) }}""",
        w=(6, 4 // (1 + seed % 2), 3, 3), b=(6,), v=(5, 6, 1, 3),
        starts=starts, ends=starts + ints(4, 2, 3), axes=ints(1, 2, 3), steps=steps,
    )  # fmt: skip
    whole = onnx_fpga.compile(
        model, passes=lambda own: [x for x in own if x.__name__ != "narrow_to_what_is_read"]
    )
    assert build(model).report().macs_per_frame < whole.report().macs_per_frame / 2


def test_the_last_token_alone_reaches_the_head():
    model = parse_model(
        """g (float[2, 12, 8] x) => (y, z) {
            h = MatMul(x, w)  t = Tanh(h)  logits = MatMul(t, v)
            y = Gather<axis = 1>(logits, last)  z = Gather<axis = 1>(t, first) }""",
        w=(8, 8), v=(8, 30), last=np.array(-1), first=np.array(0),
    )  # fmt: skip
    assert build(model).report().macs_per_frame == 2 * (2 * 8 * 8 + 8 * 30)


def test_evenly_spaced_constant_indices_are_a_view():
    skewed = np.arange(5)[:, None] * 2 + np.arange(6)[::-1] + np.zeros((3, 1, 1), int)
    model = parse_model(
        "g (float[3, 5, 14] x) => (y) { y = GatherElements<axis = 2>(x, at) }", at=skewed
    )
    assert "Lookup" not in engines(build(model))


@pytest.mark.parametrize(
    "attributes",
    ['mode = "linear"', 'mode = "linear", coordinate_transformation_mode = "asymmetric"'],
)
def test_a_linear_resize_of_codes_has_no_floats(attributes):
    model = parse_model(
        f"""g (uint8[1, 3, 5, 6] x) => (y) {{
            f = DequantizeLinear(x, scale, zero)  r = Resize<{attributes}>(f, "", factors)
            y = QuantizeLinear(r, scale, zero) }}""",
        scale=np.float32(0.25), zero=np.uint8(100), factors=np.float32([1, 1, 4, 2]),
    )  # fmt: skip
    report = build(model, target="verilog", tolerance=0).report()
    assert report.dsps == 0 and not any(x.dtype == "float32" for x in report.layers)


def test_a_scan_that_carries_nothing_is_one_more_axis():
    model = parse_model(
        """g (float[6] q, float[60, 6] points) => (y) {
            y = Scan(points) <num_scan_inputs = 1, body = b (float[6] p) => (float[4] d) {
                gap = Sub(p, q)  size = Abs(gap)  m = MatMul(size, w)  d = Softmax(m) }> }""",
        w=(6, 4),
    )
    assert all(layer.rounds == 1 for layer in build(model).report().layers)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances_between_points(metric):
    text = f'g (float[3, 5] x) => (y) {{ y = com.microsoft.CDist<metric = "{metric}">(x, known) }}'
    build(parse_model(text, known=seeded((7, 5), seed=9)))


_ROUNDINGS = {
    "floor and an offset": "s{n} = Mul({x}, eight)  o{n} = Add(s{n}, half)  r{n} = Floor(o{n})"
    "  c{n} = Clip(r{n}, low, high)  q{n} = Div(c{n}, eight)",
    "clipped first": "s{n} = Mul({x}, eight)  c{n} = Clip(s{n}, low, high)  r{n} = Ceil(c{n})"
    "  m{n} = Sub(r{n}, half)  q{n} = Mul(m{n}, half)",
    "any scale": "s{n} = Mul({x}, ten)  r{n} = Round(s{n})  c{n} = Clip(r{n}, low, high)"
    "  q{n} = Div(c{n}, sixteen)",
    "wraps by Mod": "s{n} = Mul({x}, eight)  r{n} = Round(s{n})"
    "  c{n} = Mod<fmod = 1>(r{n}, sixteen)  q{n} = Div(c{n}, eight)",
    "wraps by Floor": "s{n} = Mul({x}, eight)  r{n} = Round(s{n})  u{n} = Add(r{n}, eight)"
    "  d{n} = Div(u{n}, sixteen)  f{n} = Floor(d{n})  k{n} = Mul(f{n}, sixteen)"
    "  c{n} = Sub(r{n}, k{n})  q{n} = Div(c{n}, eight)",
}


def by_hand(rounding):
    first, second = (_ROUNDINGS[rounding].format(n=n, x=x) for n, x in enumerate(["x", "h"]))
    numbers = {"eight": 8, "ten": 10, "sixteen": 16, "half": 0.5, "low": -8, "high": 7}
    return parse_model(
        f"""g (float[2, 6] x) => (y) {{
            {first}  p = MatMul(q0, w)  h = Relu(p)  {second}  y = MatMul(q1, v) }}""",
        w=np.round(seeded((6, 5)) * 4) / 4,
        v=np.round(seeded((5, 3)) * 8) / 8,
        **{name: np.float32(number) for name, number in numbers.items()},
    )


@pytest.mark.parametrize("rounding", _ROUNDINGS)
def test_fixed_point_that_is_written_by_hand_multiplies_integers(rounding):
    design = build(by_hand(rounding), tolerance=0, target="verilog")
    assert [knobs for knobs in design.schedule["layers"].values() if "multipliers" in knobs][1:]


def test_a_nan_that_would_need_a_code_names_its_node():
    design = onnx_fpga.compile(by_hand("any scale"))
    with pytest.raises(FaultError, match=r"Clip.*NaN"):
        design(np.full((2, 6), np.nan, np.float32), runner="simulator")
    model = parse_model("g (float[3] x) => (y) { s = Sigmoid(x)  y = Round(s) }")
    got = onnx_fpga.compile(model)(np.float32([np.nan, 3, -3]), runner="simulator")
    np.testing.assert_array_equal(got, [np.nan, 1, 0])


def lone_tree(number, random):
    """Two branches and three leaves, on three features of its own."""
    return f"""x{number} = Gather<axis = 1>(x, picks{number})
        t{number} = ai.onnx.ml.TreeEnsembleRegressor<
            n_targets = 1, nodes_treeids = [0, 0, 0, 0, 0], nodes_nodeids = [0, 1, 2, 3, 4],
            nodes_featureids = [{random.integers(3)}, {random.integers(3)}, 0, 0, 0],
            nodes_modes = ["BRANCH_LEQ", "BRANCH_GT", "LEAF", "LEAF", "LEAF"],
            nodes_values = [{random.normal() / 2:f}, {random.normal() / 2:f}, 0.0, 0.0, 0.0],
            nodes_truenodeids = [1, 3, 0, 0, 0], nodes_falsenodeids = [2, 4, 0, 0, 0],
            target_treeids = [0, 0, 0], target_nodeids = [2, 3, 4], target_ids = [0, 0, 0],
            target_weights = {random.uniform(1, 3, 3).round(3).tolist()}>(x{number})
        l{number} = Log(t{number})  v{number} = Mul(l{number}, spread)"""


@pytest.mark.parametrize(
    "total", ["y = Sum({})", "all = Concat<axis = 0>({})  y = ReduceSum(all, first)"]
)
def test_trees_that_are_listed_one_by_one_become_one_forest(total):
    random, count = np.random.default_rng(0), 9
    terms = ", ".join(f"v{n}" for n in range(count))
    trees = " ".join(lone_tree(n, random) for n in range(count))
    model = parse_model(
        f"g (float[1, 5] x) => (y) {{ {trees} {total.format(terms)} }}",
        spread=np.float32([[1, -2]]),
        first=ints(0),
        **{f"picks{n}": random.permutation(5)[:3] for n in range(count)},
    )
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
    design = onnx_fpga.compile(model, "de10_nano")
    assert design.report().dsps == 0
    assert sum(x in ("Comparators", "TreeWalker") for x in engines(design)) == 1
    frames = [seeded_feeds(model, seed) for seed in range(20)]
    want = {"y": np.concatenate([reference(model, feeds)["y"] for feeds in frames])}
    assert_close(design.run({"x": np.concatenate([x["x"] for x in frames])}, "simulator"), want)


POLICY = parse_model(
    """g (float[1, 4] x) => (action, value) {
        h = MatMul(x, w)  logits = Tanh(h)  value = ReduceMax(h)
        action = Multinomial(logits) }""",
    w=(4, 3),
)


def test_a_model_compiles_up_to_the_tensors_that_its_refusal_names(tmp_path):
    with pytest.raises(UnsupportedError, match=r"Multinomial.*outputs=\['logits', 'value'\]"):
        onnx_fpga.compile(POLICY)
    design = onnx_fpga.compile(POLICY, outputs=["logits", "h"])
    x = seeded((1, 4))
    logits, h = design(x, runner="simulator")
    np.testing.assert_allclose(h, x @ onnx.numpy_helper.to_array(POLICY.graph.initializer[0]), 1e-5)
    np.testing.assert_allclose(logits, np.tanh(h), 1e-5)
    onnx.save(POLICY, path := tmp_path / "policy.onnx")
    assert not main(["compile", str(path), "-o", str(tmp_path / "d"), "--outputs", "logits"])
    assert onnx_fpga.load(tmp_path / "d").verify(model=path, runner="simulator").outputs


def test_a_quantised_model_may_end_early_too():
    model = parse_model(
        "g (float[1, 4] x) => (y) { h = MatMul(x, w) r = Relu(h) y = Exp(r) }", w=(4, 3)
    )
    result = onnx_fpga.quantise(model, seeded((20, 4)), outputs=["r"])
    assert [spec.name for spec in result.design.outputs] == ["r"]
    assert_sound(result.design, result.model)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [(["logit"], "did you mean 'logits'"), ("logits", "must be a list"), ([], "must be a list")],
)
def test_unknown_outputs_are_refused(outputs, message):
    with pytest.raises(InputError, match=message):
        onnx_fpga.compile(POLICY, outputs=outputs)


def test_a_chain_of_equalities_keeps_one_copy_of_its_subtree():
    nodes, leaves = [], []

    def grow(level):
        if level == 3:
            leaves.append((0, len(nodes), 0, 1.0))
            nodes.append((0, len(nodes), "LEAF", 0, 0.0, 0, 0))
            return len(nodes) - 1
        first = len(nodes)
        nodes.extend([None] * 5)
        for member in range(4):
            test = "BRANCH_EQ", level, member / 2
            nodes[first + member] = 0, first + member, *test, grow(level + 1), first + member + 1
        nodes[first + 4] = 0, first + 4, "LEAF", 0, 0.0, 0, 0
        leaves.append((0, first + 4, 0, float(-level)))
        return first

    grow(0)
    names = ["treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids"]
    attributes = dict(zip((f"nodes_{name}" for name in names), zip(*nodes)))
    targets = (f"target_{name}" for name in ("treeids", "nodeids", "ids", "weights"))
    x = samples(200)
    model = ml_model(
        "TreeEnsembleRegressor", x, n_targets=1, **attributes, **dict(zip(targets, zip(*leaves)))
    )
    (forest,) = (node.op for node in import_model(model).nodes if isinstance(node.op, Forest))
    assert forest.trees.branches == 3 * 4 < len(nodes) / 10
    assert_means_the_same(model, x)


def test_an_unknown_category_raises_where_the_encoder_has_no_zeros():
    node = onnx.helper.make_node(
        "OneHotEncoder", ["x"], ["y"], "encoder", domain="ai.onnx.ml", cats_int64s=[3, -1], zeros=0
    )
    ports = [
        [onnx.helper.make_tensor_value_info(name, code, shape)]
        for name, code, shape in (("x", 7, [1, 2]), ("y", 1, [1, 2, 2]))
    ]
    opsets = [onnx.helper.make_opsetid("ai.onnx.ml", 1), onnx.helper.make_opsetid("", 17)]
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "g", *ports), opset_imports=opsets
    )
    design = onnx_fpga.compile(model)
    assert design(np.array([[-1, 3]]), runner="simulator").tolist() == [[[0, 1], [1, 0]]]
    with pytest.raises(FaultError, match=r"'encoder'.*none of its categories"):
        design(np.array([[-1, 4]]), runner="simulator")
