"""A pipeline with its kernels written out, its replicas made, and a C name for everything."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.builder import KernelBuilder, Rom
from onnx_fpga.hardware.pipeline import Channel, Kernel, Pipeline
from onnx_fpga.hardware.syntax import Word, identifier
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.stream import Stream


@dataclass(frozen=True)
class Wire:
    name: str
    stream: Stream
    depth: int

    @property
    def word(self) -> Word:
        return Word(self.stream.dtype, self.stream.lanes)


@dataclass(frozen=True, eq=False)
class Instance:
    """One `__kernel`. Replicas share a `body`, and so its ROMs."""

    name: str
    replica: int
    kernel: Kernel
    body: KernelBuilder
    inputs: tuple[Wire, ...]
    outputs: tuple[Wire, ...]

    @property
    def heading(self) -> list[str]:
        """What a reader of the source wants to know first."""
        role, stage = self.kernel.role, self.kernel.stage
        if isinstance(role, Node):
            read = (
                role.windows[n].source if n in role.windows else s
                for n, s in enumerate(role.op.input_shapes)
            )
            shapes = ", ".join(map(str, read))
            what = f"{role.origin}: {shapes} -> {role.op.shape}"
        else:
            what = f"{self.kernel.name}: {role.shape}" if role else self.kernel.name
        knobs = "".join(f", {key}={value}" for key, value in stage.knobs.items())
        lanes_in, lanes_out = (
            [w.stream.lanes for w in side] for side in (self.inputs, self.outputs)
        )
        timing = f"{stage.period} cycles a frame. steps = frames x {stage.period} + {stage.tail}"
        return [what, f"{stage.kind}{knobs}. Lanes {lanes_in} -> {lanes_out}", timing]


@dataclass(frozen=True, eq=False)
class Netlist:
    instances: tuple[Instance, ...]

    @staticmethod
    def of(pipeline: Pipeline, board: Board) -> Netlist:
        # The number comes first: it makes a name unique, and keeps it clear of C's own words.
        labels = [f"{n}_{identifier(k.name)}".rstrip("_") for n, k in enumerate(pipeline.kernels)]
        bodies = [k.stage.build(f"k{label}", board) for label, k in zip(labels, pipeline.kernels)]
        instances = []
        for replica in range(pipeline.replicas):
            prefix = f"r{replica}" if pipeline.replicas > 1 else ""
            wires: dict[Channel, Wire] = {}
            for label, kernel in zip(labels, pipeline.kernels):
                for port, channel in enumerate(kernel.outputs):
                    name = f"{prefix}c{label}" + (f"_{port}" if len(kernel.outputs) > 1 else "")
                    wires[channel] = Wire(name, channel.stream, pipeline.depths[channel])
            for kernel, body in zip(pipeline.kernels, bodies):
                inputs, outputs = (
                    tuple(wires[channel] for channel in side)
                    for side in (kernel.inputs, kernel.outputs)
                )
                instances.append(
                    Instance(prefix + body.name, replica, kernel, body, inputs, outputs)
                )
        return Netlist(tuple(instances))

    @property
    def wires(self) -> list[Wire]:
        return [wire for instance in self.instances for wire in instance.outputs]

    @property
    def words(self) -> list[Word]:
        words = {name: w for instance in self.instances for name, w in instance.body.words.items()}
        return list(words.values())

    @property
    def roms(self) -> list[Rom]:
        return [rom for i in self.instances if i.replica == 0 for rom in i.body.roms]
