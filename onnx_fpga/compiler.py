"""The compiler's steps, in their order."""

from __future__ import annotations

import gc
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, update_wrapper
from typing import Any

from onnx_fpga.codegen.code import Code, PipelineCode
from onnx_fpga.errors import ScheduleError
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.graph import Graph
from onnx_fpga.options import Options, Pass, PassHook
from onnx_fpga.progress import waiting
from onnx_fpga.reporting.estimate import estimate
from onnx_fpga.reporting.latency import frame_latency
from onnx_fpga.reporting.notes import design_notes
from onnx_fpga.reporting.report import PassReport, Report
from onnx_fpga.schedule.choices import Choices, describe
from onnx_fpga.schedule.goals import require_clock, within_latency
from onnx_fpga.schedule.matching import matched
from onnx_fpga.schedule.pipeline import Pipeline
from onnx_fpga.schedule.search import schedule_graph
from onnx_fpga.transformations.graph.feedback.early_checks import hold_back_checks
from onnx_fpga.transformations.graph.feedback.history import delay_histories
from onnx_fpga.transformations.graph.feedback.round_constants import version_constants
from onnx_fpga.transformations.graph.feedback.state_splitting import split_states
from onnx_fpga.transformations.graph.fusion.affine_folding import fold_affine
from onnx_fpga.transformations.graph.fusion.block_scale_fusion import fuse_block_scales
from onnx_fpga.transformations.graph.fusion.elementwise_fusion import fuse_elementwise
from onnx_fpga.transformations.graph.fusion.epilogue_fusion import fuse_epilogues
from onnx_fpga.transformations.graph.fusion.window_fusion import fuse_windows
from onnx_fpga.transformations.graph.integers.quantiser_hoisting import hoist_quantisers
from onnx_fpga.transformations.graph.integers.requantisation import (
    is_quantiser,
    requantise_in_integers,
)
from onnx_fpga.transformations.graph.integers.requantiser_gathering import gather_requantisers
from onnx_fpga.transformations.graph.layout.on_chip_constants import constants_to_chip
from onnx_fpga.transformations.graph.layout.reshape_elimination import eliminate_reshapes
from onnx_fpga.transformations.graph.layout.shared_heads import share_heads
from onnx_fpga.transformations.graph.layout.stream_order import choose_stream_order
from onnx_fpga.transformations.graph.layout.view_merging import merge_views
from onnx_fpga.transformations.graph.memory.caches import append_to_caches
from onnx_fpga.transformations.graph.memory.operand_replay import replay_long_operands
from onnx_fpga.transformations.graph.memory.transpose_spilling import spill_transposes
from onnx_fpga.transformations.pipeline.cache_splitting import split_caches
from onnx_fpga.transformations.pipeline.cycle_closing import close_cycles, drain_cycles
from onnx_fpga.transformations.pipeline.fifo_spilling import spill_fifos
from onnx_fpga.transformations.pipeline.fork_insertion import insert_forks
from onnx_fpga.transformations.pipeline.gearbox_insertion import insert_gearboxes
from onnx_fpga.transformations.pipeline.kernel_fusion import fuse_to_fit
from onnx_fpga.transformations.pipeline.link_joining import join_links
from onnx_fpga.transformations.sharing import forms_of, shared_if_better

_OBJECTS_PER_COLLECTION = 100_000


@dataclass(frozen=True)
class Compiled:
    """A finished design, as the compiler makes it and as a folder holds it."""

    report: Report
    schedule: Mapping[str, Any]
    code: Code


