"""Tree ensembles, against onnxruntime."""

import numpy as np
import pytest
from designs import RUNNERS, assert_keeps_its_estimate, engines
from evaluation import evaluate
from ml_models import FEATURES, assert_means_the_same, listed_trees, ml_model, samples, tensor
from models import assert_close, reference
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from rtl_designs import assert_same

import onnx_fpga
from onnx_fpga.frontend import import_model

X = samples()
TARGETS = {
    "boosted": lambda tree, _: [tree % 3],
    "votes": lambda _, random: [random.integers(3)],
    "dense": lambda _, random: random.permutation(3)[: random.integers(1, 4)],
}


def regressor(x=X, kind="dense", trees=None, **attributes):
    given = listed_trees("target", TARGETS[kind], **trees or {}) | {"n_targets": 3} | attributes
    return ml_model("TreeEnsembleRegressor", x, **given)


def classifier(trees, labels, x=X, **attributes):
    outputs = "label", "scores"
    attributes |= trees | {"classlabels_int64s": labels}
    return ml_model("TreeEnsembleClassifier", x, outputs, **attributes)


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_every_aggregate(kind, function):
    """onnxruntime drops the base value of a target that gets no leaf, so they are added here."""
    bases = np.float32([0.5, 0, -30])
    for count in 2, 9:
        given = X, kind, {"trees": count, "seed": count}
        want = reference(regressor(*given, aggregate_function=function), {"x": X})["y"] + bases
        model = regressor(*given, aggregate_function=function, base_values=bases.tolist())
        assert_close(evaluate(import_model(model), {"x": X}), {"y": want}, 1e-6)


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
def test_every_type_of_feature(dtype):
    x, trees = samples(dtype=dtype), listed_trees("class", TARGETS["dense"])
    if dtype == np.float64:
        trees["nodes_values_as_tensor"] = tensor(np.add(trees.pop("nodes_values"), 1e-12), dtype)
    else:
        x[:2] = np.iinfo(dtype).min, np.iinfo(dtype).min + 1, np.iinfo(dtype).max, 0, 1
    assert_means_the_same(classifier(trees, [3, 1, 2], x), x)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("share", [2.0**-40, 2.0**-7, 0.8, 1])
def test_integer_features_near_large_thresholds(dtype, share):
    (low, high), random = (np.iinfo(dtype).min, np.iinfo(dtype).max), np.random.default_rng(0)
    trees = listed_trees("class", TARGETS["dense"], trees=9)
    ends = np.float32([-1, -0.9, 0.9, 1]) * np.float32(share * high)
    trees["nodes_values"] = random.choice(ends, len(trees["nodes_values"])).tolist()
    near = [int(end) + step for end in ends for step in (-(2**40), -99, -1, 0, 1, 99, 2**40)]
    x = random.choice(np.array([min(max(n, low), high) for n in near], dtype), X.shape)
    assert_means_the_same(classifier(trees, [3, 1, 2], x), x)


def test_thresholds_that_are_not_float32_numbers():
    trees = listed_trees("target", TARGETS["boosted"], trees=30)
    odd = [np.inf, -np.inf, np.nan, 1e300, -1e300, 1e-300, -0.0, 0.5 + 1e-12, 0.5 - 1e-12]
    thresholds = np.resize(odd, len(trees.pop("nodes_values")))
    trees |= {"nodes_values_as_tensor": tensor(thresholds, np.float64), "n_targets": 3}
    wide = X.astype(np.float64)
    want = reference(ml_model("TreeEnsembleRegressor", wide, **trees), {"x": wide})
    assert_close(
        evaluate(import_model(ml_model("TreeEnsembleRegressor", X, **trees)), {"x": X}), want
    )


def test_quantised_features_are_compared_as_codes():
    x = samples(dtype=np.int8) * np.int8(3)
    before = [helper.make_node("DequantizeLinear", ["x", "scale", "zero"], ["floats"])]
    model = regressor(x, before=before, weights={"scale": np.float32(0.25), "zero": np.int8(2)})
    assert_means_the_same(model, x)
    (forest,) = (n for n in import_model(model).nodes if type(n.op).__name__ == "Forest")
    assert forest.inputs[0].bits == 8


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"])
def test_every_post_transform(transform):
    trees = listed_trees("class", TARGETS["votes"], draw=lambda random: random.uniform(0.01, 0.14))
    bases = [0.01, 0.02, 0.03] if transform == "PROBIT" else None
    model = classifier(trees, [7, -1, 2**40], post_transform=transform, base_values=bases)
    assert_means_the_same(model, X, 1e-4)


