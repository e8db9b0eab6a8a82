"""Route: slices and padding by counters alone, with no buffer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.counters import cycle, during
from onnx_fpga.hardware.engine import Engine, Ports
from onnx_fpga.hardware.space import Space, tiles
from onnx_fpga.hardware.syntax import literal
from onnx_fpga.hardware.tiled import TiledEngine
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.stream import Loop, Walk
from onnx_fpga.ir.view import View


class _Span(NamedTuple):
    """Along an axis of `whole` positions, `part` of them from `start`, `step` apart."""

    whole: int
    part: int
    start: int
    step: int

    def allows(self, lanes: int) -> bool:
        return lanes == 1 or (self.step == 1 and not (self.part % lanes or self.start % lanes))


def _spans(view: View) -> list[_Span] | None:
    """The smaller of a view's source and result as a box in the larger, if it is one."""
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
    """It steps through the larger tensor, and moves a word of the smaller where one is due."""

    view: View
    spans: tuple[_Span, ...]

    @classmethod
    def candidates(cls, node: Node) -> Iterator[Engine]:
        if isinstance(node.op, View) and (spans := _spans(node.op)):
            whole = Shape(span.whole for span in spans)
            for tile in tiles(whole):
                if all(span.allows(lanes) for span, lanes in zip(spans, tile)):
                    yield cls(node, Space(whole, tile), node.op, tuple(spans))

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

    @property
    def inputs(self) -> Sequence[Walk]:
        return [self._part if self.view.guards else self.space.walk()]

    @property
    def output(self) -> Walk:
        return self.space.walk() if self.view.guards else self._part

    def expand(self, kernel: KernelBuilder, ports: Ports) -> None:
        due = during(kernel, self._part, cycle(kernel, "tick", self.iterations))
        if not self.view.guards:
            word = ports.reads[0]()
            with kernel.when(due):
                ports.write(word)
            return
        dtype = self.node.output.dtype
        result = kernel.variable(kernel.word(dtype, self.width), "y")
        with kernel.when(due):
            kernel.line(f"{result} = {ports.reads[0]()};")
        with kernel.otherwise(), kernel.unrolled(self.width) as lane:
            kernel.line(f"{result}.v[{lane}] = {literal(self.view.fill, dtype)};")
        ports.write(result)
