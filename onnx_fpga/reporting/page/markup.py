"""HTML and SVG as element trees, in which a string is always text and never markup."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias
from xml.etree.ElementTree import Element

from onnx_fpga.reporting.tables import printable

Content: TypeAlias = Element | str


def tag(name: str, *children: Content, **attributes: object) -> Element:
    """`name` may end in classes, as in "div.bar.busy". `_` in an attribute's name becomes `-`."""
    kind, *classes = name.split(".")
    element = Element(kind, {k.replace("_", "-"): printable(str(v)) for k, v in attributes.items()})
    if classes:
        element.set("class", " ".join(classes))
    for child in children:
        if not isinstance(child, str):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        else:
            element.text = (element.text or "") + printable(child)
    return element


def table(headings: Sequence[str], rows: Iterable[Sequence[Content | int]]) -> Element:
    """Numbers, and their headings, are aligned to the right."""
    rows = list(rows)
    kinds = [".number" * any(isinstance(r[n], int) for r in rows) for n in range(len(headings))]

    def line(name: str, cells: Sequence[Content | int]) -> Element:
        shown = (f"{cell:,}" if isinstance(cell, int) else cell for cell in cells)
        return tag("tr", *(tag(name + kind, cell) for kind, cell in zip(kinds, shown)))

    body = tag("tbody", *(line("td", row) for row in rows))
    return tag("div.scroll", tag("table", tag("thead", line("th", headings)), body))


def bar(whole: float, **parts: float) -> Element:
    """Parts side by side, each named after its colour's class. What passes `whole` is cut off."""
    spans = (
        tag(f"span.{kind}", style=f"width:{100 * size / max(whole, 1):.2f}%")
        for kind, size in parts.items()
        if size > 0
    )
    return tag("div.bar", *spans)