@pytest.mark.parametrize(
    ("draw", "transform", "bases"),
    [
        (lambda random: random.uniform(0, 0.05), "NONE", None),
        (lambda random: random.integers(2) / 20, "NONE", None),
        (None, "NONE", [0.25]),
        (None, "LOGISTIC", None),
    ],
)
def test_two_classes_with_one_score(draw, transform, bases):
    trees = listed_trees("class", lambda *_: [0], trees=20, draw=draw)
    assert_means_the_same(classifier(trees, [4, 7], post_transform=transform, base_values=bases), X)


@pytest.mark.parametrize(("ids", "bases"), [([0, 1], [0.5, -0.5]), ([0], [-3.5])])
def test_two_classes_that_onnxruntime_mixes_up(ids, bases):
    """Its labels contradict its scores here, so ONNX's own reference decides."""
    trees = listed_trees("class", lambda *_: ids, modes=["BRANCH_LEQ"], draw=lambda r: r.random())
    model = classifier(trees, [4, 7], post_transform="LOGISTIC", base_values=bases)
    want = dict(zip(("label", "scores"), ReferenceEvaluator(model).run(None, {"x": X})))
    assert_close(evaluate(import_model(model), {"x": X}), want)


def test_small_results_keep_their_digits_beside_large_ones():
    trees = {"trees": 1, "depth": 6, "seed": 1, "draw": lambda random: 10 ** random.uniform(-4, 4)}
    model = regressor(X, "dense", trees)
    assert_same(evaluate(import_model(model), {"x": X}), reference(model, {"x": X}))


def shared_ensemble(x, seed=0, count=24, **attributes):
    """A `TreeEnsemble` with every mode, whose branches lead to any of the later ones."""
    random, leaves = np.random.default_rng(seed), 9
    modes, sides = random.integers(7, size=count), {}
    for side in "true", "false":
        later = np.arange(count) + random.integers(1, 7, count)
        is_leaf = later >= count
        sides[f"nodes_{side}leafs"] = is_leaf.astype(int).tolist()
        sides[f"nodes_{side}nodeids"] = np.where(
            is_leaf, random.integers(leaves, size=count), later
        )
    sets = [[*random.permutation(9)[: random.integers(1, 8)] - 4, np.nan] for m in modes if m == 6]
    given = {
        "tree_roots": [0, 1, 2, 5, 20],
        "nodes_featureids": random.integers(FEATURES, size=count),
        "nodes_modes": tensor(modes, np.uint8),
        "nodes_splits": tensor(random.integers(-4, 5, count) / 2, x.dtype),
        "nodes_missing_value_tracks_true": random.integers(2, size=count),
        "membership_values": tensor(np.concatenate(sets), x.dtype),
        "leaf_targetids": random.integers(2, size=leaves),
        "leaf_weights": tensor(random.standard_normal(leaves), x.dtype),
        "n_targets": 2,
    }
    return ml_model("TreeEnsemble", x, version=5, **given | sides | attributes)


def by_definition(model, x):
    """A `TreeEnsemble` that sums, as its specification words it."""
    given = {a.name: helper.get_attribute_value(a) for a in model.graph.node[0].attribute}
    modes, splits, members, weights = (
        numpy_helper.to_array(given[name])
        for name in ("nodes_modes", "nodes_splits", "membership_values", "leaf_weights")
    )
    sets = dict(
        zip(np.flatnonzero(modes == 6), np.split(members, np.flatnonzero(members != members)))
    )
    totals = np.zeros((len(x), given["n_targets"]))
    for row, at in np.ndindex(len(x), len(given["tree_roots"])):
        at, is_leaf = given["tree_roots"][at], False
        while not is_leaf:
            v, t = x[row, given["nodes_featureids"][at]], splits[at]
            passes = [v <= t, v < t, v >= t, v > t, v == t, v != t, v in sets.get(at, ())][
                modes[at]
            ]
            passes = passes or (v != v and given["nodes_missing_value_tracks_true"][at])
            side = "nodes_true" if passes else "nodes_false"
            at, is_leaf = given[f"{side}nodeids"][at], given[f"{side}leafs"][at]
        totals[row, given["leaf_targetids"][at]] += weights[at]
    return {"y": totals.astype(x.dtype)}


@pytest.mark.parametrize(("dtype", "tolerance"), [("f2", 1e-3), ("f4", 1e-6), ("f8", 1e-14)])
def test_shared_branches_and_sets(dtype, tolerance):
    x = samples(dtype=dtype)
    for seed in range(4):
        model = shared_ensemble(x, seed)
        assert_close(evaluate(import_model(model), {"x": x}), by_definition(model, x), tolerance)


def pinned(model, lanes, **options):
    engine = {"engine": "TreeWalker", "lanes": lanes} if lanes else {"engine": "Comparators"}
    return onnx_fpga.compile(model, schedule={"layers": {"model": engine}}, **options)


