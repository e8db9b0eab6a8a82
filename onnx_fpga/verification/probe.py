"""A design that is cut short, so that a tensor inside it can be seen."""

from collections.abc import Sequence

import onnx

from onnx_fpga.compiler import compile_graph, graph_passes
from onnx_fpga.design import Design
from onnx_fpga.errors import ScheduleError
from onnx_fpga.frontend import import_model
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.engine import Knobs
from onnx_fpga.ir.graph import Graph
from onnx_fpga.schedule.choices import Choices
from onnx_fpga.schedule.naming import units_of
from onnx_fpga.schedule.units import MAX_PERIOD


def build_probe(design: Design, model: onnx.ModelProto, tensors: Sequence[str]) -> Design:
    """The part of the model that makes `tensors`, with the design's choices where they still apply.

    A fault may need a layer's lanes, or its fusion with the next. Exposing a tensor undoes fusion
    across it, so a probe ends at what it exposes and leaves everything before that as it was.
    """
    board, choices = design.report().board, Choices.read(design.schedule)
    graph = import_model(model, {spec.name: spec.shape for spec in design.inputs}, outputs=tensors)
    for transform in graph_passes(board):
        graph = transform(graph)
    kept = {
        name: knobs for name, knobs in choices.layers.items() if _applies(graph, board, name, knobs)
    }
    return compile_graph(graph, board, choices=Choices(kept, choices.replicas), passes=())


def _applies(graph: Graph, board: Board, layer: str, knobs: Knobs) -> bool:
    try:
        units = units_of(graph, board, {layer: knobs})
        return any(unit.options(MAX_PERIOD, True) for unit in units if unit.name == layer)
    except ScheduleError:
        return False
