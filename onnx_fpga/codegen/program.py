"""Describes a netlist to the runners."""

from collections.abc import Sequence

import numpy as np

from onnx_fpga.codegen.netlist import Instance, Netlist
from onnx_fpga.codegen.opencl import generate_opencl
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.dram import Region
from onnx_fpga.ir.graph import Graph, Port
from onnx_fpga.runtime.program import (
    BufferSpec,
    ChannelSpec,
    KernelSpec,
    MemorySpec,
    Program,
    TensorSpec,
)


def build_program(netlist: Netlist, graph: Graph, board: Board) -> Program:
    instances = netlist.instances
    readers = {wire: number for number, i in enumerate(instances) for wire in i.inputs}
    channels = (
        ChannelSpec(
            wire.name, wire.depth, wire.word.bytes, wire.stream.words, number, readers[wire]
        )
        for number, instance in enumerate(instances)
        for wire in instance.outputs
    )
    memories = _memories(instances)
    places = {key: place for place, key in enumerate(memories)}
    return Program(
        generate_opencl(netlist),
        tuple(map(_tensor, graph.inputs)),
        tuple(map(_tensor, graph.outputs)),
        tuple(_kernel(instance, places.get(_memory_key(instance))) for instance in instances),
        tuple(channels),
        tuple(memories.values()),
        max((instance.replica for instance in instances), default=0) + 1,
        board.dram_bytes_per_cycle,
    )


def _tensor(port: Port) -> TensorSpec:
    return TensorSpec(port.name, port.tensor.dtype.name, port.shape)


def _memory_key(instance: Instance) -> tuple[Region, int] | None:
    """Replicas share weights, but each spills to its own memory."""
    access = instance.kernel.stage.dram
    if not access or not access.region:
        return None
    return access.region, 0 if access.region.values else instance.replica


def _memories(instances: Sequence[Instance]) -> dict[tuple[Region, int] | None, MemorySpec]:
    memories: dict[tuple[Region, int] | None, MemorySpec] = {}
    for instance in instances:
        key, access = _memory_key(instance), instance.kernel.stage.dram
        if key and access and key not in memories:
            region = key[0]
            data = np.ascontiguousarray(region.values()) if region.values else None
            memories[key] = MemorySpec(instance.name, region.beats, access.beat.bytes, data)
    return memories


def _kernel(instance: Instance, memory: int | None) -> KernelSpec:
    kernel, stage, buffer = instance.kernel, instance.kernel.stage, None
    if stage.dram and isinstance(kernel.role, Port):
        beat, payload = stage.dram.beat.lanes, stage.dram.payload
        buffer = BufferSpec(_tensor(kernel.role), not instance.outputs, beat, payload)
    return KernelSpec(
        name=instance.name,
        layer=kernel.name,
        replica=instance.replica,
        period=stage.period,
        tail=stage.tail,
        latency=stage.latency,
        private_bytes=instance.body.private_bytes,
        dram_bytes_per_frame=stage.dram.bytes_per_frame if stage.dram else 0,
        buffer=buffer,
        memory=memory,
    )