@pytest.mark.parametrize("lanes", [0, 1, 3, 7])
def test_folding_changes_no_result(lanes):
    models = [
        regressor(X, "boosted"),
        regressor(X, "votes", aggregate_function="MIN"),
        regressor(X, "dense", aggregate_function="MAX" if lanes == 3 else "SUM"),
    ]
    for model in models:
        design = pinned(model, lanes)
        assert_same(design.run({"x": X}, "simulator"), evaluate(import_model(model), {"x": X}))
    assert_keeps_its_estimate(design)


@pytest.mark.parametrize("runner", [*RUNNERS[1:], "rtl"])
@pytest.mark.parametrize("lanes", [0, 2])
def test_both_engines_on_the_other_runners(runner, lanes):
    target = "verilog" if runner == "rtl" else "opencl"
    design = pinned(shared_ensemble(X[:1]), lanes, target=target, cycles=3 if lanes else 1)
    assert_close(design.run({"x": X}, runner), by_definition(shared_ensemble(X), X))
    if runner == "rtl":
        assert design.simulate("rtl").cycles_per_frame == (3 if lanes else 1)
        assert design.report().dsps == 0


def test_a_forest_folds_to_the_budget_and_the_pace():
    model = regressor(X[:1], "boosted", {"trees": 60, "depth": 6})
    fast, paced = (onnx_fpga.compile(model, target="verilog", cycles=n) for n in (1, 30))
    small = onnx_fpga.compile(model, target="verilog", dsps=0)
    assert "Comparators" in engines(fast) and fast.report().cycles_per_frame == 1
    assert paced.schedule["layers"]["model"] == {"engine": "TreeWalker", "lanes": 2}
    assert "TreeWalker" in engines(small) and small.report().cycles_per_frame >= 15


@pytest.mark.parametrize("lanes", [0, 1])
def test_a_very_deep_tree(lanes, tmp_path):
    count, x = 250, np.linspace(-5, 255, 20, dtype=np.float32)[:, None]
    chain = np.arange(count)
    model = ml_model(
        "TreeEnsemble", x, version=5, n_targets=1, tree_roots=[0], nodes_featureids=0 * chain,
        nodes_modes=tensor(0 * chain, np.uint8), nodes_splits=tensor(chain),
        nodes_truenodeids=chain, nodes_trueleafs=[1] * count, nodes_falsenodeids=chain + 1,
        nodes_falseleafs=[0] * (count - 1) + [1], leaf_targetids=[0] * (count + 1),
        leaf_weights=tensor(np.arange(count + 1)),
    )  # fmt: skip
    design = pinned(model, lanes, target="verilog")
    np.testing.assert_array_equal(design(x, runner="simulator"), np.ceil(x).clip(0, count))
    design.export_verilog(tmp_path / "block")
    assert any((tmp_path / "block").rglob("*model*.v"))


def test_trees_without_a_branch():
    model = regressor(X, "boosted", {"depth": 0})
    assert_close(onnx_fpga.compile(model).run({"x": X}, "simulator"), reference(model, {"x": X}))


def changed(name, place, value):
    trees = listed_trees("target", TARGETS["dense"])
    trees[name][place] = value
    return regressor(**{name: trees[name]})


@pytest.mark.parametrize(
    ("model", "problem"),
    [
        (changed("nodes_truenodeids", 0, 0), "leads back to itself"),
        (changed("nodes_falsenodeids", 0, 999), "tree 0 has no node 999"),
        (changed("nodes_nodeids", 1, 0), "one id"),
        (changed("nodes_featureids", 0, FEATURES), r"feature \[5\]"),
        (changed("nodes_modes", 0, "BRANCH_NEAR"), "BRANCH_NEAR"),
        (changed("target_ids", 0, 3), r"target or class \[3\]"),
        (changed("target_weights", 0, np.nan), "finite sum"),
        (changed("target_weights", 0, np.inf), "finite sum"),
        (regressor(base_values=[1.0]), "1 base_values for 3"),
        (regressor(nodes_values=[1.0]), "lengths"),
        (regressor(aggregate_function="MEDIAN"), "MEDIAN"),
        (shared_ensemble(X, tree_roots=[99]), "lacks"),
        (shared_ensemble(X, membership_values=tensor([1.0])), "sets"),
        (
            classifier(listed_trees("class", lambda *_: [0]), [0, 1], post_transform="PROBIT"),
            "PROBIT",
        ),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_bad_trees_are_refused_by_name(model, problem):
    with pytest.raises(onnx_fpga.Error, match=f"(?s)node 'model'.*{problem}"):
        import_model(model)
