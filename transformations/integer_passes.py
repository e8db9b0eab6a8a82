"""The passes that put a quantised model on integer datapaths."""

from collections.abc import Callable

from onnx_fpga.ir.graph import Graph

INTEGER_PASSES: tuple[Callable[[Graph], Graph], ...] = ()
