"""A float model as layers: their weights, and the values that the samples put in each tensor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import networkx as nx
import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_fpga.frontend.model.structure import attributes, reads
from onnx_fpga.ir.types import FLOAT32, FLOAT64, Array
from onnx_fpga.quantisation.editing import PRODUCTS, Editor, layer_name, standard_op
from onnx_fpga.quantisation.formats import Spread
from onnx_fpga.quantisation.loops import ENTER, LEAVE, Opened, has_loop
from onnx_fpga.quantisation.turns import in_turn

Frames: TypeAlias = Sequence[Mapping[str, Array]]

# How many of a tensor's values a scale is fitted to.
_KEPT_VALUES = 1 << 14


@dataclass(frozen=True, eq=False)
class Layer:
    """A product with constant weights, which are its input at `position`.

    The result's channels lie along `axis` of the weights, if they lie along one. `output` is the
    result of the last op that was folded into the weights and the bias.
    """

    node: onnx.NodeProto
    position: int
    weights: Array
    axis: int | None
    bias: Array | None
    output: str

    def followed_by(self, gain: Array, offset: Array, output: str) -> Layer:
        """With each channel's result multiplied by a gain, and then moved by an offset."""
        assert self.axis is not None
        weights = np.moveaxis(np.moveaxis(self.weights, self.axis, -1) * gain, -1, self.axis)
        bias = offset if self.bias is None else self.bias * gain + offset
        return replace(self, weights=weights, bias=bias, output=output)


