"""Sigmoid and Tanh as tables in the model, so that every ONNX runtime gives the same bits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from onnx_fpga.ir.types import Array
from onnx_fpga.quantisation.editing import Editor
from onnx_fpga.quantisation.formats import FixedPoint

# 1,024 entries of 10 bits fill the smallest RAM block.
_BITS = 10


@dataclass(frozen=True)
class Table:
    """Beyond `reach` either way, the function changes by less than a step of its `result`."""

    function: Callable[[Array], Array]
    reach: float
    result: FixedPoint

    def write(self, editor: Editor, source: str, result: str) -> None:
        half, fresh = 1 << _BITS - 1, editor.fresh
        points = np.arange(-half, half) * (step := self.reach / half)
        ends = [editor.constant(f"{result}/limit", np.float32(end)) for end in points[[0, -1]]]
        grid = [editor.constant(f"{result}/grid", x) for x in (np.float32(step), np.uint16(half))]
        entries = editor.constant(f"{result}/table", self.result.encode(self.function(points)))
        x = editor.add("Clip", [source, *ends], fresh(f"{result}/within"))
        x = editor.add("QuantizeLinear", [x, *grid], fresh(f"{result}/place"))
        x = editor.add("Cast", [x], fresh(f"{result}/index"), to=TensorProto.INT32)
        x = editor.add("Gather", [entries, x], fresh(f"{result}/codes"))
        scale = editor.constant(f"{result}/scale", np.float32(self.result.scale))
        editor.add("DequantizeLinear", [x, scale], result)


TABLES = {
    "Sigmoid": Table(lambda x: 1 / (1 + np.exp(-x)), 8, FixedPoint(_BITS, False, 2.0**-_BITS)),
    "Tanh": Table(np.tanh, 4, FixedPoint(_BITS, True, 2.0 ** (1 - _BITS))),
}
