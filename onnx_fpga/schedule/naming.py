"""Makes a graph's units, under the names that schedules and reports use."""

from collections import Counter
from collections.abc import Mapping, Sequence

from onnx_fpga.expansions.ports import Reader, Writer
from onnx_fpga.expansions.spill import Spill
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.engine import Knobs
from onnx_fpga.ir.graph import Graph, Node, Port
from onnx_fpga.ir.ops import MatMul, Recurrent
from onnx_fpga.ir.view import View
from onnx_fpga.schedule.choices import require_known
from onnx_fpga.schedule.layer_unit import LayerUnit, signature
from onnx_fpga.schedule.units import DramUnit, Unit


def units_of(graph: Graph, board: Board, pins: Mapping[str, Knobs]) -> list[Unit]:
    """The units in topological order."""
    inputs = [port for port in graph.inputs if graph.readers[port.tensor]]
    outputs = [port for port in graph.outputs if port.shape.size]
    names = _names(graph, inputs, outputs)
    require_known(pins, names, "the design has no layer")
    roles: list[Node | Port] = [*inputs, *graph.nodes, *outputs]
    units: list[Unit] = []
    firsts: dict[str, LayerUnit] = {}
    for number, (name, role) in enumerate(zip(names, roles)):
        own = pins.get(name, {})
        if isinstance(role, Port):
            reads = number < len(inputs)
            stages = (Reader if reads else Writer).candidates(role.tensor, board)
            sources, result = ([], role.tensor) if reads else ([role.tensor], None)
            units.append(DramUnit(name, role, sources, result, stages, board, own))
        elif isinstance(role.op, View) and role.in_dram is not None:
            spills = Spill.transposes(role.op, role.output.dtype, board)
            units.append(DramUnit(name, role, role.inputs, role.output, spills, board, own))
        else:
            key = signature(role) + repr(own)
            units.append(unit := LayerUnit(name, role, board, own, firsts.get(key)))
            firsts.setdefault(key, unit)
    return units


def _names(graph: Graph, inputs: Sequence[Port], outputs: Sequence[Port]) -> list[str]:
    """An ONNX node's only kernel, or its product, has its name. Its others add their kind."""
    kernels = Counter(node.origin.layer for node in graph.nodes)
    wanted = [f"read {port.name}" for port in inputs]
    for node in graph.nodes:
        is_main = kernels[node.origin.layer] == 1 or isinstance(node.op, MatMul | Recurrent)
        wanted.append(node.origin.layer + ("" if is_main else f"/{type(node.op).__name__.lower()}"))
    wanted += [f"write {port.name}" for port in outputs]
    uses: Counter[str] = Counter()
    names: dict[str, None] = {}
    for name in wanted:
        unique = name
        while unique in names:
            uses[name] += 1
            unique = f"{name}#{uses[name] + 1}"
        names[unique] = None
    return list(names)