def graph_passes(graph: Graph, target: Target) -> list[Pass]:
    def for_board(step: Callable[[Graph, Board], Graph]) -> Pass:
        return update_wrapper(lambda graph: step(graph, target.board), step)

    for_state: list[Pass] = [split_states, delay_histories, for_board(append_to_caches)]
    to_integers: list[Pass] = [
        # Transposes keep a product apart from its requantiser until streams have their order.
        choose_stream_order,
        constants_to_chip,
        fold_affine,
        gather_requantisers,
        hoist_quantisers,
        gather_requantisers,
        requantise_in_integers,
    ]
    return [
        eliminate_reshapes,
        *(for_state if graph.state else []),
        share_heads,
        for_board(fuse_block_scales),
        *(to_integers if any(map(is_quantiser, graph.nodes)) else []),
        choose_stream_order,
        constants_to_chip,
        fold_affine,
        fuse_elementwise,
        fuse_epilogues,
        merge_views,
        for_board(replay_long_operands),
        for_board(spill_transposes),
        fuse_windows,
        *([hold_back_checks] if graph.state and target.has_stream_ports else []),
    ]


def finish_pipeline(pipeline: Pipeline) -> Pipeline:
    connected = insert_gearboxes(insert_forks(join_links(pipeline)))
    spilled = partial(spill_fifos, timed=lambda x: split_caches(close_cycles(x)))
    finished = fuse_to_fit(drain_cycles(connected), spilled)
    require_clock(finished)
    return finished


def transform(
    graph: Graph, target: Target, passes: PassHook | None = None
) -> tuple[Graph, list[PassReport]]:
    """The graph after its passes, and what each changed."""
    standard, changes = graph_passes(graph, target), []
    if passes is not None and not callable(passes):
        raise ScheduleError("passes must be a function from the standard passes to those to run")
    for step in passes(standard) if passes else standard:
        name, before, graph = getattr(step, "__name__", "pass"), _census(graph), step(graph)
        if not isinstance(graph, Graph):
            raise ScheduleError(f"the pass {name} must return a graph, such as graph.rebuilt(...)")
        after = _census(graph)
        changes.append(PassReport(name, dict(before - after), dict(after - before)))
    return version_constants(graph), changes


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Compiling makes millions of objects and few cycles. At its usual pace, the garbage collector
    takes a quarter of the time."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], _OBJECTS_PER_COLLECTION), *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_rare_collections()
def compile_graph(graph: Graph, options: Options) -> Compiled:
    target, cycles, latency_ns = options.chosen_target, options.most_cycles, options.latency_ns
    with waiting("Transforming the graph"):
        graph, changes = transform(graph, target, options.passes)
    target.require_supported(graph)
    choices = matched(options.choices, forms_of(graph, target), target)

    def schedule(form: Graph) -> Pipeline:
        within = partial(_scheduled, form, target, options.dsps, choices=choices)
        if latency_ns is None:
            return within(cycles)
        return within_latency(target.board, latency_ns, cycles, within, frame_latency)

    wants_speed = cycles is None and latency_ns is None
    built, pipeline = shared_if_better(graph, target, choices, schedule, wants_speed)
    report = estimate(pipeline, design_notes(built, pipeline), changes)
    return Compiled(report, describe(pipeline), PipelineCode(pipeline, graph))


def _scheduled(
    graph: Graph, target: Target, dsps: int | None, cycles: int | None, choices: Choices
) -> Pipeline:
    """The search can only guess a cycle's latency. If that leaves the design slower than `cycles`,
    it is asked for less."""
    if graph.state:
        if (choices.replicas or 1) > 1:
            raise ScheduleError(
                f'the schedule\'s "replicas" is {choices.replicas}, but with state each frame '
                "follows from the one before; use 1"
            )
        choices = replace(choices, replicas=1)
    pipeline = schedule_graph(graph, target, dsps, cycles, choices, finish_pipeline)
    asked = cycles
    while asked and cycles and (taken := math.ceil(pipeline.period / pipeline.replicas)) > cycles:
        asked = max(min(asked - (taken - cycles), asked * 15 // 16), asked // 2)
        try:
            pipeline = schedule_graph(graph, target, dsps, asked, choices, finish_pipeline)
        except ScheduleError:
            raise ScheduleError(
                f"cycles={cycles} is out of reach on {target.board.name}: kernels on a feedback "
                f"loop wait for each other, and the nearest design takes {taken:,} cycles a frame"
            ) from None
    return pipeline


def _census(graph: Graph) -> Counter[str]:
    return Counter(type(node.op).__name__ for node in graph.nodes)