class Network:
    """`steps` are the model's nodes in order, with a `Layer` for each product with weights and
    for the ops that were folded into it. `spreads` has every float32 tensor that varies.
    `cycles` are the sets of tensors that depend on each other, through state or a loop."""

    def __init__(self, model: onnx.ModelProto, frames: Frames, state: Mapping[str, str]) -> None:
        self.outputs, self.state = [info.name for info in model.graph.output], state
        try:
            self._observe(Opened(model), frames)
        except Exception:  # onnxruntime's errors share no narrower base.
            if not has_loop(model):
                raise
            # It cannot show tensors whose shapes change from round to round, or sequences.
            self._observe(Opened(model, opens_loops=False), frames)
        self.steps = self._with_layers(self.opened.nodes)
        links = [*state.items(), *((x.start, x.end) for x in self.opened.carried)]
        for start, end in links:
            if start in self.spreads and end in self.spreads:
                self.spreads[start] = self.spreads[start].including(self.spreads[end])
        self.cycles = self._cycles(links)

    def _cycles(self, links: Sequence[tuple[str, str]]) -> list[set[str]]:
        edges = [(x, y) for node in self.opened.nodes for x in reads(node) for y in node.output]
        graph = nx.DiGraph([*edges, *((end, start) for start, end in links)])
        parts = nx.strongly_connected_components(graph.subgraph(self.spreads))
        return [part for part in parts if len(part) > 1]

    def _exposed(self) -> tuple[onnx.ModelProto, dict[str, str]]:
        """A model that gives every tensor, and the name of each one's output."""
        editor, nodes = Editor(self.model), self.opened.nodes
        shown = {name: name for node in nodes for name in node.output if name}
        shown |= {name: editor.fresh(f"{name}/in each round") for name in self.inner}
        exits = [helper.make_node(LEAVE, [x], [shown[x]], loop=n) for x, n in self.inner.items()]
        nodes = self.opened.closed([*nodes, *exits])
        made = {name for node in nodes for name in node.output}
        shown = {name: output for name, output in shown.items() if output in made}
        model = editor.with_nodes(nodes)
        del model.graph.output[:]
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, shown.values()))
        return model, shown

    def _observe(self, opened: Opened, frames: Frames) -> None:
        self.opened, self.model, self.inner = opened, opened.model, opened.inner_tensors()
        self.spreads: dict[str, Spread] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._constants = {t.name: numpy_helper.to_array(t) for t in self.model.graph.initializer}
        inputs = [info.name for info in self.model.graph.input]
        varying = set(inputs)
        for node in opened.nodes:
            op = standard_op(node)
            if op == ENTER or (reads(node) & varying and op not in ("Shape", "Size")):
                varying.update(node.output)
        (exposed, shown), random = self._exposed(), np.random.default_rng(0)
        share = -(-_KEPT_VALUES // len(frames))
        seen: dict[str, list[tuple[float, float, Array]]] = {}
        for tensors in in_turn(exposed, frames, self.state):
            for name in (*inputs, *shown):
                x, rounds = tensors[shown.get(name, name)], int(name in self.inner)
                if not isinstance(x, np.ndarray) or x.dtype != FLOAT32 or not x.size:
                    continue
                if name not in varying:
                    self._constants[name] = x[0] if rounds else x
                    continue
                self.shapes[name] = x.shape[rounds:]
                some = x.ravel() if x.size <= share else random.choice(x.ravel(), share)
                seen.setdefault(name, []).append((x.min(), x.max(), some))
        for name, parts in seen.items():
            lows, highs, values = zip(*parts)
            # A tensor with an infinity, such as masked scores, has no fixed-point form.
            if np.isfinite([lows, highs]).all():
                self.spreads[name] = Spread(min(lows), max(highs), np.concatenate(values))

    def _with_layers(self, nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto | Layer]:
        uses = Counter([*self.outputs, *(name for node in nodes for name in reads(node))])
        steps: dict[str, onnx.NodeProto | Layer] = {}
        for node in nodes:
            sources = [name for name in node.input if name not in self._constants]
            before = steps.get(sources[0]) if len(sources) == 1 and uses[sources[0]] == 1 else None
            if isinstance(before, Layer) and (folded := self._folded(before, node)):
                del steps[before.output]
                steps[folded.output] = folded
            else:
                steps[next(filter(None, node.output))] = self._layer(node) or node
        return list(steps.values())

    def _layer(self, node: onnx.NodeProto) -> Layer | None:
        op, factors = standard_op(node), node.input[:2]
        if op not in PRODUCTS or sum(name in self.spreads for name in factors) != 1:
            return None
        position = int(factors[0] in self.spreads)
        if (weights := self._constants.get(factors[position])) is None:
            return None
        given, biases = attributes(node), [name for name in node.input[2:] if name]
        bias = self._constants.get(biases[0]) if biases else None
        axis = {"Conv": 0, "Gemm": 1 - given.get("transB", 0)}.get(op, weights.ndim - 1)
        has_axis = position and op != "ConvTranspose" and weights.ndim > 1
        # Only a bias with a value for each channel can be folded with others.
        has_axis = has_axis and (not biases or (bias is not None and bias.size in bias.shape[-1:]))
        return Layer(
            node,
            position,
            weights.astype(FLOAT64) * given.get("alpha", 1),
            axis if has_axis else None,
            None if bias is None else bias.astype(FLOAT64) * given.get("beta", 1),
            node.output[0],
        )

    def _folded(self, layer: Layer, node: onnx.NodeProto) -> Layer | None:
        """The layer with a node that scales and moves each of its channels, if this is one."""
        op, shape = standard_op(node), self.shapes[layer.output]
        if layer.axis is None or self.shapes.get(node.output[0]) != shape or any(node.output[1:]):
            return None
        after = len(shape) - 2 if layer.node.op_type == "Conv" else 0
        values = [self._constants[n].astype(FLOAT64) for n in node.input if n != layer.output]
        ones, is_first = np.ones(shape[-1 - after]), node.input[0] == layer.output
        if op == "BatchNormalization" and len(shape) - after == 2 and is_first:
            scale, bias, mean, variance = values
            gain = scale / np.sqrt(variance + attributes(node).get("epsilon", 1e-5))
            return layer.followed_by(gain, bias - mean * gain, node.output[0])
        if not (op in ("Add", "Mul") or (op in ("Sub", "Div") and is_first)):
            return None
        (operand,) = values
        if operand.size not in (1, (*[1] * len(shape), *operand.shape)[-1 - after]):
            return None
        each = operand.ravel() * ones
        if op in ("Add", "Sub"):
            return layer.followed_by(ones, each if op == "Add" else -each, node.output[0])
        return layer.followed_by(each if op == "Mul" else 1 / each, 0 * ones, node.output[0])


def step_name(step: onnx.NodeProto | Layer) -> str:
    return layer_name(step.node if isinstance(step, Layer) else step)
