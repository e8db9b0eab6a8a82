"""Imports a model for one set of inputs, whose values may set shapes."""

from collections.abc import Mapping
from dataclasses import replace

import onnx

from onnx_fpga.frontend.algebra.integers import byte_type
from onnx_fpga.frontend.importer import Importer
from onnx_fpga.frontend.model.structure import selects_boxes
from onnx_fpga.frontend.values.builder import Builder
from onnx_fpga.ir.graph import Graph
from onnx_fpga.ir.types import Array

# A list of sizes, axes or pads is no longer than this. Anything larger is data.
_MAX_SETTING_VALUES = 64


def specialise(
    model: onnx.ModelProto, feeds: Mapping[str, Array]
) -> tuple[Graph, dict[str, Array]]:
    """The graph, and the inputs whose values it holds for.

    An input that sets a shape is never folded into data. Whatever else reads it does so at run
    time, so it stays a port. A vector of floats that is read in that way is data, and sets nothing.
    """
    empty = {name: x for name, x in feeds.items() if x.size == 0}
    importer = Importer(model, {name: x.shape for name, x in feeds.items() if x.size}, empty)
    settings = {
        name: x.astype(byte_type(x.dtype))
        for name, x in feeds.items()
        if x.ndim <= 1 and x.size <= _MAX_SETTING_VALUES
    }
    while True:
        # What a rolled loop makes cannot set a shape, but boxes take too many rounds to unroll.
        builder = Builder(importer.inputs.ports(1), settings, rolls_loops=selects_boxes(model))
        graph, used = importer.lower(builder), builder.settings_used
        read = {port.name for port in graph.inputs if graph.readers[port.tensor]}
        data = {n for n in used & read if feeds[n].dtype.kind == "f" and feeds[n].size > 1}
        if not data:
            ports = tuple(port for port in graph.inputs if port.name not in used - read)
            return replace(graph, inputs=ports), {name: settings[name] for name in used}
        settings = {name: x for name, x in settings.items() if name not in data}
