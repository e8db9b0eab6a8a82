"""The design as an SDFG: a library node for each kernel, and a stream for each channel."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from typing import Any, ClassVar

import dace
import dace.codegen.codegen
import dace.library
import numpy as np
from dace.transformation.transformation import ExpandTransformation

from onnx_fpga.codegen.netlist import Instance, Wire
from onnx_fpga.hardware.syntax import Word, c_type

_GLOBAL, _LOCAL = dace.StorageType.FPGA_Global, dace.StorageType.FPGA_Local
# Given none, DaCe inspects the call stack for every node: slow, and full of local paths.
_NO_LOCATION = dace.dtypes.DebugInfo(0)


class _WordType(dace.vector):  # type: ignore[misc]
    """A vector of any width, which prints as one of our structs."""

    def __init__(self, word: Word) -> None:
        stored = np.float32 if c_type(word.dtype) == "float" else word.dtype.type
        super().__init__(dace.typeclass(np.uint8 if word.dtype.kind == "b" else stored), word.lanes)
        self._struct = str(word)

    @property
    def ocltype(self) -> str:
        return self._struct


@dace.library.expansion
class ExpandIntelFpga(ExpandTransformation):  # type: ignore[misc]
    """The loop lives inside the tasklet. A DaCe map would get a blanket, and false, `ivdep`."""

    environments: ClassVar[list[Any]] = []

    @staticmethod
    def expansion(node: EngineNode, state: Any, sdfg: Any) -> Any:
        return dace.nodes.Tasklet(
            node.label, node.in_connectors, node.out_connectors, node.loop, dace.Language.CPP
        )


@dace.library.node
class EngineNode(dace.nodes.LibraryNode):  # type: ignore[misc]
    """One engine, at the parallelism that the schedule chose."""

    implementations: ClassVar[dict[str, Any]] = {"intel_fpga": ExpandIntelFpga}
    default_implementation = "intel_fpga"
    engine = dace.properties.Property(dtype=str, default="", desc="The kind of engine")
    loop = dace.properties.Property(dtype=str, default="", desc="The pipelined loop, in OpenCL")


def build_sdfg(instances: Sequence[Instance]) -> Any:
    """Three states: copies to the device, all the kernels side by side, and copies back."""
    sdfg = dace.SDFG("design")
    pipeline = sdfg.add_state("pipeline")
    upload = sdfg.add_state_before(pipeline, "upload")
    download = sdfg.add_state_after(pipeline, "download")
    for number, instance in enumerate(instances):
        node = EngineNode(instance.name)
        node.engine, node.loop = instance.kernel.stage.kind, instance.body.code
        node.debuginfo = _NO_LOCATION
        pipeline.add_node(node)
        # A kernel with no argument would become autorun.
        sdfg.add_scalar(steps := f"steps_{number}", dace.int32, storage=_GLOBAL)
        _connect(pipeline, node, "steps", dace.Memlet(data=steps, subset="0"), writes=False)
        for prefix, wires in (("in", instance.inputs), ("out", instance.outputs)):
            for port, wire in enumerate(wires):
                _connect(pipeline, node, f"{prefix}{port}", _stream(sdfg, wire), prefix == "out")
        if access := instance.kernel.stage.dram:
            host, device, writes = (
                f"host_{number}",
                f"dram_{number}",
                instance.kernel.stage.writes_dram,
            )
            shape, word = [dace.symbol(f"words_{number}")], _WordType(access.beat)
            sdfg.add_array(host, shape, word)
            sdfg.add_array(device, shape, word, storage=_GLOBAL, transient=True)
            state, source, target = (download, device, host) if writes else (upload, host, device)
            whole = dace.Memlet.from_array(source, sdfg.arrays[source])
            state.add_nedge(_access(state, source), _access(state, target), whole)
            whole = dace.Memlet.from_array(device, sdfg.arrays[device])
            whole.dynamic = True
            _connect(pipeline, node, "dram", whole, writes, dace.pointer(word))
    if not any(instance.kernel.stage.dram for instance in instances):
        # DaCe fails an assertion unless something is copied to the device.
        sdfg.add_array("host_unused", [1], dace.int32)
        sdfg.add_array("dram_unused", [1], dace.int32, storage=_GLOBAL, transient=True)
        ends = (_access(upload, name) for name in ("host_unused", "dram_unused"))
        upload.add_nedge(*ends, dace.Memlet("host_unused"))
    return sdfg


def _stream(sdfg: Any, wire: Wire) -> Any:
    """A dynamic memlet makes its connector a name for the channel."""
    if wire.name not in sdfg.arrays:
        word = _WordType(wire.word)
        sdfg.add_stream(wire.name, word, buffer_size=wire.depth, storage=_LOCAL, transient=True)
    return dace.Memlet(data=wire.name, subset="0", dynamic=True)


def _access(state: Any, name: str) -> Any:
    state.add_node(node := dace.nodes.AccessNode(name, debuginfo=_NO_LOCATION))
    return node


def _connect(
    state: Any, node: EngineNode, connector: str, memlet: Any, writes: bool, kind: Any = None
) -> None:
    """Each end of a stream has its own access node, which keeps the kernels apart."""
    if writes:
        node.add_out_connector(connector, kind)
        state.add_edge(node, connector, _access(state, memlet.data), None, memlet)
    else:
        node.add_in_connector(connector, kind)
        state.add_edge(_access(state, memlet.data), None, node, connector, memlet)


def generate_kernels(instances: Sequence[Instance]) -> str:
    """DaCe's OpenCL for some of the kernels. The user's own DaCe settings are left alone."""
    with dace.config.temporary_config(), tempfile.TemporaryDirectory() as scratch:
        dace.Config.set("compiler", "fpga", "vendor", value="intel_fpga")
        dace.Config.set("progress", value=False)
        # DaCe writes source maps, by default into the current folder.
        dace.Config.set("default_build_folder", value=scratch)
        files = dace.codegen.codegen.generate_code(build_sdfg(instances), validate=False)
    return "\n".join(file.clean_code for file in files if file.language == "cl")
