"""Softmax on quantised input, written in ONNX's integer ops with tables.

The form is in the model, so any ONNX runtime gives the same bits as the design.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnx_fpga.errors import Error, UnsupportedError
from onnx_fpga.frontend import ModelSource, import_model
from onnx_fpga.frontend.lowering import opset_versions
from onnx_fpga.frontend.model.loading import load_model
from onnx_fpga.frontend.model.structure import attributes, label
from onnx_fpga.frontend.registry import MICROSOFT, canonical_domain
from onnx_fpga.ir.types import INT32, INT64, Array, narrowest_integer
from onnx_fpga.quantisation.editing import Editor, at_least_opset

# Exponentials, reciprocals and results are multiples of 2 ** -15.
_FRACTION_BITS = 15
_ONE = 1 << _FRACTION_BITS
RESULT_STEP = 1 / _ONE
# Each table has up to 2 ** 10 entries of 16 bits, which is one RAM block.
_INDEX_BITS = 10
# The sum of this many exponentials fits an int32.
_MOST_TERMS = (1 << 31 - _FRACTION_BITS) - 1
# Before this opset, Softmax took its axis and all later ones as one.
_LEAST_OPSET = 13
_REDUCE_MAX_READS_AXES = 18


def with_integer_softmax(
    model: ModelSource, shapes: Mapping[str, Sequence[int]] | None = None
) -> onnx.ModelProto:
    """A copy of a quantised model in which Softmax needs no floats. It concerns each `Softmax`
    that reads a `DequantizeLinear` with one constant scale. `shapes` is as for `compile`."""
    original = load_model(model)
    try:
        proto = at_least_opset(original, _LEAST_OPSET)
    except RuntimeError as error:
        raise UnsupportedError(f"the model cannot be brought to opset 13: {error}") from error
    producers = {name: node for node in proto.graph.node for name in node.output}
    editor, replaced = Editor(proto), 0
    for node in proto.graph.node:
        is_softmax = (canonical_domain(node.domain), node.op_type) == ("", "Softmax")
        source = producers.get(node.input[0]) if is_softmax else None
        if source and source.op_type == "DequantizeLinear" and source.domain in ("", MICROSOFT):
            _Softmax(editor, proto, node).write(source, shapes)
            replaced += 1
        else:
            editor.nodes.append(node)
    if not replaced:
        raise UnsupportedError(
            "the model has no Softmax that reads a DequantizeLinear, so none can take the integer "
            "form; quantise it in the QDQ form first"
        )
    return editor.finished()


class _Softmax:
    def __init__(self, editor: Editor, model: onnx.ModelProto, node: onnx.NodeProto) -> None:
        self._editor, self._model, self._node = editor, model, node
        self._axis = attributes(node).get("axis", -1)

    def write(self, source: onnx.NodeProto, shapes: Mapping[str, Sequence[int]] | None) -> None:
        floats, scale = import_model(
            self._model, shapes, outputs=[source.output[0], source.input[1]]
        ).outputs
        terms, steps = floats.shape[self._axis], scale.tensor.value
        if steps is None or steps.size != 1 or not 0 < steps.item() < np.inf:
            raise self._refusal("one positive, constant scale for its input")
        if terms > _MOST_TERMS:
            raise self._refusal(f"at most {_MOST_TERMS:,} elements along its axis")
        weights = self._exponentials(self._cast(source.input[0], TensorProto.INT32), steps.item())
        shares = self._normalised(weights, terms)
        unit = self._constant(np.array(RESULT_STEP, floats.tensor.dtype))
        self._editor.add("DequantizeLinear", [shares, unit], self._node.output[0])

    def _refusal(self, need: str) -> Error:
        return UnsupportedError(
            f"node {label(self._node)!r} (Softmax): its integer form needs {need}"
        )

    def _exponentials(self, codes: str, scale: float) -> str:
        """exp(x - max) from a table. Its last entry is zero, and stands for all that lie beyond."""
        if opset_versions(self._model)[""] < _REDUCE_MAX_READS_AXES:
            highest = self._op("ReduceMax", codes, axes=[self._axis])
        else:
            highest = self._op("ReduceMax", codes, self._constant(np.array([self._axis], INT64)))
        reach = math.ceil(math.log(2 * _ONE) / scale)
        shift = max(reach.bit_length() - _INDEX_BITS, 0)
        entries = np.arange(min((reach >> shift) + 2, 1 << _INDEX_BITS))
        table = np.exp(-entries * 2.0**shift * scale) * _ONE
        table[-1] = 0
        distances = self._op("Max", self._op("Sub", highest, codes), self._number(0))
        return self._looked_up(table, self._shifted(distances, shift, rounded=True))

    def _normalised(self, weights: str, terms: int) -> str:
        """Each weight over their sum. The sum is cut to its octave and its leading bits, as a
        float is, and a table gives the reciprocal of those bits."""
        total = self._op("ReduceSum", weights, self._constant(np.array([self._axis], INT64)))
        octaves = np.log2(np.arange(terms + 1).clip(1)) // 1
        octave = self._looked_up(octaves, self._shifted(total, _FRACTION_BITS))
        leading = self._shifted(self._shifted(total, _FRACTION_BITS - _INDEX_BITS), octave)
        count = 1 << _INDEX_BITS
        reciprocals = _ONE / (1 + (np.arange(count) + 0.5) / count)
        # A weight that stands alone is then exactly one.
        reciprocals[0] = _ONE
        reciprocal = self._looked_up(reciprocals, self._op("Sub", leading, self._number(count)))
        product = self._shifted(self._op("Mul", weights, reciprocal), octave)
        return self._shifted(product, _FRACTION_BITS, rounded=True)

    def _looked_up(self, entries: Array, index: str) -> str:
        table = np.rint(entries).astype(narrowest_integer((0, int(entries.max()))))
        index = self._op("Clip", index, self._number(0), self._number(len(table) - 1))
        return self._cast(self._op("Gather", self._constant(table), index), TensorProto.INT32)

    def _shifted(self, x: str, bits: str | int, rounded: bool = False) -> str:
        """A value that is not negative, over a power of two."""
        if bits == 0:
            return x
        if isinstance(bits, int):
            x = self._op("Add", x, self._number(1 << bits - 1)) if rounded else x
            bits = self._number(bits)
        unsigned = (self._cast(operand, TensorProto.UINT32) for operand in (x, bits))
        return self._cast(self._op("BitShift", *unsigned, direction="RIGHT"), TensorProto.INT32)

    def _cast(self, x: str, code: int) -> str:
        return self._op("Cast", x, to=code)

    def _number(self, value: int) -> str:
        return self._constant(np.array(value, INT32))

    def _constant(self, value: Array) -> str:
        return self._editor.constant(f"{label(self._node)}/constant", value)

    def _op(self, op_type: str, *inputs: str, **given: Any) -> str:
        result = self._editor.fresh(f"{label(self._node)}/{op_type.lower()}")
        self._editor.nodes.append(helper.make_node(op_type, inputs, [result], result, **given))
        return result
