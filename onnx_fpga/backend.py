"""The standard `onnx.backend` interface.

`prepare` takes the options of `compile`, and `runner`. A design is compiled at the first run, for
the shapes of its inputs and the values of those that set a shape.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from onnx_fpga.compiler import compile_graph
from onnx_fpga.design import Design
from onnx_fpga.errors import InputError, UnsupportedError
from onnx_fpga.frontend.algebra.integers import byte_type
from onnx_fpga.frontend.model.loading import NEWEST_OPSET, ModelSource, load_model
from onnx_fpga.frontend.model.structure import graph_of_node
from onnx_fpga.frontend.specialisation import specialise
from onnx_fpga.ir.graph import Graph
from onnx_fpga.ir.types import Array
from onnx_fpga.options import Options, takes_options

__all__ = ["prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, options: Options, runner: str | None) -> None:
        self._model, self._options, self._runner = model, options, runner
        weights = (tensor.name for tensor in model.graph.initializer)
        fixed = {*weights, *(options.constants or ()), *(options.state or ())}
        self._names = [info.name for info in model.graph.input if info.name not in fixed]
        self._design: Design | None = None
        self._shapes: Mapping[str, Sequence[int]] = {}
        self._settings: dict[str, Array] = {}
        self._ports: list[str] = []

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        feeds = self._by_name(inputs)
        shapes = {name: x.shape for name, x in feeds.items()} | dict(self._options.shapes or {})
        changed = any(not np.array_equal(x, feeds[name]) for name, x in self._settings.items())
        if self._design is None or changed or shapes != self._shapes:
            graph, settings = self._imported(feeds, shapes)
            self._design = Design(compile_graph(graph, self._options))
            self._shapes, self._settings = shapes, settings
            self._ports = [port.name for port in graph.inputs if not port.link]
        data = {name: feeds[name].astype(byte_type(feeds[name].dtype)) for name in self._ports}
        results = self._design.run(data, self._runner)
        declared_outputs = [info for info in self._model.graph.output if info.name in results]
        names = [*results] if self._options.sets_ports else [x.name for x in declared_outputs]
        # Integers of less than a byte travel in whole bytes.
        for info in declared_outputs:
            if code := info.type.tensor_type.elem_type:
                declared = onnx.helper.tensor_dtype_to_np_dtype(code)
                if byte_type(declared) != declared:
                    results[info.name] = results[info.name].astype(declared)
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))

    def _imported(
        self, feeds: Mapping[str, Array], shapes: Mapping[str, Sequence[int]]
    ) -> tuple[Graph, dict[str, Array]]:
        """The graph, and the inputs whose values it holds for."""
        if self._options.sets_ports:
            return replace(self._options, shapes=shapes).imported(self._model), {}
        return specialise(self._model, feeds)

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


@takes_options
def prepare(
    model: ModelSource,
    device: str = "CPU",
    *,
    options: Options,
    runner: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> PreparedModel:
    """A model that is ready to run. ONNX's test runner passes its tolerances, which are unused."""
    if not supports_device(device):
        raise UnsupportedError(f"unknown device {device!r}: use 'CPU' or 'FPGA'")
    return PreparedModel(load_model(model), options, runner)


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
    graph = graph_of_node(node, feeds)
    newest = min(onnx.defs.onnx_opset_version(), NEWEST_OPSET)
    opsets = {node.domain: 1, "": opset_version or newest}
    imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
    return run_model(helper.make_model(graph, opset_imports=imports), feeds, device, **options)
