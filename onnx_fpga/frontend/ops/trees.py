"""The tree ensembles of `ai.onnx.ml`. Hit rates are only hints for a CPU."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_fpga.errors import ModelError, UnsupportedError
from onnx_fpga.frontend.classical import class_scores
from onnx_fpga.frontend.classical.tree_scores import Scores, Weights, forest_scores
from onnx_fpga.frontend.classical.tree_structure import Branches, Mode
from onnx_fpga.frontend.registry import ML, built_in
from onnx_fpga.frontend.values.builder import require, require_choice
from onnx_fpga.frontend.values.value import Value
from onnx_fpga.ir.forest import Aggregate
from onnx_fpga.ir.types import FLOAT32, FLOAT64, INT64, Array, DType, working_type

# In the order in which `TreeEnsemble` numbers them.
_AGGREGATES: dict[str, Aggregate] = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}
_LEAF = -1
_MODES = {"LEAF": _LEAF, **{f"BRANCH_{mode.name}": mode for mode in Mode if mode != Mode.MEMBER}}


@built_in("TreeEnsemble", ML)
def tree_ensemble(
    x: Value,
    *,
    tree_roots: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Value,
    nodes_splits: Value,
    nodes_truenodeids: Sequence[int],
    nodes_trueleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_falseleafs: Sequence[int],
    leaf_targetids: Sequence[int],
    leaf_weights: Value,
    n_targets: int,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: Value | None = None,
    membership_values: Value | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Value:
    require_choice("aggregate_function", aggregate_function, range(len(_AGGREGATES)))
    require_choice("post_transform", post_transform, range(len(class_scores.POST_TRANSFORMS)))
    modes, values = _numbers(nodes_modes).astype(INT64), _numbers(leaf_weights)
    require(np.isin(modes, list(Mode)).all(), "its nodes_modes must be from 0 to 6")
    features, missing, *sides = _columns(
        nodes_featureids,
        nodes_missing_value_tracks_true or [0] * len(modes),
        *(nodes_truenodeids, nodes_falsenodeids, nodes_trueleafs, nodes_falseleafs),
        like=[modes, splits := _numbers(nodes_splits)],
    )
    (targets,), roots = _columns(leaf_targetids, like=[values]), np.array(tree_roots, INT64)
    places, is_leaf = np.column_stack(sides[:2]), np.column_stack(sides[2:]) != 0
    is_known = (places >= 0) & (places < np.where(is_leaf, len(values), len(modes)))
    if not is_known.all() or np.any((roots < 0) | (roots >= len(modes))):
        raise ModelError("a tree leads to a node or a leaf that it lacks; export the model again")
    branches = Branches(roots, np.where(is_leaf, ~places, places), features, modes, splits, missing)
    members = _numbers(membership_values)
    sets = [part[:-1] for part in np.split(members, np.flatnonzero(np.isnan(members)) + 1)[:-1]]
    searched = np.flatnonzero(modes == Mode.MEMBER).tolist()
    require(len(sets) == len(searched), f"it has {len(sets)} sets for {len(searched)} nodes")
    branches = branches.with_sets_searched(dict(zip(searched, sets))) if sets else branches
    weights = Weights(len(values), np.arange(len(values)), targets, values)
    name, dtype = list(_AGGREGATES)[aggregate_function], working_type(x.dtype)
    scores = _aggregated(x, branches, weights, _bases((), n_targets), name, dtype).floats(dtype)
    transform = class_scores.POST_TRANSFORMS[post_transform]
    return class_scores.transformed(scores, transform).cast(x.dtype)


@built_in("TreeEnsembleRegressor", ML)
def tree_ensemble_regressor(
    x: Value,
    *,
    n_targets: int,
    target_treeids: Sequence[int],
    target_nodeids: Sequence[int],
    target_ids: Sequence[int],
    target_weights: Sequence[float] = (),
    target_weights_as_tensor: Value | None = None,
    base_values: Sequence[float] = (),
    base_values_as_tensor: Value | None = None,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **nodes: Any,
) -> Value:
    require_choice("aggregate_function", aggregate_function, list(_AGGREGATES))
    values = _numbers(target_weights_as_tensor, target_weights)
    branches, weights = _listed(target_treeids, target_nodeids, target_ids, values, **nodes)
    bases = _bases(_numbers(base_values_as_tensor, base_values), n_targets)
    scores = _aggregated(x, branches, weights, bases, aggregate_function, FLOAT32)
    return class_scores.transformed(scores.floats(FLOAT32), post_transform)


@built_in("TreeEnsembleClassifier", ML)
def tree_ensemble_classifier(
    x: Value,
    *,
    class_treeids: Sequence[int],
    class_nodeids: Sequence[int],
    class_ids: Sequence[int],
    class_weights: Sequence[float] = (),
    class_weights_as_tensor: Value | None = None,
    base_values: Sequence[float] = (),
    base_values_as_tensor: Value | None = None,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **nodes: Any,
) -> tuple[Value, Value]:
    """Of two classes, exporters give only the score of the second, and under the id 0."""
    labels = class_scores.checked_labels(classlabels_int64s, classlabels_strings)
    values = _numbers(class_weights_as_tensor, class_weights)
    branches, weights = _listed(class_treeids, class_nodeids, class_ids, values, **nodes)
    has_one_score = len(labels) == 2 and not any(class_ids)
    bases = _bases(
        _numbers(base_values_as_tensor, base_values), 1 if has_one_score else len(labels)
    )
    scores = forest_scores(x, branches, weights, bases, "add", FLOAT32)
    if not has_one_score:
        label = class_scores.labelled(class_scores.top_class(scores.codes), labels)
        return label, class_scores.transformed(scores.floats(FLOAT32), post_transform)
    is_share = post_transform == "NONE" and bool(np.all(values >= 0))
    bound = _half(values, bases, len(branches.roots)) if is_share else 0
    both = class_scores.for_both_classes(scores.floats(FLOAT32), post_transform, is_share)
    return class_scores.labelled(scores.above(bound), labels), both


def _half(values: Array, bases: Array, trees: int) -> float:
    """The highest score that is no majority. Where all votes are of one size, ties are common, and
    they go as a float32 sum rounds them."""
    votes = np.unique(values[values != 0])
    if len(votes) != 1 or bases.any():
        return 0.5 + 2.0**-25
    losing = np.count_nonzero(np.cumsum(np.full(trees, votes[0], FLOAT32)) <= 0.5)
    return float((losing + 0.5) * votes[0])


def _aggregated(
    x: Value, branches: Branches, weights: Weights, bases: Array, function: str, precision: DType
) -> Scores:
    if function == "AVERAGE":
        weights = replace(weights, values=weights.values / max(len(branches.roots), 1))
    return forest_scores(x, branches, weights, bases, _AGGREGATES[function], precision)


def _numbers(tensor: Value | None, listed: Sequence[float] = ()) -> Array:
    """An attribute that is given as a tensor or as a list."""
    given = listed if tensor is None else tensor.require_constant("attribute")
    return np.asarray(given, FLOAT64).ravel()


def _columns(*lists: Sequence[int], like: Sequence[Array]) -> list[Array]:
    lengths = sorted({*map(len, lists), *map(len, like)})
    require(len(lengths) == 1, f"lists that belong together have the lengths {lengths}")
    return [np.array(each, INT64) for each in lists]


def _bases(given: Sequence[float] | Array, count: int) -> Array:
    require(count > 0, f"it has {count} targets")
    require(len(given) in (0, count), f"it has {len(given)} base_values for {count} scores")
    return np.asarray(given, FLOAT64) if len(given) else np.zeros(count)


def _listed(
    leaf_trees: Sequence[int],
    leaf_nodes: Sequence[int],
    leaf_targets: Sequence[int],
    values: Array,
    /,
    *,
    nodes_treeids: Sequence[int],
    nodes_nodeids: Sequence[int],
    nodes_modes: Sequence[str],
    nodes_featureids: Sequence[int],
    nodes_truenodeids: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_values: Sequence[float] = (),
    nodes_values_as_tensor: Value | None = None,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: Sequence[float] = (),
    nodes_hitrates_as_tensor: Value | None = None,
) -> tuple[Branches, Weights]:
    """The older ops list branches and leaves together, each under the id of its tree and its own.
    A tree's first node is its root."""
    for name in set(nodes_modes):
        require_choice("nodes_modes", name, list(_MODES))
    trees, ids, modes, features, missing, *sides = _columns(
        *(nodes_treeids, nodes_nodeids, [_MODES[name] for name in nodes_modes], nodes_featureids),
        nodes_missing_value_tracks_true or [0] * len(nodes_modes),
        *(nodes_truenodeids, nodes_falsenodeids),
        like=[thresholds := _numbers(nodes_values_as_tensor, nodes_values)],
    )
    *owners, targets = _columns(leaf_trees, leaf_nodes, leaf_targets, like=[values])
    is_branch = modes != _LEAF
    names = np.where(is_branch, np.cumsum(is_branch) - 1, -np.cumsum(~is_branch))
    index = _Index(trees, ids)
    children = [names[index.find(trees[is_branch], side[is_branch])] for side in sides]
    roots = names[np.sort(np.unique(trees, return_index=True)[1])]
    columns = (column[is_branch] for column in (features, modes, thresholds, missing))
    leaves = ~names[index.find(*owners)]
    # Old exports have weights for branches too, where no path ends.
    kept = leaves >= 0
    weights = Weights(int(np.sum(~is_branch)), leaves[kept], targets[kept], values[kept])
    return Branches(roots, np.column_stack(children), *columns), weights


class _Index:
    """Finds nodes by the id of their tree and their own."""

    def __init__(self, trees: Array, ids: Array) -> None:
        keys = self._keys(trees, ids)
        self._order = np.argsort(keys)
        self._sorted = keys[self._order]
        if np.any(self._sorted[1:] == self._sorted[:-1]):
            raise ModelError("two nodes of a tree have one id; export the model again")

    def find(self, trees: Array, ids: Array) -> Array:
        keys = self._keys(trees, ids)
        places = np.searchsorted(self._sorted, keys).clip(max=len(self._sorted) - 1)
        if len(lost := np.flatnonzero(self._sorted[places] != keys)):
            raise ModelError(
                f"tree {trees[lost[0]]} has no node {ids[lost[0]]}; export the model again"
            )
        return np.asarray(self._order[places])

    @staticmethod
    def _keys(trees: Array, ids: Array) -> Array:
        if np.any((trees | ids) >> 31):
            raise UnsupportedError("the ids of its trees and nodes must be from 0 to 2**31 - 1")
        return np.asarray(trees << 31 | ids)
