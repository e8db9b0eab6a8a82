"""What a kernel costs: the sum over its nodes, at a target's prices."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnx_fpga.kernel.nodes import Node


class Resources(NamedTuple):
    dsps: float = 0
    ram_blocks: int = 0
    aluts: float = 0

    def __add__(self, other: Resources) -> Resources:  # type: ignore[override]
        return Resources(self[0] + other[0], self[1] + other[1], self[2] + other[2])

    def __mul__(self, copies: int) -> Resources:  # type: ignore[override]
        return Resources(self[0] * copies, self[1] * copies, self[2] * copies)


def total_cost(nodes: Iterable[Node], price: Callable[[Node], Resources | None]) -> Resources:
    """`price` gives one copy of a node, or None for wires."""
    dsps, ram_blocks, aluts = 0.0, 0, 0.0
    for node in nodes:
        if (cost := price(node)) is not None:
            copies = node.copies if node.axes else 1
            dsps += cost.dsps * copies
            ram_blocks += cost.ram_blocks * copies
            aluts += cost.aluts * copies
    return Resources(dsps, ram_blocks, aluts)
