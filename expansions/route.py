"""Route: slices and padding by counters alone, with no buffer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine, TiledEngine
from onnx_fpga.hardware.blocks.feeds import element_type
from onnx_fpga.hardware.blocks.space import Space, tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.stream import Loop, Walk
from onnx_fpga.ir.view import View
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import all_of, at, negated, within
from onnx_fpga.kernel.scalars import Constant, Control
from onnx_fpga.kernel.state import hold
from onnx_fpga.kernel.words import filled


class _Span(NamedTuple):
    """Along an axis of `whole` positions, `part` of them from `start`, `step` apart."""

    whole: int
    part: int
    start: int
    step: int

    def allows(self, lanes: int) -> bool:
        return lanes == 1 or (self.step == 1 and not (self.part % lanes or self.start % lanes))


def _spans(view: View) -> list[_Span] | None:
    """Where a slice lies in its source, or a source in its padded result, along each axis. None if
    the view is neither a plain slice nor plain padding."""
    if view != View.of(view.source, view.result, view.coordinates, view.fill):
        return None
    spans, axes = [], []
    for size, index in zip(view.source, view.coordinates):
        axis, step = index.terms[0] if index.terms else (None, 1)
        if len(index.terms) > 1 or not isinstance(step, int) or step < 1:
            return None
        count = 1 if axis is None else view.result[axis]
        axes += [] if axis is None else [axis]
        if not view.guards:
            spans.append(_Span(size, count, index.offset, step))
        elif step == 1 and 0 <= -index.offset <= count - size:
            spans.append(_Span(count, size, -index.offset, 1))
        else:
            return None
    in_order = all(outer < inner for outer, inner in pairwise(axes))
    replays = Shape(view.result[axis] for axis in axes).size != view.result.size
    return spans if in_order and not replays else None


@dataclass(frozen=True, eq=False)
class Route(TiledEngine):
    """Takes one iteration for each word of the larger tensor. A slice drops the words that lie
    outside the smaller tensor, and padding writes its fill value there."""

    view: View
    spans: tuple[_Span, ...]

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if isinstance(node.op, View) and (spans := _spans(node.op)):
            whole = Shape(span.whole for span in spans)
            for tile in tiles(whole):
                if all(span.allows(lanes) for span, lanes in zip(spans, tile)):
                    yield cls(target, node, Space(whole, tile), node.op, tuple(spans))

    @property
    def _part(self) -> Walk:
        axes = list(zip(self.spans, self.space.tile, self.space.ticks))
        loops = tuple(
            Loop(span.part // lanes, axis, lanes, ticks * span.step)
            for axis, (span, lanes, ticks) in enumerate(axes)
            if span.part > lanes
        )
        start = sum(span.start // lanes * ticks for span, lanes, ticks in axes)
        return Walk(Shape(span.part for span in self.spans), loops, self.space.walk().lanes, start)

    @cached_property
    def walks(self) -> Sequence[Walk]:
        return [self._part if self.view.guards else self.space.walk()]

    @cached_property
    def result_walk(self) -> Walk:
        return self.space.walk() if self.view.guards else self._part

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        due = self._is_due(kernel)
        if not self.view.guards:
            word = ports.read(0)
            with kernel.when(due):
                ports.write(word)
            return
        kind = element_type(self.node.output)
        with kernel.when(due):
            inside = kernel.put(ports.read(0).to(kind))
        with kernel.when(negated(due)):
            fill = Constant.of(self.view.fill, kind.dtype)
            outside = kernel.put(filled(fill, self.width).to(kind))
        ports.write(hold("padded", inside, outside))

    def _is_due(self, kernel: KernelBuilder) -> Control:
        """Whether this word of the larger tensor lies in the smaller."""
        nest, conditions = kernel.nest("at", self.space.counts), []
        for axis, (span, width) in enumerate(zip(self.spans, self.space.tile)):
            position, first = nest.position(axis), span.start // width
            last = first + (span.part // width - 1) * span.step
            # `phase` counts positions modulo the slice's step. It moves only from `first` to
            # `last`, a whole number of steps, so it is back at 0 for the next pass.
            moves = all_of(
                [within(position, first, last), nest.last(range(axis + 1, len(self.spans)))]
            )
            phase = kernel.cycle("phase", span.step if last > first else 1, moves)
            conditions += [within(position, first, last + 1), at(phase, 0)]
        return all_of(conditions)
