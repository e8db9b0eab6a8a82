"""How a RAM or a ROM is laid out for Intel's compilers. The source states it, and the estimate
charges for it."""

from functools import cache
from typing import NamedTuple

from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.kernel.types import WordType

# An MLAB is a memory of logic cells. A memory no deeper than one asks for them.
MLAB_DEPTH, MLAB_BITS = 32, 20
BLOCK_BITS = 40
# No board gives OpenCL a narrower port to DRAM. Verilog moves such a beat in two words of 128 bits.
NARROWEST_BEAT_BITS = 256
# The widest bank in any report that we have.
_WIDEST_BYTES = 128


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


class Banks(NamedTuple):
    """A word lies across `used` banks of `width` bytes, and is padded to a power of two of them.
    So no access has a bank that depends on its address. Banks of padding alone are not built."""

    width: int
    used: int

    @property
    def declared(self) -> int:
        return power_of_two(self.used)

    @property
    def padded_bytes(self) -> int:
        return self.width * self.declared


@cache
def banks_of(word: WordType) -> Banks:
    """The widest banks among those that take the fewest RAM blocks side by side."""
    widths = (1 << n for n in reversed(range(_WIDEST_BYTES.bit_length())))
    fitting = (n for n in widths if word.element.dtype.itemsize <= n < 2 * word.bytes)
    layouts = (Banks(width, ceil_div(word.bytes, width)) for width in fitting)
    return min(layouts, key=lambda banks: banks.used * ceil_div(8 * banks.width, BLOCK_BITS))
