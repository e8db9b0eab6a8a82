"""Sequences of a fixed length, and optionals. None of these ops is hardware of its own."""

from itertools import pairwise

import onnx

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.tensors import checked_axis
from onnx_fpga.frontend.lowering import Subgraph
from onnx_fpga.frontend.ops.indexing import checked_positions
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values import limits
from onnx_fpga.frontend.values.builder import current, require
from onnx_fpga.frontend.values.containers import NOTHING, Item, Series, unpacked
from onnx_fpga.frontend.values.value import Value, integer, integers
from onnx_fpga.ir.types import INT64


def _place(series: Series, position: Value | int, past_end: bool = False) -> int:
    place, length = integer(position, "position"), len(series.values)
    require(-length <= place < length + past_end, f"{place} is outside a sequence of {length}")
    return place + length if place < 0 else place


@built_in("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> Series:
    """The tensors that are put in bring their type with them."""
    return Series(())


@built_in("SequenceConstruct")
def sequence_construct(*inputs: Value) -> Series:
    return Series(inputs)


@built_in("SequenceLength")
def sequence_length(series: Series) -> Value:
    return Value.of(len(series.values), INT64)


@built_in("SequenceAt")
def sequence_at(series: Series, position: Value) -> Value:
    if position.constant is None and len({value.shape for value in series.values}) == 1:
        places = checked_positions(position, len(series.values)).reshape(1, 1)
        rows = tensors.stack(series.values, 0).reshape(1, len(series.values), -1)
        return tensors.lookup(rows, places).reshape(*series.values[0].shape)
    return series.values[_place(series, position)]


@built_in("SequenceInsert")
def sequence_insert(series: Series, x: Value, position: Value | None = None) -> Series:
    place = _place(series, len(series.values) if position is None else position, past_end=True)
    return Series((*series.values[:place], x, *series.values[place:]))


@built_in("SequenceErase")
def sequence_erase(series: Series, position: Value | int = -1) -> Series:
    place = _place(series, position)
    return Series(series.values[:place] + series.values[place + 1 :])


@built_in("SplitToSequence")
def split_to_sequence(
    x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Series:
    axis = checked_axis(axis, x.rank)
    size = x.shape[axis]
    if split is not None and split.rank:
        return Series(tuple(tensors.split(x, axis, integers(split, "split"))))
    step = 1 if split is None else integer(split, "split")
    require(step > 0, f"cannot split {size} into parts of {step}")
    limits.check_nodes(size // step)
    if split is None and not keepdims:
        return Series(tuple(tensors.pick(x, axis, place) for place in range(size)))
    spans = pairwise([*range(0, size, step), size])
    return Series(tuple(tensors.select(x, {axis: range(*span)}) for span in spans))


@built_in("ConcatFromSequence")
def concat_from_sequence(series: Series, *, axis: int, new_axis: int = 0) -> Value:
    require(series.values, "its sequence is empty")
    if new_axis:
        return tensors.stack(series.values, checked_axis(axis, series.values[0].rank + 1))
    return tensors.concat(series.values, axis)


@built_in("SequenceMap")
def sequence_map(first: Series, *others: Item, body: Subgraph) -> list[Series]:
    length = len(first.values)
    columns = [x.values if isinstance(x, Series) else (x,) * length for x in (first, *others)]
    require(all(len(column) == length for column in columns), "its sequences differ in length")
    rows = [unpacked(body(*row)) for row in zip(*columns)]
    return [Series(tuple(row[n] for row in rows)) for n in range(current().outputs)]


@built_in("Optional")
def optional(x: Item = NOTHING, *, type: onnx.TypeProto | None = None) -> Item:
    """`type` is that of a missing content, which nothing can read."""
    return x


@built_in("OptionalHasElement")
def optional_has_element(x: Item = NOTHING) -> Value:
    return Value.of(x is not NOTHING)


@built_in("OptionalGetElement")
def optional_get_element(x: Item) -> Item:
    require(x is not NOTHING, "its optional is empty")
    return x
