"""Rule 9: DRAM moves in wide words, one way per kernel, and is fenced before it is announced."""

from collections.abc import Iterator

from onnx_fpga.check.channels import CHANNEL_FENCE, WRITES, find_fences, is_fenced
from onnx_fpga.check.memories import is_replicated
from onnx_fpga.check.model import Access, Function, Variable
from onnx_fpga.check.parsing import Marker
from onnx_fpga.check.violation import Violation

_NARROWEST_PORT_BITS = 256
_GLOBAL_FENCE = "CLK_GLOBAL_MEM_FENCE"


def check_dram(function: Function) -> Iterator[Violation]:
    accesses: list[Access] = []
    for pointer in function.parameters:
        if Marker.GLOBAL in pointer.markers and not _is_status(function, pointer):
            yield from _check_pointer(function, pointer)
            accesses += function.accesses(pointer)
    stores = [access for access in accesses if access.stores]
    if 0 < len(stores) < len(accesses):
        yield function.violation(9, stores[0].node, "the kernel both reads and writes DRAM")
    fences = find_fences(function, _GLOBAL_FENCE, CHANNEL_FENCE)
    for signal in function.calls(*WRITES):
        if not all(is_fenced(store, signal, fences) for store in stores):
            message = f"no mem_fence({_GLOBAL_FENCE} | {CHANNEL_FENCE}) follows the DRAM store"
            yield function.violation(9, signal.node, message)


def _is_status(function: Function, pointer: Variable) -> bool:
    """A word that is stored once, outside every loop, holds up no step."""
    accesses = function.accesses(pointer)
    return len(accesses) == 1 and accesses[0].stores and not accesses[0].loops


def _check_pointer(function: Function, pointer: Variable) -> Iterator[Violation]:
    name = pointer.name
    if "restrict" not in pointer.node.type.quals:
        yield function.violation(9, pointer.node, f"`{name}` is not restrict")
    if pointer.word_bits < _NARROWEST_PORT_BITS:
        message = f"`{name}` has {pointer.word_bits}-bit words, narrower than a DRAM port"
        yield function.violation(9, pointer.node, message)
    accesses = function.accesses(pointer)
    for access in accesses:
        if not access.whole or is_replicated(function, access):
            yield function.violation(9, access.node, f"`{name}` is not moved one word at a time")
    for access in accesses[1:]:
        yield function.violation(9, access.node, f"a second access to `{name}` needs its own port")
