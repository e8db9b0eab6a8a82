"""The two simple ways in which words reach an engine: from a ROM, and straight off a channel."""

from collections.abc import Callable

from onnx_fpga.hardware.builder import KernelBuilder
from onnx_fpga.hardware.counters import Nest, cycle
from onnx_fpga.hardware.packing import BYTE, Packing
from onnx_fpga.hardware.syntax import Word
from onnx_fpga.ir.stream import Stream, Walk
from onnx_fpga.ir.types import Array


def read_rom(kernel: KernelBuilder, hint: str, values: Array, walk: Walk) -> str:
    """The next word of a constant. The ROM holds each cycle's elements in one wide word."""
    loops = list(walk.loops)
    while loops and loops[0].axis is None:
        del loops[0]
    counts: list[int] = []
    strides: list[int] = []
    depth = 1
    for loop in reversed(loops):
        stride = 0 if loop.axis is None else depth
        if counts and bool(strides[0]) == bool(stride):
            counts[0] *= loop.count
        else:
            counts, strides = [loop.count, *counts], [stride, *strides]
        depth *= loop.count if stride else 1
    if depth > 1 and (packing := Packing.of(values, walk)):
        word = kernel.word(BYTE, packing.bytes)
        rom = kernel.rom(hint, word, depth, lambda: packing.pack(walk.words_of(values)))
        return packing.unpack(kernel, hint, _next_word(kernel, hint, rom, counts, strides))
    rom = kernel.rom(
        hint, kernel.word(values.dtype, walk.width), depth, lambda: walk.words_of(values)
    )
    return _next_word(kernel, hint, rom, counts, strides) if depth > 1 else f"{rom}[0]"


def _next_word(
    kernel: KernelBuilder, hint: str, rom: str, counts: list[int], strides: list[int]
) -> str:
    if len(counts) == 1:
        return f"{rom}[{cycle(kernel, f'{hint}_at', counts[0])}]"
    nest = Nest(kernel, f"{hint}_fold", counts)
    address = kernel.let("int", f"{hint}_at", nest.track(f"next_{hint}_at", strides))
    nest.advance()
    return f"{rom}[{address}]"


def read_channel(kernel: KernelBuilder, port: int, stream: Stream) -> str:
    """The next word of a stream, with any padding zeroed: it may hold anything, even NaN."""
    word = kernel.word(stream.dtype, stream.lanes)
    if stream.row == stream.lanes:
        return kernel.let(word, "x", kernel.receive(port))
    value = kernel.variable(word, "x", kernel.receive(port))
    used = stream.row % stream.lanes
    column = cycle(kernel, "column", stream.words_per_row)
    last = f"{column} == {stream.words_per_row - 1}"
    with kernel.when(last), kernel.unrolled(stream.lanes - used) as lane:
        kernel.line(f"{value}.v[{used} + {lane}] = 0;")
    return value


def hold(kernel: KernelBuilder, word: Word, repeats: int, read: Callable[[], str]) -> str:
    """Reads a word, and gives the same one `repeats` times in all."""
    if repeats == 1:
        return read()
    held = kernel.registers("held", word, 1)
    with kernel.when(f"{cycle(kernel, 'reuse', repeats)} == 0"):
        kernel.line(f"{held}[0] = {read()};")
    return f"{held}[0]"
