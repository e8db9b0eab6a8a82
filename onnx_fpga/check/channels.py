"""Rules 3 and 4: a channel's two ends, and the order of channel calls."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from pycparser import c_ast

from onnx_fpga.check.model import Function, Site
from onnx_fpga.check.parsing import Marker, arguments, names_in
from onnx_fpga.check.unit import Unit
from onnx_fpga.check.violation import Violation

READS = "read_channel_intel", "read_channel_nb_intel"
WRITES = "write_channel_intel", "write_channel_nb_intel"
CHANNEL_FENCE = "CLK_CHANNEL_MEM_FENCE"


def check_channel_ends(unit: Unit) -> Iterator[Violation]:
    channels = {name: v for name, v in unit.variables.items() if Marker.CHANNEL in v.markers}
    users: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for function in unit.functions:
        for site in function.calls(*READS, *WRITES):
            channel = arguments(site.node)[0]
            if not isinstance(channel, c_ast.ID) or channel.name not in channels:
                yield function.violation(3, site.node, "the call does not name a declared channel")
                continue
            users[channel.name, site.node.name.name in WRITES].append(function.name)
            if site.unrolled or function.main_loop not in site.loops:
                message = f"`{channel.name}` is used outside the plain body of a pipelined loop"
                yield function.violation(3, site.node, message)
    for name, channel in channels.items():
        writers, readers, line = users[name, True], users[name, False], channel.node.coord.line
        for side, kernels in (("write", writers), ("read", readers)):
            if len(kernels) != 1:
                message = f"`{name}` needs one call to {side} it, and has {len(kernels)}"
                yield Violation(3, kernels[-1] if kernels else "", line, message)
        for kernel in set(writers) & set(readers):
            yield Violation(3, kernel, line, f"one kernel both writes and reads `{name}`")


def check_channel_order(function: Function) -> Iterator[Violation]:
    if max(len(function.calls(*READS)), len(function.calls(*WRITES))) < 2:
        return
    fences = find_fences(function, CHANNEL_FENCE)
    for earlier, later in combinations(function.calls(*READS, *WRITES), 2):
        if not is_fenced(earlier, later, fences):
            message = f"no mem_fence({CHANNEL_FENCE}) orders this call after the ones before it"
            yield function.violation(4, later.node, message)


def find_fences(function: Function, *flags: str) -> list[Site]:
    return [site for site in function.calls("mem_fence") if set(flags) <= names_in(site.node)]


def is_fenced(first: Site, second: Site, fences: list[Site]) -> bool:
    """Whether a fence is sure to run after `first` and before the next run of `second`."""

    def runs_with(fence: Site, site: Site) -> bool:
        return site.branches[: len(fence.branches)] == fence.branches

    if first.order < second.order:
        between = (fence for fence in fences if first.order < fence.order < second.order)
        return any(runs_with(fence, first) or runs_with(fence, second) for fence in between)
    return any(
        (fence.order > first.order and runs_with(fence, first))
        or (fence.order < second.order and runs_with(fence, second))
        for fence in fences
        if fence.loops
    )
