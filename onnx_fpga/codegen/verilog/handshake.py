"""Decides when each part of a kernel takes a step.

In C, all parts step together, some a fixed number of steps ahead of others. Here they do too while
data flows. But a stream has no end, so a part may finish a frame alone once the part that leads it
has finished that frame, and the leader later gains its lead back alone.
"""

from collections import defaultdict
from dataclasses import dataclass

from onnx_fpga.codegen.verilog.control import Controller
from onnx_fpga.codegen.verilog.module import address_bits
from onnx_fpga.kernel.control import Part
from onnx_fpga.kernel.kernel import Kernel
from onnx_fpga.kernel.nodes import Node
from onnx_fpga.kernel.stages import Stages
from onnx_fpga.kernel.state import Load, Statement, Store


@dataclass(frozen=True)
class _Link:
    leader: Part
    follower: Part
    name: str


def _settling_times(kernel: Kernel, stages: Stages) -> dict[tuple[Part, Part], int]:
    """For each part that uses what another makes, the cycles by which it must start later."""
    stores = {store.memory: store for store in kernel.find(Store)}
    times: dict[tuple[Part, Part], int] = defaultdict(int)
    makers: dict[Node, set[Part]] = {}
    for node in kernel.nodes:
        makers[node] = set().union(*(makers[operand] for operand in node.operands))
        if isinstance(node, Statement):
            for leader in makers[node] - {node.scope.part}:
                times[leader, node.scope.part] += 0
            makers[node] = {node.scope.part}
        elif isinstance(node, Load) and node.scope:
            store = stores[node.memory]  # type: ignore[index]
            if (pair := (store.scope.part, node.scope.part))[0] is not pair[1]:
                times[pair] = max(times[pair], stages.start[store] - stages.start[node])
    return times


def print_handshake(module: Controller, kernel: Kernel, ready: dict[Part, list[str]]) -> None:
    """`ready` holds what each part's own channels ask."""
    links = []
    for (leader, follower), settling in _settling_times(kernel, module.stages).items():
        link = _Link(leader, follower, module.names.fresh(f"{module.parts[leader]}_link"))
        links.append(link)
        module.line(f"wire {link.name}_is_ahead, {link.name}_is_done;")
        ports = {
            "clk": module.clock,
            "rst": module.reset,
            "leader_steps": module.steps(leader),
            "follower_steps": module.steps(follower),
            "is_ahead": f"{link.name}_is_ahead",
            "is_done": f"{link.name}_is_done",
        }
        lead = follower.start - leader.start
        frames = (lead + settling + 2) // kernel.period + 2
        widths = {
            "LEAD_BITS": address_bits(lead),
            "PERIOD_BITS": address_bits(kernel.period),
            "FRAME_BITS": frames.bit_length() + 1,
        }
        timing = {"LEAD": lead, "PERIOD": kernel.period, "SETTLING": settling}
        module.library("link", f"{link.name}_unit", ports, **timing, **widths)
    for part, name in module.parts.items():
        module.line(f"wire {name}_is_ready = {' && '.join(['is_primed', *ready[part]])};")

    def can_step(part: Part, asked_by: _Link | None) -> str:
        """The links form a tree, so this asks each part once."""
        terms = [f"{module.parts[part]}_is_ready"]
        for link in links:
            if link is not asked_by and part is link.leader:
                terms.append(f"(!{link.name}_is_ahead || {can_step(link.follower, link)})")
            elif link is not asked_by and part is link.follower:
                together = f"{link.name}_is_ahead && {can_step(link.leader, link)}"
                terms.append(f"({link.name}_is_done || {together})")
        return " && ".join(terms)

    for part in module.parts:
        module.line(f"assign {module.steps(part)} = {can_step(part, None)};")
