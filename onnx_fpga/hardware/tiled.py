"""The common base of engines that are one unrolled loop nest."""

from dataclasses import dataclass

from onnx_fpga.hardware.engine import Engine, Knobs
from onnx_fpga.hardware.space import Space


@dataclass(frozen=True, eq=False)
class TiledEngine(Engine):
    space: Space

    @property
    def knobs(self) -> Knobs:
        return {"lanes": self.width}

    @property
    def width(self) -> int:
        return self.space.lanes()

    @property
    def iterations(self) -> int:
        return self.space.iterations
