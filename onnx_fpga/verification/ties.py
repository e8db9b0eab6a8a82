"""Shows where a rounding could go either way.

A design's sums are exact or in another order, so a value within float32's error of a tie may round
to the other side. That is shown by moving what is rounded by that error, and rounding again.
"""

import copy
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from onnx_fpga.frontend.model.structure import attributes
from onnx_fpga.ir.types import Array
from onnx_fpga.verification.single_nodes import Feeds, SingleNodes

# How near a tie is, as a share of the largest value that is rounded without saturating.
_NEARNESS = {"float16": 2.0**-9, "float32": 2.0**-18, "float64": 2.0**-47}
# A few roundings in float32, times the largest difference between neighbours.
_POSITION_ERROR = 2.0**-22
# These round their first input.
_QUANTISERS = frozenset({
    "QuantizeLinear", "DynamicQuantizeLinear", "Round", "Floor", "Ceil", "Sign",
    "Quant", "IntQuant", "BipolarQuant", "FloatQuant", "Trunc", "MultiThreshold",
})  # fmt: skip
# These round inside, after they divide by the scale at this position.
_OUTPUT_SCALES = {
    "QLinearConcat": 0, "QLinearSigmoid": 3, "QLinearLeakyRelu": 3, "QLinearSoftmax": 3,
    "QLinearAveragePool": 3, "QLinearGlobalAveragePool": 3, "QLinearAdd": 6, "QLinearMul": 6,
    "QLinearConv": 6, "QLinearMatMul": 6, "QLinearWhere": 7, "QGemm": 7,
}  # fmt: skip


def may_round(node: onnx.NodeProto) -> bool:
    if node.op_type in _OUTPUT_SCALES:
        return any(node.input[_OUTPUT_SCALES[node.op_type] :][:1])
    return node.op_type in _QUANTISERS or _interpolates(node)


def with_roundings_exposed(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same model, where what a fused op quantises for itself is a tensor that can be seen."""
    exposed = copy.deepcopy(model)
    del exposed.graph.node[:]
    for node in model.graph.node:
        if (node.domain, node.op_type) != ("com.microsoft", "DynamicQuantizeMatMul"):
            exposed.graph.node.append(node)
            continue
        a, b, b_scale, b_zero, bias = [*node.input, "", ""][:5]
        codes, scale, zero = made = [f"{node.output[0]}/{n}" for n in ("codes", "scale", "zero")]
        factors = [codes, b, scale, b_scale, zero, b_zero, bias]
        exposed.graph.node.append(helper.make_node("DynamicQuantizeLinear", [a], made))
        exposed.graph.node.append(
            helper.make_node(
                "MatMulIntegerToFloat", factors, node.output, node.name, domain=node.domain
            )
        )
    return exposed


class Rounding:
    """A node that may round, on several frames. Its results have a leading frame axis."""

    def __init__(self, nodes: SingleNodes, node: onnx.NodeProto, frames: Sequence[Feeds]) -> None:
        self._nodes, self._node, self._frames = nodes, node, frames
        self._source = node.input[_OUTPUT_SCALES.get(node.op_type, 0)]
        self._values = np.stack([frame[self._source] for frame in frames])
        self._unrounded: Array | None = None
        if _interpolates(node) and self._values.dtype.kind in "iu":
            # onnxruntime truncates an integer's interpolation, where ONNX's reference rounds it.
            self._unrounded = self._with(self._values.astype(np.float32))
            self.result = self._rounded(self._unrounded)
        else:
            self.result = self._with(self._values)

    def following(self, design: Array) -> Array:
        """The result, with the design's choice wherever that is the other side of a tie."""
        if design.size != self.result.size:
            return self.result
        design = design.reshape(self.result.shape)
        result, differs = self.result, ~_same(design, self.result)
        for other in self._other_sides(differs) if differs.any() else ():
            result = np.where(differs & _same(design, other), other, result)
        return result

    def _other_sides(self, differs: Array) -> list[Array]:
        values = self._values
        if self._unrounded is not None:
            # onnxruntime finds each position in float32, so it strays further on a longer axis.
            sizes = zip(values.shape, self._unrounded.shape)
            stray = _POSITION_ERROR * sum(old for old, new in sizes if old != new)
            nudge = (_NEARNESS["float32"] + stray) * np.abs(values.astype(np.float64)).max()
            return [self._rounded(self._unrounded + way * nudge) for way in (-1, 1)]
        if values.dtype.name not in _NEARNESS or _interpolates(self._node):
            return []
        nearness = _NEARNESS[values.dtype.name]
        if self._node.op_type in _OUTPUT_SCALES:
            return [self._with(values * (1 + way * nearness)) for way in (-1, 1)]
        if values.shape != differs.shape:
            return []
        result, counted = self.result.astype(np.float64), np.isfinite(values)
        if (unsaturated := counted & (result > result.min()) & (result < result.max())).any():
            counted = unsaturated
        # The other values stay, since a dynamic quantiser takes its scale from them.
        nudges = differs * nearness * np.abs(values[counted]).max(initial=0)
        return [self._with((values + way * nudges).astype(values.dtype)) for way in (-1, 1)]

    def _with(self, values: Array) -> Array:
        runs = (
            self._nodes.run(self._node, {**frame, self._source: values[n, ...]})
            for n, frame in enumerate(self._frames)
        )
        return np.stack([outputs[0] for outputs in runs])

    def _rounded(self, values: Array) -> Array:
        limits = np.iinfo(self._values.dtype)
        whole: Array = np.rint(values.astype(np.float64)).clip(limits.min, limits.max)
        return whole.astype(self._values.dtype)


def _interpolates(node: onnx.NodeProto) -> bool:
    is_resize = node.op_type in ("Resize", "Upsample")
    return is_resize and attributes(node).get("mode", "nearest") != "nearest"


def _same(design: Array, reference: Array) -> Array:
    """A quantiser that gives floats may scale its steps with an error in the last bits."""
    share = 2 * float(np.finfo(design.dtype).eps) if design.dtype.kind == "f" else 0
    return np.isclose(design.astype(np.float64), reference.astype(np.float64), share, 0, True)
