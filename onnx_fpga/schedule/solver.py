"""Picks one option for each layer: a multiple-choice knapsack with costs on edges, for HiGHS."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import highspy
import numpy as np

from onnx_fpga.ir.types import Array

# A problem with more options than this is large. Where its relaxation splits a layer between
# options, only that layer's and the most promising of the others' are tried.
_MOST_OPTIONS, _PROMISING = 600, 80
# Counts, not seconds, so that the answer does not depend on the machine.
_MOST_NODES = 100
_GAP, _LARGE_GAP = 1e-5, 0.05
# What each limit is scaled to, whatever its unit.
_SCALE = 1000
_SOLVED = highspy.HighsModelStatus.kOptimal


@dataclass(frozen=True)
class Edge:
    """Option n of layer `source` writes the stream numbered `written[n]`, and option m of layer
    `reader` reads `read[m]`. To join the two takes `usage[written[n], read[m]]`."""

    source: int
    reader: int
    written: Array
    read: Array
    usage: Array


@dataclass(frozen=True)
class Knapsack:
    """`usage[layer][option]` is what an option takes of each resource."""

    usage: Sequence[Array]
    edges: Sequence[Edge] = field(default_factory=list)

    def total(self, picks: Sequence[int]) -> Array:
        own = (usage[pick] for usage, pick in zip(self.usage, picks))
        joins = (e.usage[e.written[picks[e.source]], e.read[picks[e.reader]]] for e in self.edges)
        return np.asarray(np.sum([*own, *joins], axis=0))

    def cheapest(
        self, prices: Array, limits: Array, is_final: bool = True, shares: Array | float = 1
    ) -> list[int] | None:
        """The picks of least price within the limits. Unless the answer `is_final`, any will do,
        and a large problem is settled by its relaxation, whose picks may break the limits. That
        gets only `shares` of them, since whole options seldom fit where its fractions just do."""
        if (sum(usage.min(axis=0) for usage in self.usage) > limits).any():
            return None
        options = sum(map(len, self.usage))
        is_large, held = options > _MOST_OPTIONS, np.isfinite(limits)
        aims = limits * shares if is_large else limits
        highs, starts = self._model(prices, aims)
        highs.run()
        if highs.getModelStatus() != _SOLVED:
            return None
        taken = np.array(highs.getSolution().col_value[:options])
        is_split = np.maximum.reduceat(taken, starts[:-1]) < 1 - 1e-6
        if is_split.any() and (is_final or not is_large):
            if is_large:
                regret = np.array(highs.getSolution().col_dual[:options])
                kept = np.repeat(is_split, np.diff(starts)) | (taken > 0)
                dropped = np.argsort(np.where(kept, -np.inf, regret), kind="stable")
                dropped = dropped[kept.sum() + _PROMISING :].astype(np.int32)
                highs.changeColsBounds(len(dropped), dropped, *np.zeros((2, len(dropped))))
                bounds = limits[held] * _SCALE / np.maximum(aims[held], 1)
                for row, bound in enumerate(bounds, highs.getNumRow() - len(bounds)):
                    highs.changeRowBounds(row, -np.inf, bound)
            whole = np.full(options, highspy.HighsVarType.kInteger, np.uint8)
            highs.changeColsIntegrality(options, np.arange(options, dtype=np.int32), whole)
            highs.setOptionValue(
                "mip_rel_gap", _LARGE_GAP if is_large else _GAP if is_final else 1.0
            )
            highs.clearSolver()
            highs.run()
            if not highs.getSolution().value_valid:
                return None
            taken = np.array(highs.getSolution().col_value[:options])
        return [int(own.argmax()) for own in np.split(taken, starts[1:-1])]

    def least(self, resource: int, limits: Array) -> float:
        """A bound on one resource, within the limits of the others. NaN if those cannot be kept."""
        own = np.arange(len(limits)) == resource
        highs, _ = self._model(
            own / max(min(limits[resource], 1e12), 1), np.where(own, np.inf, limits)
        )
        highs.run()
        scale = max(min(limits[resource], 1e12), 1) / _SCALE
        return highs.getObjectiveValue() * scale if highs.getModelStatus() == _SOLVED else np.nan

    def _model(self, prices: Array, limits: Array) -> tuple[highspy.Highs, Array]:
        """The relaxation, and the first column of each layer. A column is an option, or a pair of
        streams on an edge. Rows make each layer take one option, tie each edge's pair to the
        options at its ends, and hold the limits."""
        starts = np.cumsum([0, *map(len, self.usage)])
        layers = len(self.usage)
        rows, columns = [np.repeat(np.arange(layers), np.diff(starts))], [np.arange(starts[-1])]
        values, row, column = [np.ones(starts[-1])], layers, starts[-1]
        for edge in self.edges:
            counts = edge.usage.shape[:2]
            pairs = np.indices(counts).reshape(2, -1)
            ends = (edge.source, edge.written), (edge.reader, edge.read)
            for (layer, streams), of_pairs, count in zip(ends, pairs, counts):
                rows += [row + streams, row + of_pairs]
                columns += [
                    starts[layer] + np.arange(len(streams)),
                    column + np.arange(len(of_pairs)),
                ]
                values += [-np.ones(len(streams)), np.ones(len(of_pairs))]
                row += count
            column += pairs.shape[1]
        usage = np.concatenate(
            [*self.usage, *(e.usage.reshape(-1, len(limits)) for e in self.edges)]
        )
        held = np.isfinite(limits)
        scales = _SCALE / np.maximum(limits[held], 1)
        users, kinds = np.nonzero(scaled := usage[:, held] * scales)
        at = np.concatenate([*columns, users])
        order = np.argsort(at, kind="stable")
        model = highspy.HighsLp()
        model.num_col_, model.num_row_ = column, row + len(scales)
        model.col_cost_ = _SCALE * usage @ prices
        model.col_lower_, model.col_upper_ = np.zeros(column), np.ones(column)
        ties = np.arange(row) < layers
        model.row_lower_ = np.concatenate([ties, np.full(len(scales), -np.inf)])
        model.row_upper_ = np.concatenate([ties, limits[held] * scales])
        model.a_matrix_.start_ = np.searchsorted(at[order], np.arange(column + 1))
        model.a_matrix_.index_ = np.concatenate([*rows, row + kinds])[order]
        model.a_matrix_.value_ = np.concatenate([*values, scaled[users, kinds]])[order]
        highs = highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in ("output_flag", False), ("threads", 1), ("mip_max_nodes", _MOST_NODES):
            highs.setOptionValue(name, value)
        highs.passModel(model)
        return highs, starts
