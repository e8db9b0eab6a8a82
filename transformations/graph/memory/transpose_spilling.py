"""Moves large transposes to DRAM."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from onnx_fpga.hardware.boards import Board
from onnx_fpga.ir.graph import Graph, Node
from onnx_fpga.ir.shape import Shape, divisors
from onnx_fpga.ir.view import View
from onnx_fpga.kernel.types import Type

# A transpose that would take more than this share of the chip's RAM goes to DRAM.
_MAX_SHARE = 1 / 6
# So do the largest, where all would take more than this.
_MAX_TOTAL_SHARE = 1
# Longer runs gain little bandwidth.
_LONGEST_RUN = 64


class _Route(NamedTuple):
    """Two permutations of `shape`, by way of the axis order `middle`. One of them keeps runs of
    `run` elements together, and goes through DRAM."""

    run: int
    shape: Shape
    middle: list[int]
    final: list[int]
    dram_first: bool


def spill_transposes(graph: Graph, board: Board) -> Graph:
    """DRAM must be read in runs. So a transpose that moves the innermost axis is cut in two: runs
    move through DRAM, and a small transpose on chip, before or after, does the rest."""
    nodes: list[Node] = []
    room = _room_for_each(graph, board.free_ram_blocks * board.ram_block_bits)
    for node in graph.nodes:
        fitting = room // _element_bits(node)
        if (order := _order(node)) and node.op.shape.size > fitting:
            nodes += _through_dram(node, _route(node.op.input_shapes[0], order, fitting))
        else:
            nodes.append(node)
    return graph.rebuilt(nodes)


def _order(node: Node) -> list[int] | None:
    order = node.op.permuted_axes if isinstance(node.op, View) else None
    return order if order and order != sorted(order) else None


def _element_bits(node: Node) -> int:
    """A transpose holds two frames."""
    return 2 * Type.of(node.output.dtype).stored_bits


def _room_for_each(graph: Graph, chip_bits: int) -> int:
    """The bits that one transpose may take, so that those that stay leave room together."""
    room = int(chip_bits * _MAX_SHARE)
    sizes = [x.op.shape.size * _element_bits(x) for x in graph.nodes if _order(x)]
    while sum(size for size in sizes if size <= room) > chip_bits * _MAX_TOTAL_SHARE:
        room //= 2
    return room


def _run_quality(run: int) -> tuple[int, int]:
    """First how well a run fills beats of 16 elements, then its length."""
    return max(n for n in divisors(run) if n <= 16), run


def _route(shape: Shape, order: list[int], fitting: int) -> _Route:
    last = len(shape) - 1
    if order[-1] == last:
        return _Route(shape[last], shape, order, order, dram_first=True)

    def cut(axis: int, passed: Sequence[int]) -> tuple[int, Shape, list[int]]:
        """Cuts off the longest run of an axis that can cross the axes `passed` on chip."""
        longest = min(_LONGEST_RUN, fitting // Shape(shape[a] for a in passed).size)
        run = max((n for n in divisors(shape[axis]) if n <= max(longest, 1)), key=_run_quality)
        final = [a + (a > axis) for a in order]
        final.insert(final.index(axis) + 1, axis + 1)
        return run, Shape([*shape[:axis], shape[axis] // run, run, *shape[axis + 1 :]]), final

    run, fine, final = cut(last, order[order.index(last) + 1 :])
    after = _Route(run, fine, [*(a for a in final if a != last + 1), last + 1], final, True)
    run, fine, final = cut(order[-1], range(order[-1] + 1, last + 1))
    before = _Route(
        run, fine, [*(a for a in sorted(final) if a != final[-1]), final[-1]], final, False
    )
    return max(after, before, key=lambda route: _run_quality(route.run))


def _through_dram(node: Node, route: _Route) -> list[Node]:
    nodes, tensor, axes = [], node.inputs[0], sorted(route.final)
    for target, in_dram in ((route.middle, route.dram_first), (route.final, not route.dram_first)):
        # The run's axis stays in the DRAM step even if it has size 1, to mark the innermost axis.
        kept = [a for a in axes if route.shape[a] > 1 or (in_dram and a == axes[-1])]
        moved = [kept.index(axis) for axis in target if axis in kept]
        if moved != sorted(moved):
            view = View.permutation([route.shape[axis] for axis in kept], moved)
            step = Node.create(view, [tensor], node.origin)
            nodes.append(replace(step, in_dram=0 if in_dram else None))
            tensor = step.output
        axes = target
    return [*nodes[:-1], replace(nodes[-1], output=node.output)]
