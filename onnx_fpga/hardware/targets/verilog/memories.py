"""How Yosys builds a memory with one reader and one writer."""

from onnx_fpga.ir.shape import ceil_div
from onnx_fpga.kernel.cost import Resources

# A memory that would fill less of its blocks than this is built from logic cells.
_LEAST_SHARE = 0.05
_CELL_DEPTH = 32


def memory_cost(bits: int, depth: int, block_bits: int, is_rom: bool = False) -> Resources:
    """The narrowest shapes of a block leave a fifth of its bits unused."""
    shapes = [(width, block_bits // width) for width in (40, 20, 10, 5)]
    shapes += [(width, block_bits * 4 // 5 // width) for width in (2, 1)]
    blocks, rows, capacity = min(
        (ceil_div(bits, width) * ceil_div(depth, words), ceil_div(depth, words), width * words)
        for width, words in shapes
    )
    if bits * depth >= _LEAST_SHARE * blocks * capacity:
        return Resources(ram_blocks=blocks, aluts=bits * multiplexer(rows))
    if is_rom:
        return Resources(aluts=min(bits, 2**depth / 2) * ceil_div(depth, 64))
    return Resources(aluts=bits * multiplexer(ceil_div(depth, _CELL_DEPTH)))


def multiplexer(ways: int) -> float:
    """The ALUTs for one bit. One takes four ways."""
    return 0 if ways == 1 else max(1, (ways - 1) / 2.6)
