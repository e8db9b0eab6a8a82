"""Joins the trees that a model lists one by one, as an isolation forest and AdaBoost do.

Whatever follows from one tree's leaf alone is a table with an entry for each leaf. A sum of such
tables, for trees that read the same features, is one forest.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from onnx_fpga.errors import Error
from onnx_fpga.frontend.algebra.stacking import for_each
from onnx_fpga.frontend.classical.tree_scores import LoneTree, Weights, forest_scores
from onnx_fpga.frontend.classical.tree_structure import Branches
from onnx_fpga.frontend.values.builder import Builder
from onnx_fpga.frontend.values.value import Value
from onnx_fpga.ir.graph import Graph, Node, Tensor
from onnx_fpga.ir.ops import Concat, Map, Reduce, Reshape, Transpose
from onnx_fpga.ir.types import FLOAT64, Array
from onnx_fpga.ir.view import View

# A tensor as a sum over trees: each gives the row of its table that belongs to its leaf.
_Sum: TypeAlias = Mapping[LoneTree, Array]


def with_trees_joined(graph: Graph, builder: Builder) -> Graph:
    if len(builder.lone_trees) < 2:
        return graph
    sums: dict[Tensor, _Sum] = {x: {tree: tree.results} for x, tree in builder.lone_trees.items()}
    joined: dict[Tensor, Tensor] = {}
    count = len(builder.producers)
    with builder.active():
        for node in graph.nodes:
            if all(x in sums or x.value is not None for x in node.inputs):
                with suppress(Error):  # A leaf may fail a check, which then stays in the hardware.
                    sums |= {node.output: own} if (own := _followed(node, sums)) else {}
        for node in graph.nodes:
            readers = (
                x.output if isinstance(x, Node) else None for x in graph.readers[node.output]
            )
            if len(sums.get(node.output, ())) > 1 and not all(x in sums for x in readers):
                with suppress(Error), builder.lowering(node.origin, builder.opset, 1):
                    joined |= _forest(graph, node.output, sums[node.output])
    nodes = [*graph.nodes, *builder.made_since(count)]
    whole = replace(graph, nodes=()).rebuilt(nodes, joined)
    return whole.reordered(whole.nodes)


def _followed(node: Node, sums: Mapping[Tensor, _Sum]) -> _Sum | None:
    op, tables = node.op, dict[LoneTree, Array]()
    terms = [sums[x] for x in node.inputs if x.value is None]
    trees = [*dict.fromkeys(tree for term in terms for tree in term)]
    if len(trees) > 1 and not (node.output.dtype.kind == "f" and _is_linear(node)):
        return None
    is_plain_sum = isinstance(op, Map) and op.applies("add") and len(set(op.operands)) == 1
    if is_plain_sum and len(terms) == 2 and len(trees) == sum(map(len, terms)):
        return {**terms[0], **terms[1]}  # Exporters write a long chain of these.
    for tree in trees:
        # In a linear op, a constant counts once, and other trees count in their own tables.
        inputs = (
            x.value
            if x.value is not None and tree is trees[0]
            else sums.get(x, {}).get(tree, np.zeros(x.shape, x.dtype))
            for x in node.inputs
        )
        if (table := for_each(len(tree.results), node, [*map(Value.of, inputs)])) is None:
            return None
        tables[tree] = table.require_constant("leaves")
    return tables


def _is_linear(node: Node) -> bool:
    match op := node.op:
        case Map():
            return op.applies("add") or op.applies("sub")
        case Reduce():
            return op.combiner == "add"
    return isinstance(op, Reshape | Transpose | Concat) or (isinstance(op, View) and op.fill == 0)


def _forest(graph: Graph, total: Tensor, tables: _Sum) -> dict[Tensor, Tensor]:
    """What can stand for the tensor, if all of its trees read the same one."""
    sources, features = zip(*(_source(graph, tree.features) for tree in tables))
    if len(set(sources)) > 1:
        return {}
    pairs = zip(tables, features)
    trees = [replace(x.branches, features=own[x.branches.features]) for x, own in pairs]
    branches = Branches.joined(trees, [len(table) for table in tables.values()])
    values = np.concatenate([table.reshape(len(table), -1) for table in tables.values()])
    leaves, targets = np.nonzero(values)
    weights = Weights(len(values), leaves, targets, values[leaves, targets].astype(FLOAT64))
    x, bases = Value(sources[0]).reshape(1, -1), np.zeros(values.shape[1])
    precision = np.result_type(total.dtype, np.float32)
    scores = forest_scores(x, branches, weights, bases, "add", precision).floats(precision)
    return {total: scores.cast(total.dtype).reshape(*total.shape).tensor}


def _source(graph: Graph, features: Tensor) -> tuple[Tensor, Array]:
    """The tensor that these features are only picked from, and the place of each in it."""
    places = np.arange(features.shape.size)
    while (node := graph.producers.get(features)) and (
        isinstance(node.op, Reshape | Transpose)
        or (isinstance(node.op, View) and not node.op.guards)
    ):
        features = node.inputs[0]
        places = node.evaluate([np.arange(features.shape.size)]).ravel()[places]
    return features, places
