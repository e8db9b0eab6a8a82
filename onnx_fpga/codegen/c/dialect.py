"""The little in which the dialects of C differ."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """Each text is a pattern for `str.format`, whose fields the comments name."""

    # A kernel's {name} and {parameters}.
    head: str
    # The parameter that points to {beat}s in DRAM, and the same if another kernel changes them.
    dram: str
    shared_dram: str
    # Where a kernel that can fault leaves its code, or 0, as it ends.
    fault: str = "int *fault"
    # A {declarator} of some {kind}, with {attributes} that are spelt as in OpenCL.
    array: str
    rom: str
    attribute_separator: str = ", "
    # The promise that a {ram} keeps a {distance}, if the compiler needs one.
    ivdep: str | None = None
    # A {word} of some {kind}, on a {channel}.
    receive: str
    send: str
    # The lines that keep channel calls in order, and those that order DRAM accesses too.
    channel_fence: tuple[str, ...] = ()
    dram_fence: tuple[str, ...] = ()
    # The bits of a {value}, as another {kind}.
    bitcast: str = "as_{kind}({value})"
    # What a loop does between two steps, besides counting.
    step_suffix: str = ""
    # Whether memories become hardware, and so are padded, banked and loaded in whole words.
    has_banks: bool = True

    def declared(self, pattern: str, attributes: list[str], kind: str, declarator: str) -> str:
        """`pattern` is `array` or `rom`."""
        listed = self.attribute_separator.join(attributes)
        return pattern.format(attributes=listed, kind=kind, declarator=declarator)
