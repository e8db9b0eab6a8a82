"""Lays out the picture of the kernels and their channels.

Each kernel has a row, in the pipeline's order. A channel to the next row goes straight down, and
any other takes a track at the side. So networks of any depth stay readable.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnx_fpga.codegen.program import ChannelSpec
from onnx_fpga.reporting.report import LayerReport, slowest

_BOX_WIDTH, _BOX_HEIGHT, _ROW = 560, 40, 66
_TRACK, _LABEL_WIDTH, _LABEL_HEIGHT = 16, 190, 13


@dataclass(frozen=True)
class _Edge:
    writer: int
    reader: int
    lanes: int
    depth: int

    @property
    def label(self) -> str:
        return f"{self.lanes:,} lane{'s' * (self.lanes != 1)}, FIFO {self.depth:,}"


class Drawing:
    """`arrows` has an SVG path for each channel, then its label and that label's x and y."""

    box, row = (_BOX_WIDTH, _BOX_HEIGHT), _ROW

    def __init__(self, kernels: Sequence[LayerReport], channels: Sequence[ChannelSpec]) -> None:
        self.kernels, self.slowest = kernels, slowest(kernels)
        straight: dict[int, _Edge] = {}
        aside = []
        for edge in _edges(kernels, channels):
            if edge.reader != edge.writer + 1 or straight.setdefault(edge.writer, edge) is not edge:
                aside.append(edge)
        tracks = _tracks(aside)
        self.arrows = list(map(_straight, straight.values()))
        for number, (edge, track) in enumerate(zip(aside, tracks)):
            siblings = sum(other.writer == edge.writer for other in aside[:number])
            self.arrows.append(_detour(edge, track, siblings))
        self.width = _BOX_WIDTH + _LABEL_WIDTH + _TRACK * (max(tracks, default=0) + 1)
        self.height = _ROW * len(kernels)


def _edges(layers: Sequence[LayerReport], channels: Sequence[ChannelSpec]) -> Iterator[_Edge]:
    """The first replica's channels come first, in the order of their writers' ports."""
    lanes = (count for layer in layers for count in layer.output_lanes)
    return (_Edge(c.writer, c.reader, count, c.depth) for c, count in zip(channels, lanes))


def _tracks(edges: Sequence[_Edge]) -> list[int]:
    """For each edge, the innermost track that is free over all of its rows."""
    taken: list[set[int]] = []
    tracks = []
    for edge in edges:
        rows = set(range(min(edge.writer, edge.reader), max(edge.writer, edge.reader) + 1))
        track = next((n for n, used in enumerate(taken) if used.isdisjoint(rows)), len(taken))
        if track == len(taken):
            taken.append(set())
        taken[track] |= rows
        tracks.append(track)
    return tracks


def _straight(edge: _Edge) -> tuple[str, str, int, int]:
    x, top, bottom = 40, edge.writer * _ROW + _BOX_HEIGHT, edge.reader * _ROW
    return f"M{x} {top}V{bottom}m-4 -6l4 6l4 -6", edge.label, x + 10, top + 17


def _detour(edge: _Edge, track: int, siblings: int) -> tuple[str, str, int, int]:
    start = edge.writer * _ROW + _BOX_HEIGHT // 2 + siblings * _LABEL_HEIGHT
    x, end = _BOX_WIDTH + _LABEL_WIDTH + track * _TRACK, edge.reader * _ROW + 5
    path = f"M{_BOX_WIDTH} {start}H{x}V{end}H{_BOX_WIDTH}m6 -4l-6 4l6 4"
    return path, edge.label, _BOX_WIDTH + 10, start - 3
