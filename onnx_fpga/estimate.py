"""Adds up what a netlist's kernels declared, and sets it against the board."""

import math
from collections.abc import Sequence
from operator import attrgetter

from onnx_fpga.codegen.netlist import Instance, Netlist, Wire
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.costs import channel_cost
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import Shape
from onnx_fpga.report import LayerReport, PassReport, Report

# Our count of logic is rough, and real fits came to 0.50 to 0.84 of aoc's own estimates.
_LOGIC_RANGE = 0.6, 1.0


def estimate(
    netlist: Netlist, board: Board, limit: str, notes: Sequence[str], passes: Sequence[PassReport]
) -> Report:
    instances = [instance for instance in netlist.instances if instance.replica == 0]
    replicas = len(netlist.instances) // len(instances) if instances else 1
    writers = {wire: n for n, instance in enumerate(instances) for wire in instance.outputs}
    layers = tuple(_layer(instance, board, writers) for instance in instances)
    slowest = max(layers, key=lambda layer: layer.cycles, default=None)
    compute = (slowest.cycles if slowest else 1) / replicas
    dram_bytes = sum(layer.dram_bytes for layer in layers)
    traffic = dram_bytes / board.dram_bytes_per_cycle
    dsps = sum(layer.dsps for layer in layers) * replicas
    ram_blocks = sum(layer.ram_blocks for layer in layers) * replicas
    low, high = (sum(layer.logic_aluts[end] for layer in layers) * replicas for end in (0, 1))
    needs = (
        ("DSPs", dsps, board.dsps),
        ("RAM blocks", ram_blocks, board.free_ram_blocks),
        ("ALUTs", high, board.free_aluts),
    )
    return Report(
        board=board,
        cycles_per_frame=math.ceil(max(compute, traffic)),
        macs_per_frame=sum(layer.macs for layer in layers),
        dsps=dsps,
        ram_blocks=ram_blocks,
        logic_aluts=(low, high),
        dram_bytes_per_frame=dram_bytes,
        replicas=replicas,
        limited_by=limit if compute >= traffic else "bandwidth",
        shortages=tuple(
            f"it needs {needed:,} {name}, {needed - available:,} more than {board.name} has"
            for name, needed, available in needs
            if needed > available
        ),
        notes=(*notes, *_remedies(layers, ram_blocks > board.free_ram_blocks, dsps > board.dsps)),
        layers=layers,
        transformations=tuple(passes),
    )


def _remedies(layers: Sequence[LayerReport], lacks_ram: bool, lacks_dsps: bool) -> list[str]:
    notes = []
    for lacking, what, used in (
        (lacks_ram, "RAM blocks", attrgetter("ram_blocks")),
        (lacks_dsps, "DSPs", attrgetter("dsps")),
    ):
        if lacking:
            largest = sorted(layers, key=used, reverse=True)[:3]
            notes.append(f"most {what}: " + ", ".join(f"{x.name!r} {used(x):,}" for x in largest))
    return notes


def _layer(instance: Instance, board: Board, writers: dict[Wire, int]) -> LayerReport:
    role, stage = instance.kernel.role, instance.kernel.stage
    fifos = (channel_cost(wire.word.bits, wire.depth, board) for wire in instance.outputs)
    used = sum(fifos, instance.body.resources)
    stream = (instance.outputs or instance.inputs)[0].stream
    node = role if isinstance(role, Node) else None
    low, high = (round(used.aluts * share) for share in _LOGIC_RANGE)
    shape = role.op.shape if isinstance(role, Node) else role.shape if role else [stream.size]
    return LayerReport(
        name=instance.kernel.name,
        op_type=node.origin.op_type if node else "",
        engine=stage.kind,
        shape=Shape([size for size in shape if size > 1] or [1]) if node else Shape(shape),
        dtype=stream.dtype.name,
        parallelism=stage.knobs,
        cycles=stage.period,
        macs=node.op.multiply_adds if node else 0,
        dsps=math.ceil(used.dsps),
        ram_blocks=used.ram_blocks,
        logic_aluts=(low, high),
        dram_bytes=math.ceil(stage.dram.bytes_per_frame) if stage.dram else 0,
        sources=tuple(writers[wire] for wire in instance.inputs),
        output_lanes=tuple(wire.stream.lanes for wire in instance.outputs),
        fifo_depths=tuple(wire.depth for wire in instance.outputs),
    )
