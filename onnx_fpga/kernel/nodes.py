"""The base class of a kernel's nodes, and the lane axes along which hardware is copied."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self, dataclass_transform

_NO_AXES: frozenset[Axis] = frozenset()


@dataclass_transform(eq_default=False)
@dataclass(eq=False)
class Node:
    """One piece of a kernel. Every subclass is a dataclass whose nodes never change, and compare
    by identity.

    `operands` are the nodes that it is made from. `axes` are the lane axes that it varies along.
    The node stands for one copy of its hardware in each lane, so lanes are never unrolled here.
    """

    def __init_subclass__(cls) -> None:
        dataclass(eq=False, repr=False)(cls)

    def __post_init__(self) -> None:
        operands: list[Node] = []
        axes = _NO_AXES
        for field in self.__dict__.values():
            if isinstance(field, Node):
                operands.append(field)
            elif type(field) is tuple and field and isinstance(field[0], Node):
                operands += field
            elif type(field) is Place:
                axes = axes | field.axes
        for operand in operands:
            if operand.axes:
                axes = axes | operand.axes
        self.operands = operands
        self.axes: frozenset[Axis] = axes

    @property
    def copies(self) -> int:
        return math.prod(axis.count for axis in self.axes)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {getattr(self, 'name', '')}>"


class Axis(Node):
    """`count` lanes side by side."""

    name: str
    count: int


@dataclass(frozen=True)
class Place:
    """A number that each lane knows at compile time: `offset`, plus its position along each axis
    times a factor."""

    offset: int = 0
    terms: tuple[tuple[Axis, int], ...] = ()

    def __add__(self, other: Place | int) -> Place:
        if isinstance(other, Place):
            return Place(self.offset + other.offset, self.terms + other.terms)
        return Place(self.offset + other, self.terms)

    def __mul__(self, factor: int) -> Place:
        terms = tuple((axis, own * factor) for axis, own in self.terms) if factor else ()
        return Place(self.offset * factor, terms)

    @staticmethod
    def weighted(places: Iterable[Place], factors: Iterable[int]) -> Place:
        return sum((place * factor for place, factor in zip(places, factors)), Place())

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset(axis for axis, _ in self.terms)

    @property
    def span(self) -> tuple[int, int]:
        reach = [factor * (axis.count - 1) for axis, factor in self.terms]
        below, above = sum(n for n in reach if n < 0), sum(n for n in reach if n > 0)
        return self.offset + below, self.offset + above


def in_order(roots: Iterable[Node]) -> list[Node]:
    """Every node that the roots are made from, each after its operands."""
    order: list[Node] = []
    seen: set[Node] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        # A divider is hundreds of nodes deep, which is too deep to recurse through.
        stack = [(root, iter(root.operands))]
        while stack:
            for operand in stack[-1][1]:
                if operand not in seen:
                    seen.add(operand)
                    stack.append((operand, iter(operand.operands)))
                    break
            else:
                order.append(stack.pop()[0])
    return order
