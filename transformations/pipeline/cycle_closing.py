"""Makes a pipeline's cycles run, and sizes its FIFOs around them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import networkx as nx

from onnx_fpga.expansions.engine import Engine
from onnx_fpga.expansions.feedback import Carry, Delay
from onnx_fpga.expansions.gearbox import Gearbox
from onnx_fpga.expansions.pair import Pair
from onnx_fpga.expansions.repeated import Repeated
from onnx_fpga.schedule.pipeline import Channel, Instance, Pipeline
from onnx_fpga.transformations.pipeline.cycle_timing import Cycle, returning, timed_cycle
from onnx_fpga.transformations.pipeline.fifo_sizing import size_fifos


def close_cycles(pipeline: Pipeline) -> Pipeline:
    """Each cycle gets a timetable of its own, and then counts as one kernel. That leaves a pipeline
    that only flows forward, the `outline`, whose FIFOs are sized as in any other."""
    if not any(map(returning, pipeline.instances)):
        return size_fifos(pipeline)
    outline = size_fifos(_outlined(pipeline))
    depths, backlogs = dict(outline.depths), dict(outline.backlogs)
    for instance in outline.instances:
        if isinstance(delay := instance.engine, Delay):
            # The timetable took it for a plain copy. What it keeps must stay in a channel.
            depths[instance.inputs[0]] += delay.frames * delay.period
            del backlogs[instance.inputs[0]]
    instances = tuple(_unmerged(outline.instances, depths))
    return replace(pipeline, instances=instances, depths=depths, backlogs=backlogs, outline=outline)


def drain_cycles(pipeline: Pipeline) -> Pipeline:
    """Has each kernel on a cycle finish a round before it reads the next, whose words would never
    come. The kernels of a cycle become neighbours in the pipeline's order."""
    if not any(map(returning, pipeline.instances)):
        return pipeline
    cycles = cycles_by_member(pipeline)
    instances = (
        replace(x, engine=drained(x, _rounds(cycles[x]))) if x in cycles else x
        for group in _groups(pipeline.instances, lambda x: True)
        for x in group
    )
    return replace(pipeline, instances=tuple(instances))


def cycles_by_member(pipeline: Pipeline) -> dict[Instance, set[Instance]]:
    """For each kernel on a cycle, all kernels of the innermost one that it is on."""
    flows = (_flow(pipeline.instances, follows) for follows in (lambda x: True, _is_no_state))
    cycles = (x for flow in flows for x in nx.strongly_connected_components(flow) if len(x) > 1)
    return {member: cycle for cycle in cycles for member in cycle}


def cycles_of(outline: Pipeline) -> list[Cycle]:
    """Also those within others."""
    cycles = [x.engine for x in outline.instances if isinstance(x.engine, Cycle)]
    return cycles + [x.engine for c in cycles for x in c.members if isinstance(x.engine, Cycle)]


def _outlined(pipeline: Pipeline) -> Pipeline:
    """Loops go first, since one may lie within the cycle of a state."""
    loops = _merged(pipeline, pipeline.instances, _is_no_state)
    return replace(pipeline, instances=_merged(pipeline, loops, lambda x: True))


def _is_no_state(instance: Instance) -> bool:
    return not isinstance(instance.engine, Delay)


def _flow(instances: Sequence[Instance], follows: Callable[[Instance], bool]) -> nx.DiGraph:
    """An edge for each channel. What comes back to a kernel counts only if `follows` says so."""
    writers = {channel: instance for instance in instances for channel in instance.outputs}
    flow = nx.DiGraph()
    flow.add_nodes_from(instances)
    for instance in instances:
        left_out = None if follows(instance) else returning(instance)
        read = (c for c in instance.inputs if c in writers and c is not left_out)
        flow.add_edges_from((writers[channel], instance) for channel in read)
    return flow


def _groups(
    instances: Sequence[Instance], follows: Callable[[Instance], bool]
) -> list[list[Instance]]:
    """Each cycle's kernels, and each other kernel alone, in topological order."""
    places = {instance: number for number, instance in enumerate(instances)}
    groups = nx.condensation(_flow(instances, follows))
    members = {n: sorted(groups.nodes[n]["members"], key=places.__getitem__) for n in groups}
    order = nx.lexicographical_topological_sort(groups, lambda n: places[members[n][-1]])
    return [_in_forward_order(members[n]) if members[n][1:] else members[n] for n in order]


def _in_forward_order(cycle: Sequence[Instance]) -> list[Instance]:
    return list(nx.lexicographical_topological_sort(_flow(cycle, lambda x: False), cycle.index))


def _merged(
    pipeline: Pipeline, instances: Sequence[Instance], follows: Callable[[Instance], bool]
) -> tuple[Instance, ...]:
    """The instances in topological order, with one for each cycle."""
    groups = _groups(instances, follows)
    return tuple(timed_cycle(pipeline, x, _rounds(x)) if x[1:] else x[0] for x in groups)


def _rounds(cycle: Collection[Instance]) -> int:
    """How often a cycle goes round in a frame."""
    carries = [x.engine for x in cycle if isinstance(x.engine, Carry)]
    return carries[0].passes if carries and all(map(_is_no_state, cycle)) else 1


def drained(instance: Instance, rounds: int) -> Engine:
    """Its engine, finishing each of a frame's `rounds` before it reads the next."""
    engine = instance.engine
    if isinstance(engine, Pair) or not engine.kernel.tail:
        return engine
    if isinstance(engine, Repeated) and engine.count == rounds:
        return replace(engine, engine=engine.engine.for_single_frames(), drains=True)
    if isinstance(engine, Gearbox):
        ends = (replace(x, size=x.size // rounds) for x in (engine.source, engine.result))
        engine = Gearbox(engine.target, *ends)
    return Repeated(engine.target, engine.for_single_frames(), rounds, drains=True)


def _unmerged(instances: Sequence[Instance], depths: dict[Channel, int]) -> list[Instance]:
    kernels = []
    for instance in instances:
        if isinstance(cycle := instance.engine, Cycle):
            depths |= cycle.depths
            kernels += _unmerged(cycle.members, depths)
        else:
            kernels.append(instance)
    return kernels
