"""Carries a schedule over to another lowering of the same model.

An ONNX node keeps its name, but the layers that it needs may change: in another version of the
compiler, or in a design that is cut short.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Collection

from onnx_fpga.errors import ScheduleError
from onnx_fpga.expansions.engine import Knobs
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Graph, Node, Port
from onnx_fpga.ir.op import Op
from onnx_fpga.ir.view import View
from onnx_fpga.schedule.choices import Choices
from onnx_fpga.schedule.layers import MAX_PERIOD, Naming
from onnx_fpga.schedule.naming import make_layer, named_roles

_OPS = (View, *(op for op in vars(ops).values() if isinstance(op, type) and issubclass(op, Op)))
# What a layer adds to the name of its ONNX node.
_SUFFIX = re.compile(rf"(/({'|'.join(op.__name__.lower() for op in _OPS)}))?(#\d+)?$")


def brought_up_to_date(
    choices: Choices, graph: Graph, target: Target, onnx_nodes: Collection[str]
) -> Choices:
    """A schedule that names layers which the model's nodes no longer have is carried over, with a
    warning. Any other is left as it is, so that its mistakes are refused."""
    known = {key for naming in named_roles(graph) for key in naming}

    def was_a_layer(name: str) -> bool:
        # A node that was fused away is no layer, unless a design has listed it with its engine.
        if name in onnx_nodes:
            return "engine" in choices.layers[name]
        return isinstance(name, str) and _SUFFIX.sub("", name) in onnx_nodes

    gone = [name for name in choices.layers if name not in known]
    if not gone or not all(map(was_a_layer, gone)):
        return choices
    kept, dropped = carried_over(choices, graph, target)
    if dropped:
        warnings.warn(
            f"the schedule was made for other layers of this model, and its choices for "
            f"{', '.join(map(repr, dropped))} no longer apply. The rest are kept; "
            "design.schedule has the present ones",
            stacklevel=4,
        )
    return kept


def carried_over(choices: Choices, graph: Graph, target: Target) -> tuple[Choices, list[str]]:
    """Gives each entry to the first free layer of its ONNX node that can take it. Also returns the
    entries that found none."""
    roles = named_roles(graph)
    names = {naming.label: naming.name for naming in roles}
    free: dict[str, list[Naming]] = defaultdict(list)
    for naming in roles:
        free[_SUFFIX.sub("", naming.name)].append(naming)
    kept, dropped = {}, []
    for name, knobs in choices.layers.items():
        own = names.get(name, name)
        siblings = free[_SUFFIX.sub("", own)]
        nearest_first = sorted(siblings, key=lambda naming: naming.name != own)
        if taker := next((n for n in nearest_first if _takes(n, roles[n], target, knobs)), None):
            kept[taker.name] = knobs
            siblings.remove(taker)
        else:
            dropped.append(name)
    return Choices(kept, choices.replicas), dropped


def _takes(naming: Naming, role: Node | Port, target: Target, knobs: Knobs) -> bool:
    try:
        return bool(make_layer(naming, role, target, knobs, {}).options(MAX_PERIOD, True))
    except ScheduleError:
        return False
