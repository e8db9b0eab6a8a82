"""The two simple ways in which words reach an engine: from a ROM, and straight off a channel."""

from collections.abc import Callable

from onnx_fpga.ir.graph import Tensor
from onnx_fpga.ir.stream import Stream, Walk
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.control import at, negated
from onnx_fpga.kernel.scalars import TRUE, Constant, Control, Scalar, select
from onnx_fpga.kernel.state import Rom, hold
from onnx_fpga.kernel.types import Type, WordType
from onnx_fpga.kernel.words import Word, filled, join


def element_type(tensor: Tensor) -> Type:
    """The type of a tensor's elements in a channel. An integer's range is widened to all that its
    bits can hold. It then includes the zeros of padding, and is the same for layers that differ
    only in their weights."""
    return Type.of(tensor.dtype, None if tensor.dtype.kind == "f" else tensor.span).rounded


def word_type(stream: Stream) -> WordType:
    return WordType(Type.of(stream.dtype, stream.span), stream.lanes)


def read_rom(kernel: KernelBuilder, name: str, constant: Tensor, walk: Walk) -> Word:
    """The next word of a constant. The ROM holds each step's elements in one wide word."""
    values, dtype, walk = constant.value, constant.dtype, walk.versioned(constant.versions)
    assert values is not None
    address, depth = _rom_address(kernel, name, walk)
    low, high = (0, 0) if dtype.kind == "f" else constant.span
    is_padded = any(walk.reach(axis) > size for axis, size in enumerate(walk.shape))
    if (low, high) == (-1, 1) and depth > 1 and not is_padded and values.all():
        bit = WordType(Type(dtype, 0, 1), walk.width)
        signs = Rom(name, bit, depth, lambda: walk.words_of(values) > 0)[address]
        minus, plus = Constant.of(-1, dtype), Constant.of(1, dtype)
        return signs.map(name, lambda sign: select(sign, plus, minus))
    element = Type.of(dtype, (min(low, 0), max(high, 0)))
    return Rom(name, WordType(element, walk.width), depth, lambda: walk.words_of(values))[address]


def _rom_address(kernel: KernelBuilder, name: str, walk: Walk) -> tuple[Control, int]:
    """The address of each visit, where words lie in the order of first use, and their number."""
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
    if len(counts) == 1:
        return kernel.cycle(f"{name}_at", depth), depth
    return kernel.nest(f"{name}_fold", counts).track(f"{name}_at", strides), depth


def read_channel(kernel: KernelBuilder, port: int, stream: Stream) -> Word:
    """The next word of a stream, with any padding zeroed: it may hold anything, even NaN."""
    word = kernel.receive(port)
    if not (used := stream.row % stream.lanes):
        return word
    last = at(kernel.cycle("column", stream.words_per_row), stream.words_per_row - 1)
    zero = Constant.of(0, word.type.dtype)
    padding = word.run(used, stream.lanes - used).map("padding", lambda x: select(last, zero, x))
    return join("padded", [word.run(0, used), padding])


def repeated(kernel: KernelBuilder, repeats: int, read: Callable[[], Word]) -> Word:
    """Reads a word, and gives the same one `repeats` times in all."""
    if repeats == 1:
        return read()
    with kernel.when(at(kernel.cycle("reuse", repeats), 0)):
        return hold("held", kernel.put(read()))


def or_zeros(kernel: KernelBuilder, condition: Control, read: Callable[[], Word]) -> Word:
    """Reads a word in the steps of the condition, and gives zeros in the others."""
    if condition is TRUE:
        return read()
    with kernel.when(condition):
        given = kernel.put(word := read())
    with kernel.when(negated(condition)):
        zeros = kernel.put(filled(Constant.of(0, word.type.dtype), word.lanes).to(word.type))
    return hold("or_zeros", given, zeros)


def nearest_row(index: Word, entries: int) -> Scalar:
    """The row that an index names or, if it lies outside the table, the nearest one."""
    return index[0].clamped(0, entries - 1).named("row").narrowed()


def stream_of(
    tensor: Tensor, lanes: int, row: int | None = None, size: int | None = None
) -> Stream:
    """A tensor's stream: by default, without padding and of the tensor's own size."""
    span = element_type(tensor)[1:]
    return Stream(tensor.dtype, size or tensor.shape.size, lanes, row or lanes, span)
