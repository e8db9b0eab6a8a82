"""The memory behind a design's port, and the queue in which a kernel's steps wait for it."""

from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.targets.verilog.memories import Memories
from onnx_fpga.kernel.control import Scope
from onnx_fpga.kernel.cost import Resources
from onnx_fpga.kernel.effects import DramLoad, DramStore
from onnx_fpga.kernel.nodes import in_order
from onnx_fpga.kernel.scalars import Scalar
from onnx_fpga.kernel.stages import VIEWS, Stages, data_operands
from onnx_fpga.kernel.words import Word, width

# The memory that the estimate assumes, and that the RTL runner plays. A read's first word comes
# after READ_LATENCY cycles, and each burst takes as long as BURST_OVERHEAD more bytes would.
READ_LATENCY, BURST_OVERHEAD = 30, 32
# The share of the port's peak that reads and writes reach together: 10 of a DE10-Nano's 16 bytes.
_SUSTAINED_SHARE = 0.625
# The words of the port in our longest burst. A Cyclone V's port takes up to 128.
DRAM_BURST = 64
# The bytes of a burst, on average, while several kernels keep the port busy.
_USUAL_BURST = 512
# The steps of a kernel that can wait for DRAM at once.
DRAM_QUEUE = 256
# A burst's address and length.
_REQUEST_BITS = 40


def sustained_bytes_per_cycle(board: Board) -> float:
    return _SUSTAINED_SHARE * min(board.dram_bytes_per_cycle, board.dram_port_bits / 8)


def useful_bytes_per_cycle(board: Board) -> float:
    """What is left for data that lies in order."""
    return sustained_bytes_per_cycle(board) * _USUAL_BURST / (_USUAL_BURST + BURST_OVERHEAD)


def queued_bits(stages: Stages, access: DramLoad | DramStore) -> int:
    """No less than a step takes into the queue: the values that its later stages need, and a flag
    for each of their scopes."""
    start = stages.start[access]
    later = [node for node, stage in stages.start.items() if stage > start]
    needed = (x for node in later for x in data_operands(node) if x in stages.ready)
    sources = in_order(x for x in needed if stages.ready[x].stage <= start)
    values = (x for x in sources if isinstance(x, Scalar | Word) and not isinstance(x, VIEWS))
    scopes = sum(isinstance(node, Scope) for node in in_order(later))
    return scopes + sum(x.type.bits * width(x) * x.copies for x in values if x in stages.ready)


def queue_cost(memories: Memories, stages: Stages, access: DramLoad | DramStore) -> Resources:
    """It has a FIFO of steps, one of requests and one of beats."""
    beat = access if isinstance(access, DramLoad) else access.value
    widths = queued_bits(stages, access) + 1, _REQUEST_BITS, 8 * beat.word_type.bytes
    return sum((memories.in_blocks(bits, DRAM_QUEUE) for bits in widths), Resources(aluts=480))
