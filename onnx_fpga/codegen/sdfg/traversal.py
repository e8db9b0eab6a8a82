"""Keeps DaCe's walks over a state quick where a kernel has hundreds of channels."""

from functools import partial
from typing import Any


def speed_up_traversal(sdfg: Any) -> None:
    """DaCe lists a node's predecessors once for each of them, and drops repeats by searching the
    list, which takes cubic time. These give the same nodes in the same order."""
    for state in sdfg.states():
        state.predecessors = partial(_predecessors, state)


def _predecessors(state: Any, node: Any) -> list[Any]:
    return list(dict.fromkeys(edge.src for edge in state.in_edges(node)))
