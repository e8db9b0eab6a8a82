"""The standard `onnx.backend` interface.

`prepare` takes `board`, `dsps`, `cycles` and `schedule` as `compile` does, and `runner`. A design
is compiled at the first run, for the shapes of its inputs and the values of those that set a shape.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from onnx_fpga.compiler import compile_graph
from onnx_fpga.design import Design
from onnx_fpga.errors import InputError, UnsupportedError
from onnx_fpga.frontend.algebra.integers import byte_type
from onnx_fpga.frontend.model.loading import ModelSource, load_model
from onnx_fpga.frontend.specialisation import specialise
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.targets import find_target
from onnx_fpga.ir.types import Array
from onnx_fpga.schedule.choices import Choices, ScheduleSource

__all__ = ["prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):
    def __init__(
        self,
        model: onnx.ModelProto,
        board: str | Board = "pac_s10",
        dsps: int | None = None,
        cycles: int | None = None,
        schedule: ScheduleSource = None,
        runner: str | None = None,
    ) -> None:
        self._model, self._runner = model, runner
        self._options = find_target("opencl", board), dsps, cycles, Choices.read(schedule)
        weights = {tensor.name for tensor in model.graph.initializer}
        self._names = [info.name for info in model.graph.input if info.name not in weights]
        self._design: Design | None = None
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._settings: dict[str, Array] = {}
        self._ports: list[str] = []

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        feeds = self._by_name(inputs)
        shapes = {name: x.shape for name, x in feeds.items()}
        changed = any(not np.array_equal(x, feeds[name]) for name, x in self._settings.items())
        if self._design is None or changed or shapes != self._shapes:
            graph, settings = specialise(self._model, feeds)
            self._design = Design(compile_graph(graph, *self._options))
            self._shapes, self._settings = shapes, settings
            self._ports = [port.name for port in graph.inputs]
        data = {name: feeds[name].astype(byte_type(feeds[name].dtype)) for name in self._ports}
        results = self._design.run(data, self._runner)
        names = [info.name for info in self._model.graph.output]
        # Integers of less than a byte travel in whole bytes.
        for info in self._model.graph.output:
            if code := info.type.tensor_type.elem_type:
                declared = onnx.helper.tensor_dtype_to_np_dtype(code)
                if byte_type(declared) != declared:
                    results[info.name] = results[info.name].astype(declared)
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))

    def _by_name(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._names):
                raise InputError(f"the model takes {self._names}, but got {len(values)} inputs")
            inputs = dict(zip(self._names, values))
        if set(inputs) != set(self._names):
            raise InputError(f"the model takes {self._names}, not {list(inputs)}")
        for info in self._model.graph.input:
            if not info.type.HasField("tensor_type"):
                raise UnsupportedError(f"input {info.name!r} is not a tensor; only those stream")
        return {name: np.asarray(value) for name, value in inputs.items()}


def supports_device(device: str) -> bool:
    """ONNX knows no FPGA device, and both runners use the CPU."""
    return device.split(":")[0] in ("CPU", "FPGA")


def prepare(model: ModelSource, device: str = "CPU", **options: Any) -> PreparedModel:
    if not supports_device(device):
        raise UnsupportedError(f"unknown device {device!r}: use 'CPU' or 'FPGA'")
    # ONNX's test runner passes its tolerances here too.
    own = {key: value for key, value in options.items() if key not in ("rtol", "atol")}
    return PreparedModel(load_model(model), **own)


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Array],
    device: str = "CPU",
    outputs_info: Any = None,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    helper = onnx.helper
    feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs)))
    graph = helper.make_graph(
        [node],
        node.op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opsets = {node.domain: 1, "": opset_version or onnx.defs.onnx_opset_version()}
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    return run_model(helper.make_model(graph, opset_imports=imports), feeds, device, **options)
