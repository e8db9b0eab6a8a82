"""Finds the kernel that each cell of a flattened netlist came from."""

import re
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

from onnx_fpga.codegen.program import Program

# These wires of a kernel are also another module's, so they say nothing of who drives them.
_KERNEL_PORT = re.compile(r"clk|rst|fault|((in|out)\d+|port|dram)_[a-z]+")


def instance_owners(program: Program) -> dict[str, int]:
    """The kernel that each instance in the top module counts for. As in the report, a FIFO is its
    writer's."""
    owners = {f"{channel.name}_fifo": channel.writer for channel in program.channels}
    for number, kernel in enumerate(program.kernels):
        owners[kernel.name] = number
        if kernel.memory is not None:
            owners.setdefault("host", number)
        if kernel.buffer:
            is_output = kernel.buffer.is_output
            specs = program.outputs if is_output else program.inputs
            port = f"{'out' if is_output else 'in'}{specs.index(kernel.buffer.tensor)}"
            owners[f"{port}_fifo"] = owners[f"{port}_stream"] = number
    return owners


class Netlist:
    """`module` is the top module in Yosys's JSON. A cell belongs to the instance that names its
    output. Mapping makes most names up, and such a cell belongs to the nearest that it drives."""

    def __init__(self, module: Mapping[str, Any], instances: Mapping[str, int]) -> None:
        self._cells, self._nets = module["cells"], module["netnames"]
        self._owners: dict[int, int] = {}
        # Yosys names other nets after a neighbour, and the type of the cell between the two.
        types = {cell["type"] for cell in self._cells.values()}
        self._made_up = re.compile("|".join([r"\$.*", *(f"_{re.escape(t)}_.*" for t in types)]))
        for name, net in self._nets.items():
            instance, _, wire = name.partition(".")
            is_own = not _KERNEL_PORT.fullmatch(wire) and not self._made_up.search(wire)
            if instance in instances and is_own:
                for bit in net["bits"]:
                    self._owners.setdefault(bit, instances[instance])
        drivers = {bit: cell for cell in self._cells.values() for bit in _bits(cell, "output")}
        waiting = deque(self._owners)
        while waiting:
            owner = self._owners[bit := waiting.popleft()]
            for other in _bits(drivers[bit], "input") if bit in drivers else ():
                if other not in self._owners:
                    self._owners[other] = owner
                    waiting.append(other)

    def _owner(self, bits: list[int]) -> int | None:
        return next((self._owners[bit] for bit in bits if bit in self._owners), None)

    def cells_of_kernels(self) -> dict[int | None, Counter[str]]:
        """How many cells of each type a kernel has. Under None are those of no kernel."""
        counts: dict[int | None, Counter[str]] = {}
        for cell in self._cells.values():
            counts.setdefault(self._owner(_bits(cell, "output")), Counter())[cell["type"]] += 1
        return counts

    def nearest_signal(self, net: str) -> str:
        """The signal of the Verilog that a net is named after."""
        return self._made_up.sub("", net)

    def kernel_of(self, net: str) -> int | None:
        """The kernel of a net, as the router names it: a bit of a vector has its index."""
        if net in self._nets:
            return self._owner(self._nets[net]["bits"])
        if (match := re.fullmatch(r"(.*)\[(\d+)\]", net)) and (found := self._nets.get(match[1])):
            return self._owner(found["bits"][int(match[2]) - found.get("offset", 0) :][:1])
        return None


def _bits(cell: Mapping[str, Any], direction: str) -> list[int]:
    """Constants, which the JSON writes as text, are left out."""
    ports = (port for port, way in cell["port_directions"].items() if way == direction)
    return [bit for port in ports for bit in cell["connections"][port] if isinstance(bit, int)]
