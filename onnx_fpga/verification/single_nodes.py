"""Runs one ONNX node at a time, on whichever reference gets it right."""

import copy
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from onnx_fpga.frontend.model.structure import (
    attributes,
    called_function,
    graph_of_node,
    local_functions,
)
from onnx_fpga.frontend.registry import QONNX_DOMAINS, canonical_domain
from onnx_fpga.ir.types import Array
from onnx_fpga.verification.qonnx_ops import QONNX_OPS
from onnx_fpga.verification.sessions import EVALUATOR, onnxruntime_name, onnxruntime_session

# One frame of the tensors that a node reads, by name. A sequence is a list.
Feeds: TypeAlias = Mapping[str, Any]

# For each integer product, the position of each factor's zero point, by that of the factor.
INTEGER_PRODUCTS = {
    "MatMulInteger": {0: 2, 1: 3},
    "ConvInteger": {0: 2, 1: 3},
    "MatMulIntegerToFloat": {0: 4, 1: 5},
    "QLinearMatMul": {0: 2, 3: 5},
    "QLinearConv": {0: 2, 3: 5},
    "QGemm": {0: 2, 3: 5},
    "DynamicQuantizeLSTM": {1: 9, 2: 11},
}


class SingleNodes:
    """`used` gathers the names of the references that have run a node."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._functions = model, local_functions(model)
        self._sessions: dict[bytes, Any] = {}
        self.used: set[str] = set()

    def run(self, node: onnx.NodeProto, feeds: Feeds) -> list[Any]:
        """The node's outputs, less those that it leaves out."""
        if called_function(node, self._functions):
            return self._standard(node, feeds)
        if node.op_type in QONNX_OPS and canonical_domain(node.domain) in QONNX_DOMAINS:
            self.used.add("QONNX's ops in numpy")
            inputs = [feeds[name] for name in node.input]
            result = QONNX_OPS[node.op_type](*inputs, **attributes(node))
            return [np.asarray(result, inputs[0].dtype)]
        if node.domain.endswith(".channels_last") or node.op_type == "MaxPoolNHWC":
            return self._channels_last(node, feeds)
        if node.op_type in INTEGER_PRODUCTS:
            return self._unsigned(node, feeds)
        return self._standard(node, feeds)

    def _channels_last(self, node: onnx.NodeProto, feeds: Feeds) -> list[Array]:
        plain = copy.deepcopy(node)
        plain.domain, plain.op_type = "", node.op_type.removesuffix("NHWC")
        images = node.input[: 2 if node.op_type == "Conv" else 1]
        turned = {name: np.ascontiguousarray(np.moveaxis(feeds[name], -1, 1)) for name in images}
        return [np.moveaxis(self._standard(plain, {**feeds, **turned})[0], 1, -1)]

    def _unsigned(self, node: onnx.NodeProto, feeds: Feeds) -> list[Array]:
        """The same product with every int8 moved up into uint8. Without VNNI, onnxruntime would
        saturate pairs of products at 16 bits, and its option against that needs its optimiser."""
        inputs = dict(enumerate(feeds.get(name) for name in node.input))
        for factor, zero in INTEGER_PRODUCTS[node.op_type].items():
            if inputs.get(zero) is None:
                inputs[zero] = np.zeros((), feeds[node.input[factor]].dtype)
        given = {f"in{n}": x for n, x in inputs.items() if x is not None}
        moved = copy.deepcopy(node)
        moved.input[:] = [f"in{n}" * (f"in{n}" in given) for n in range(max(inputs) + 1)]
        moved.output[:] = [f"out{n}" * bool(name) for n, name in enumerate(node.output)]
        unsigned = {n: _offset(x, np.uint8) if x.dtype == np.int8 else x for n, x in given.items()}
        results = self._standard(moved, unsigned)
        # A requantised result has the type of its zero point, which is the last input of 8 bits.
        last = [given[name] for name in moved.input if name and given[name].itemsize == 1][-1]
        is_signed = last.dtype == np.int8
        return [_offset(x, np.int8) if is_signed and x.dtype == np.uint8 else x for x in results]

    def _standard(self, node: onnx.NodeProto, feeds: Feeds) -> list[Any]:
        graph = graph_of_node(node, feeds)
        if (key := graph.SerializeToString()) not in self._sessions:
            model = onnx.ModelProto(
                ir_version=self._model.ir_version,
                opset_import=self._model.opset_import,
                functions=self._model.functions,
                graph=graph,
            )
            self._sessions[key] = self._open(model, feeds)
        return list(self._sessions[key].run(None, dict(feeds)))

    def _open(self, model: onnx.ModelProto, feeds: Feeds) -> Any:
        try:
            # onnxruntime loads some nodes that it cannot be fed, such as those with 4-bit inputs.
            (session := onnxruntime_session(model)).run(None, dict(feeds))
        except Exception:  # Its errors share no narrower base.
            self.used.add(EVALUATOR)
            return ReferenceEvaluator(model)
        self.used.add(onnxruntime_name())
        return session


def _offset(codes: Array, dtype: type[np.integer[Any]]) -> Array:
    """int8 plus 128, or uint8 less 128."""
    return np.asarray(codes.view(np.uint8) ^ np.uint8(128)).view(dtype)
