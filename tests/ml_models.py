"""Seeded models of `ai.onnx.ml`, in the forms that exporters write."""

import numpy as np
import onnx
from evaluation import evaluate
from models import assert_close, make_model, reference
from onnx import helper

from onnx_fpga.frontend import import_model

ML = "ai.onnx.ml"
FEATURES = 5
MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]


def ml_model(op_type, x, outputs=("y",), version=3, before=(), weights=None, **attributes):
    """One node, named "model", on an input like `x`. It reads the result of any nodes `before`."""
    source = before[-1].output[0] if before else "x"
    node = helper.make_node(op_type, [source], outputs, "model", domain=ML, **attributes)
    model = make_model([*before, node], {"x": x}, outputs, **weights or {})
    model.opset_import.append(helper.make_opsetid(ML, version))
    return model


def samples(rows=60, dtype=np.float32, seed=0):
    """Many lie on a threshold or next to one. Floats include NaN, infinities and both zeros."""
    random = np.random.default_rng(seed)
    x = random.integers(-4, 5, (rows, FEATURES))
    if np.dtype(dtype).kind != "f":
        return x.astype(dtype)
    x = (x / 2).astype(dtype)
    x = np.nextafter(x, x + random.choice(np.array([-1, 0, 0, 1], dtype), x.shape))
    odd = random.choice(np.array([np.nan, -np.nan, np.inf, -np.inf, -0.0], dtype), x.shape)
    return np.where(random.random(x.shape) < 0.15, odd, x)


def listed_trees(prefix, targets_of, trees=7, depth=4, modes=MODES, seed=0, draw=None):
    """The attributes of the older ops. `targets_of(tree, random)` gives a new leaf's targets."""
    random, nodes, leaves = np.random.default_rng(seed), [], []
    draw = draw or (lambda random: random.standard_normal())

    def grow(tree, first, level):
        own, place = len(nodes) - first, len(nodes)
        nodes.append((tree, own, "LEAF", 0, 0.0, 0, 0, 0))
        if level == depth or random.random() < 0.15:
            leaves.extend((tree, own, n, float(draw(random))) for n in targets_of(tree, random))
        else:
            test = random.choice(modes), random.integers(FEATURES), random.integers(-4, 5) / 2
            sides = [grow(tree, first, level + 1) for _ in range(2)]
            nodes[place] = tree, own, *test, *sides, random.integers(2)
        return own

    for tree in range(trees):
        grow(tree, len(nodes), 0)
    names = "treeids nodeids modes featureids values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in (*names.split(), "missing_value_tracks_true")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, map(list, (*zip(*nodes), *zip(*leaves)))))


def assert_means_the_same(model, x, tolerance=1e-5):
    """The primitives agree with onnxruntime. Other tests hold the hardware to the primitives."""
    assert_close(evaluate(import_model(model), {"x": x}), reference(model, {"x": x}), tolerance)


def tensor(values, dtype=np.float32):
    return onnx.numpy_helper.from_array(np.array(values, dtype))
