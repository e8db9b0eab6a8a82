"""Explains a deadlock."""

from collections.abc import Mapping

import networkx as nx

from onnx_fpga.codegen.program import Program
from onnx_fpga.errors import DeadlockError


def deadlock_error(program: Program, waits: Mapping[int, int]) -> DeadlockError:
    """`waits` maps each blocked kernel to its channel, both by position."""
    graph = nx.DiGraph()
    for kernel, number in waits.items():
        channel = program.channels[number]
        graph.add_edge(kernel, channel.reader if kernel == channel.writer else channel.writer)
    # With no loop, some kernel finished early, and all that wait are listed.
    loop = next(nx.simple_cycles(graph), None) or list(waits)
    lines = []
    for kernel in loop:
        spec, channel = program.kernels[kernel], program.channels[waits[kernel]]
        state = f"full at depth {channel.depth}" if kernel == channel.writer else "empty"
        lines.append(f"  {spec.name} (layer {spec.layer!r}) waits on {channel.name}: {state}")
    return DeadlockError(
        "the kernels deadlock; a full channel here is too shallow:\n" + "\n".join(lines)
    )
