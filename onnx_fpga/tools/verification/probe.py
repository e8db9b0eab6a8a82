"""A design that is cut short, so that a tensor inside it can be seen."""

from collections.abc import Sequence

import onnx

from onnx_fpga.compiler import Compiled, PassHook, compile_graph, transform
from onnx_fpga.errors import ScheduleError
from onnx_fpga.expansions.engine import Knobs
from onnx_fpga.frontend import import_model
from onnx_fpga.hardware.targets import Target, find_target
from onnx_fpga.ir.graph import Graph
from onnx_fpga.schedule.choices import Choices
from onnx_fpga.schedule.layers import MAX_PERIOD
from onnx_fpga.schedule.naming import layers_of


def build_probe(
    design: Compiled, passes: PassHook | None, model: onnx.ModelProto, tensors: Sequence[str]
) -> Compiled:
    """The part of the model that makes `tensors`, with the design's choices where they still apply.

    A fault may need a layer's lanes, or its fusion with the next. Exposing a tensor undoes fusion
    across it, so a probe ends at what it exposes and leaves everything before that as it was.
    """
    target, choices = (
        find_target(design.report.target, design.report.board),
        Choices.read(design.schedule),
    )
    shapes = {spec.name: spec.shape for spec in design.code.program.inputs}
    graph, _ = transform(import_model(model, shapes, outputs=tensors), target, passes)
    kept = {
        name: knobs
        for name, knobs in choices.layers.items()
        if _applies(graph, target, name, knobs)
    }
    return compile_graph(
        graph, target, choices=Choices(kept, choices.replicas), passes=lambda _: []
    )


def _applies(graph: Graph, target: Target, name: str, knobs: Knobs) -> bool:
    try:
        layers = layers_of(graph, target, {name: knobs})
        return any(layer.options(MAX_PERIOD, True) for layer in layers if layer.name == name)
    except ScheduleError:
        return False
