"""Makes the SDFG of a pipeline: one state, in which all kernels run at once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import dace

from onnx_fpga.codegen.sdfg import library
from onnx_fpga.codegen.sdfg.library import FRAMES, OFF_CHIP, ON_CHIP, KernelNode
from onnx_fpga.codegen.text import identifier
from onnx_fpga.hardware.blocks.dram import Region
from onnx_fpga.hardware.blocks.feeds import word_type
from onnx_fpga.ir.graph import Node, Port
from onnx_fpga.kernel.types import WordType
from onnx_fpga.schedule.pipeline import Channel, Instance, Pipeline

# Given none, DaCe inspects the call stack for every node: slow, and full of local paths.
_NO_LOCATION = dace.dtypes.DebugInfo(0)


def build_sdfg(pipeline: Pipeline) -> Any:
    """A library node for each kernel, a stream for each channel, and an array for each port and
    memory. An edge's volume is what it moves while each replica takes `frames` frames."""
    return _Construction(pipeline).sdfg


def regions(pipeline: Pipeline) -> Mapping[tuple[Region, int], str]:
    """The array of each region and replica. Replicas share weights, but each spills to its own."""
    used = [i.engine.dram.region for i in pipeline.instances if i.engine.dram]
    names: dict[tuple[Region, int], str] = {}
    for replica in range(pipeline.replicas):
        for region in filter(None, used):
            kind = library.WEIGHTS if region.values else library.SPILL
            key = region, 0 if region.values else replica
            names.setdefault(key, f"{kind}{len(names)}")
    return names


def _vector(word: WordType) -> Any:
    return dace.vector(dace.typeclass(word.element.dtype.type), word.lanes)


class _Construction:
    def __init__(self, pipeline: Pipeline) -> None:
        self.sdfg = dace.SDFG("design")
        self.sdfg.add_symbol(FRAMES.name, FRAMES.dtype)
        self.sdfg.add_constant(library.PORT_BITS, pipeline.target.board.dram_port_bits)
        self.sdfg.add_constant(library.BLOCK_BITS, pipeline.target.board.ram_block_bits)
        if not pipeline.target.board.has_pro_tools:
            self.sdfg.add_constant(library.STANDARD_EDITION, 1)
        self.sdfg.add_constant(library.STAGE_TIME, pipeline.target.stage_time)
        self._state, self._pipeline = self.sdfg.add_state("pipeline"), pipeline
        self._regions = regions(pipeline)
        self._ports: dict[tuple[str, bool], str] = {}
        for kind, ports in ((library.INPUT, pipeline.inputs), (library.OUTPUT, pipeline.outputs)):
            for number, port in enumerate(ports):
                name = self._ports[port.name, kind == library.OUTPUT] = f"{kind}{number}"
                shape = pipeline.replicas * FRAMES, port.shape.size
                self.sdfg.add_array(name, shape, dace.typeclass(port.tensor.dtype.type), OFF_CHIP)
        # The number comes first: it makes a name unique, and keeps it clear of any keyword.
        labels = (pipeline.labels[instance] for instance in pipeline.instances)
        stems = [f"{n}_{identifier(label)}".rstrip("_") for n, label in enumerate(labels)]
        for replica in range(pipeline.replicas):
            prefix = f"r{replica}" if pipeline.replicas > 1 else ""
            self._streams = {
                channel: self._stream(
                    f"{prefix}c{stem}" + f"_{port}" * (len(i.outputs) > 1), channel
                )
                for stem, i in zip(stems, pipeline.instances)
                for port, channel in enumerate(i.outputs)
            }
            self._written: dict[Channel, Any] = {}
            for number, (stem, instance) in enumerate(zip(stems, pipeline.instances)):
                node = KernelNode(f"{prefix}k{stem}")
                node.family, node.replica = f"k{stem}", replica
                node.number = replica * len(stems) + number
                self._add(node, instance)

    def _stream(self, name: str, channel: Channel) -> str:
        word, depth = _vector(word_type(channel.stream)), self._pipeline.depths[channel]
        self.sdfg.add_stream(name, word, buffer_size=depth, storage=ON_CHIP, transient=True)
        return name

    def _access(self, name: str) -> Any:
        self._state.add_node(node := dace.nodes.AccessNode(name, debuginfo=_NO_LOCATION))
        return node

    def _connect(
        self, node: KernelNode, connector: str, access: Any, volume: Any, writes: bool
    ) -> None:
        subset = dace.subsets.Range.from_array(self.sdfg.arrays[access.data])
        memlet = dace.Memlet(data=access.data, subset=subset)
        memlet.volume = FRAMES * volume
        if writes:
            node.add_out_connector(connector)
            self._state.add_edge(node, connector, access, None, memlet)
        else:
            node.add_in_connector(connector)
            self._state.add_edge(access, None, node, connector, memlet)

    def _add(self, node: KernelNode, instance: Instance) -> None:
        engine = instance.engine
        node.kernel, node.layer, node.latency = engine.kernel, instance.name, engine.latency
        node.heading, node.debuginfo = _heading(instance), _NO_LOCATION
        self._state.add_node(node)
        for port, channel in enumerate(instance.inputs):
            # A state may have no cycle, so a channel that runs backwards has two access nodes.
            access = self._written.get(channel) or self._access(self._streams[channel])
            self._connect(node, f"in{port}", access, channel.stream.words, writes=False)
        for port, channel in enumerate(instance.outputs):
            access = self._written[channel] = self._access(self._streams[channel])
            self._connect(node, f"out{port}", access, channel.stream.words, writes=True)
        if not (dram := engine.dram):
            return
        writes = engine.kernel.stores_to_dram
        if isinstance(instance.role, Port):
            name, volume = self._ports[instance.role.name, writes], instance.role.shape.size
        else:
            assert dram.region is not None
            name = self._regions[dram.region, 0 if dram.region.values else node.replica]
            volume = round(dram.beats_per_frame)
            if name not in self.sdfg.arrays:
                shape, is_spill = [dram.region.beats], dram.region.values is None
                self.sdfg.add_array(name, shape, _vector(dram.beat), OFF_CHIP, transient=is_spill)
        self._connect(node, "dram", self._access(name), volume, writes)


def _heading(instance: Instance) -> list[str]:
    role, engine = instance.role, instance.engine
    if instance.members:
        return [line for member in instance.members for line in _heading(member)]
    if isinstance(role, Node):
        read = (
            role.windows[n].source if n in role.windows else shape
            for n, shape in enumerate(role.op.input_shapes)
        )
        what = f"{role.origin}: {', '.join(map(str, read))} -> {role.op.shape}"
    else:
        what = f"kernel {instance.name!r}" + (f": {role.shape}" if role else "")
    knobs = "".join(f", {key}={value}" for key, value in engine.knobs.items())
    lanes_in, lanes_out = ([s.lanes for s in side] for side in (engine.inputs, engine.outputs))
    timing = f"{engine.period} cycles a frame, and {engine.kernel.tail} more to drain"
    return [what, f"{engine.kind}{knobs}. Lanes {lanes_in} -> {lanes_out}", timing]
