"""Decides whether like blocks share their hardware."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from onnx_fpga.errors import LimitError, ScheduleError
from onnx_fpga.expansions.engine import Engine
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.graph import Graph
from onnx_fpga.kernel.cost import Resources
from onnx_fpga.schedule.choices import Choices
from onnx_fpga.schedule.layers import MAX_PERIOD
from onnx_fpga.schedule.naming import layers_of, named_roles
from onnx_fpga.schedule.pipeline import Pipeline
from onnx_fpga.transformations.graph.forms.block_sharing import share_blocks
from onnx_fpga.transformations.graph.forms.tiling import tile_wide_tensors

# The layers of a shared block take turns, so sharing cannot beat DSPs that are busier than this.
_BUSY_ENOUGH = 0.25
# Tiles that leave DSPs idler than this may have starved the other layers of RAM.
_BUSY_TILES = 0.5
# The search of a graph with more nodes takes long, so it is first asked whether any design fits.
_MANY_NODES = 100
# Nor is it made twice for the sake of speed, unless sharing leaves at most this share of the nodes.
_WORTH_A_SEARCH = 0.9
# Forks and gearboxes add at least this much to the smallest engines.
_WITH_HELPERS = 1.25


def forms_of(graph: Graph, target: Target) -> Iterator[Graph]:
    """The ways to build a graph. Each is made only when it is asked for."""
    yield graph
    if (tiled := tile_wide_tensors(graph, target.board)) is not graph:
        yield tiled
    if (shared := share_blocks(graph)) is not graph:
        yield shared


def shared_if_better(
    graph: Graph,
    target: Target,
    choices: Choices,
    schedule: Callable[[Graph], Pipeline],
    wants_speed: bool,
) -> tuple[Graph, Pipeline]:
    """Blocks share where the design would not fit otherwise or, if speed is the goal, where that is
    faster. A schedule that names the layers of only one of the two forms chooses that form."""
    shared = _shared(graph, choices) if len(graph.nodes) > _MANY_NODES else None
    if shared and _load(_least(graph, target), target) * _WITH_HELPERS > 1:
        return shared, schedule(shared)
    saves_little = shared and len(shared.nodes) > _WORTH_A_SEARCH * len(graph.nodes)
    try:
        form, own = _tiled_if_better(graph, target, schedule, wants_speed)
    except (ScheduleError, LimitError):
        if (shared := shared or _shared(graph, choices)) and (wants_speed or not saves_little):
            return shared, schedule(shared)
        raise
    is_idle = graph.multiply_adds * own.replicas < _BUSY_ENOUGH * own.resources.dsps * own.period
    if _fits(own.resources, target) and not (wants_speed and is_idle and not choices.layers):
        return form, own
    if not (shared := shared or _shared(graph, choices)):
        return form, own
    if saves_little and _fits(own.resources, target):
        return form, own
    try:
        rival = schedule(shared)
    except (ScheduleError, LimitError):
        return form, own
    return (shared, rival) if _rank(rival) < _rank(own) else (form, own)


def _tiled_if_better(
    graph: Graph, target: Target, schedule: Callable[[Graph], Pipeline], wants_speed: bool
) -> tuple[Graph, Pipeline]:
    """Tiles are cut for a chip that holds every block, so shared blocks have none."""
    if (tiled := tile_wide_tensors(graph, target.board)) is graph:
        return graph, schedule(graph)
    try:
        first = schedule(tiled)
    except (ScheduleError, LimitError):
        return graph, schedule(graph)
    if not _fits(first.resources, target) or (wants_speed and _busy(graph, first) < _BUSY_TILES):
        with suppress(ScheduleError, LimitError):
            if _rank(second := schedule(graph)) < _rank(first):
                return graph, second
    return tiled, first


def _busy(graph: Graph, pipeline: Pipeline) -> float:
    return graph.multiply_adds / max(pipeline.resources.dsps * _cycles(pipeline), 1)


def _cycles(pipeline: Pipeline) -> float:
    traffic = pipeline.dram_bytes / pipeline.target.dram_bytes_per_cycle
    return max(pipeline.period / pipeline.replicas, traffic)


def _rank(pipeline: Pipeline) -> tuple[float, float]:
    return max(_load(pipeline.resources, pipeline.target), 1), _cycles(pipeline)


def _shared(graph: Graph, choices: Choices) -> Graph | None:
    if (shared := share_blocks(graph)) is graph:
        return None
    known = {key for naming in named_roles(shared) for key in naming}
    return shared if known.issuperset(choices.layers) else None


def _load(used: Resources, target: Target) -> float:
    return max(amount / max(room, 1) for amount, room in zip(used, target.room))


def _fits(used: Resources, target: Target) -> bool:
    return _load(used, target) <= 1


def _least(graph: Graph, target: Target) -> Resources:
    """Each layer's smallest engine, without the kernels and FIFOs between them."""
    layers = layers_of(graph, target, {})
    sizes = ([_hosted(option) for option in x.options(MAX_PERIOD, True)] for x in layers)
    return sum((min(own, key=lambda used: _load(used, target)) for own in sizes), Resources())


def _hosted(engine: Engine) -> Resources:
    """What it takes if it and its weight reader are guests, where they can be."""
    guests = bool(engine.weight_reader) + any(map(engine.is_paced_by, engine.inputs))
    return engine.footprint[0] + Resources(aluts=-guests * engine.target.guest_saving)
