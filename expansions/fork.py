"""Fork: copies a stream to several readers, since a channel has only one."""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx_fpga.expansions.engine import Relay
from onnx_fpga.ir.stream import Stream
from onnx_fpga.kernel.builder import KernelBuilder


@dataclass(frozen=True, eq=False)
class Fork(Relay):
    copies: int

    @property
    def outputs(self) -> Sequence[Stream]:
        return [self.stream] * self.copies

    def is_paced_by(self, stream: Stream) -> bool:
        return True

    def expand(self, kernel: KernelBuilder) -> None:
        word = kernel.receive(0)
        for port in range(self.copies):
            kernel.send(port, word)
