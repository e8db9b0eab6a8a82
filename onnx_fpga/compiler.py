"""The order of the passes."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial, update_wrapper
from typing import Any, TypeAlias

from onnx_fpga.codegen.netlist import Netlist
from onnx_fpga.codegen.program import build_program
from onnx_fpga.design import Design
from onnx_fpga.estimate import estimate
from onnx_fpga.frontend import ModelSource, import_model
from onnx_fpga.frontend.loading import load_model
from onnx_fpga.hardware.boards import Board, find_board
from onnx_fpga.hardware.pipeline import Pipeline
from onnx_fpga.ir.graph import Graph
from onnx_fpga.notes import design_notes
from onnx_fpga.report import REMEDY, PassReport
from onnx_fpga.schedule.choices import Choices, ScheduleSource, describe
from onnx_fpga.schedule.search import schedule_graph
from onnx_fpga.transformations.affine_folding import fold_affine
from onnx_fpga.transformations.elementwise_fusion import fuse_elementwise
from onnx_fpga.transformations.epilogue_fusion import fuse_epilogues
from onnx_fpga.transformations.fifo_sizing import size_fifos
from onnx_fpga.transformations.fifo_spilling import spill_fifos
from onnx_fpga.transformations.fork_insertion import insert_forks
from onnx_fpga.transformations.gearbox_insertion import insert_gearboxes
from onnx_fpga.transformations.integer_passes import INTEGER_PASSES
from onnx_fpga.transformations.on_chip_constants import constants_to_chip
from onnx_fpga.transformations.reshape_elimination import eliminate_reshapes
from onnx_fpga.transformations.stream_order import choose_stream_order
from onnx_fpga.transformations.transpose_spilling import spill_transposes
from onnx_fpga.transformations.view_merging import merge_views
from onnx_fpga.transformations.window_fusion import fuse_windows

Pass: TypeAlias = Callable[[Graph], Graph]


def graph_passes(board: Board) -> list[Pass]:
    return [
        eliminate_reshapes,
        *INTEGER_PASSES,
        choose_stream_order,
        constants_to_chip,
        fold_affine,
        fuse_elementwise,
        fuse_epilogues,
        merge_views,
        update_wrapper(partial(spill_transposes, board=board), spill_transposes),
        fuse_windows,
    ]


def finish_pipeline(pipeline: Pipeline, board: Board) -> Pipeline:
    return spill_fifos(size_fifos(insert_gearboxes(insert_forks(pipeline))), board)


def compile(
    model: ModelSource,
    board: str | Board = "pac_s10",
    shapes: Mapping[str, Sequence[int]] | None = None,
    dsps: int | None = None,
    cycles: int | None = None,
    schedule: ScheduleSource = None,
) -> Design:
    """Compiles an ONNX model (a path, bytes or a ModelProto) to a streaming design.

    `shapes` binds or overrides input shapes. `dsps` asks for the fastest design within that many
    DSP blocks, and `cycles` for the smallest that takes at most that many cycles a frame.
    `schedule` fixes some or all of the layers' choices; it is a dict or a JSON file.
    """
    target, choices = find_board(board), Choices.read(schedule)
    proto = load_model(model)
    design = compile_graph(import_model(proto, shapes), target, dsps, cycles, choices, model=proto)
    if shortages := design.report().shortages:
        warnings.warn(f"the design does not fit: {'; '.join(shortages)}. {REMEDY}", stacklevel=2)
    return design


def compile_graph(
    graph: Graph,
    board: Board,
    dsps: int | None = None,
    cycles: int | None = None,
    choices: Choices | None = None,
    passes: Sequence[Pass] | None = None,
    model: ModelSource | None = None,
) -> Design:
    changes = []
    for transform in graph_passes(board) if passes is None else passes:
        before, graph = _census(graph), transform(graph)
        after = _census(graph)
        changes.append(PassReport(transform.__name__, dict(before - after), dict(after - before)))
    finish = partial(finish_pipeline, board=board)
    pipeline = schedule_graph(graph, board, dsps, cycles, choices or Choices(), finish)
    netlist = Netlist.of(pipeline, board)
    return Design(
        estimate(netlist, board, pipeline.limit, design_notes(graph, board), changes),
        describe(pipeline),
        lambda: build_program(netlist, graph, board),
        lambda: _sdfg(netlist),
        model,
    )


def _census(graph: Graph) -> Counter[str]:
    return Counter(type(node.op).__name__ for node in graph.nodes)


def _sdfg(netlist: Netlist) -> Any:
    from onnx_fpga.codegen.sdfg import build_sdfg  # Importing DaCe takes a second.

    return build_sdfg(netlist.instances)
