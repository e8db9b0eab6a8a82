"""The places in which a node's inputs may lie: on the chip, or in DRAM. The solver picks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, product

from onnx_fpga.errors import ScheduleError
from onnx_fpga.expansions.engine import Knobs
from onnx_fpga.expansions.node_engine import LEAST_IN_DRAM, placement_knobs
from onnx_fpga.ir.feedback import Cache, Delay
from onnx_fpga.ir.graph import Node

# A larger ROM makes the source too slow to build.
MAX_ROM_VALUES = 2**21


class Placement:
    """It serves the `pins` of a layer that name a place, and leaves the `other_pins`."""

    def __init__(self, layer: str, node: Node, pins: Knobs) -> None:
        self._layer, self._node, self._pins, self._keys = layer, node, pins, placement_knobs(node)
        self.other_pins = {key: x for key, x in pins.items() if key not in self._keys.values()}

    def nodes(self, streams: bool) -> list[Node]:
        """The node in each of its placements. DRAM is used only where it must be, or with
        `streams`."""
        places = (
            [(position,) * (place == "dram") for place in self._places(position, streams)]
            for position in self._keys
        )
        return [replace(self._node, in_dram=tuple(chain(*own))) for own in product(*places)]

    def _places(self, position: int, streams: bool) -> Sequence[str]:
        op, key, tensor = self._node.op, self._keys[position], self._node.inputs[position]
        size = tensor.shape.size * tensor.versions
        if isinstance(op, Cache | Delay):
            size = op.shape.size * (op.frames if isinstance(op, Delay) else 1)
        legal = ["dram"] if tensor.value is not None and size > MAX_ROM_VALUES else ["chip", "dram"]
        if (pinned := self._pins.get(key)) is None:
            return legal if streams and size >= LEAST_IN_DRAM else legal[:1]
        if pinned not in legal:
            raise ScheduleError(
                f"layer {self._layer!r} cannot have {key}={pinned!r}; it can have "
                f"{', '.join(map(repr, legal))}"
            )
        return [str(pinned)]
