"""ONNX's sequences and optionals. They exist only during the import, so their length is fixed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from onnx_fpga.frontend.values.value import Value


@dataclass(frozen=True, eq=False)
class Series:
    """A sequence of tensors."""

    values: tuple[Value, ...]


# What a name in an ONNX graph stands for. An optional is its content, or else NOTHING.
Item: TypeAlias = Value | Series
NOTHING = Series(())

CONTAINER_OPS = frozenset(
    {"Identity", "If", "Loop", "ConcatFromSequence"}
    | {f"Optional{action}" for action in ("", "GetElement", "HasElement")}
    | {f"Sequence{action}" for action in ("At", "Erase", "Insert", "Length", "Map")}
)


def unpacked(items: Iterable[Item | None]) -> list[Value]:
    """Every tensor, with those of a sequence in its place."""
    groups = (item.values if isinstance(item, Series) else [item] for item in items)
    return [value for group in groups for value in group if value is not None]
