"""A finished design's code, in any language. Each part is made when it is first needed."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from onnx_fpga.codegen.blueprint import Blueprint, blueprint_of, buffers
from onnx_fpga.codegen.opencl.language import SOURCE
from onnx_fpga.codegen.program import ConstantSpec, Program, TensorSpec
from onnx_fpga.codegen.sdfg.traversal import speed_up_traversal
from onnx_fpga.codegen.simulator.language import SOURCE as C_SOURCE
from onnx_fpga.ir.graph import Graph
from onnx_fpga.ir.shape import Shape
from onnx_fpga.kernel.rules import prove_distances
from onnx_fpga.progress import progress, waiting
from onnx_fpga.schedule.pipeline import Pipeline


class Code(ABC):
    def __init__(self) -> None:
        self._files: dict[str, dict[str, str]] = {}

    @property
    @abstractmethod
    def blueprint(self) -> Blueprint: ...

    @property
    @abstractmethod
    def program(self) -> Program: ...

    def new_sdfg(self) -> Any:
        """The design as an SDFG that nobody else holds."""
        from onnx_fpga.codegen.sdfg.construction import build_sdfg

        return build_sdfg(self.blueprint)

    def files(self, language: str) -> dict[str, str]:
        if language not in self._files:
            self._files[language] = self._generate(language)
        return self._files[language]

    def _generate(self, language: str) -> dict[str, str]:
        from onnx_fpga.codegen.sdfg.generator import generate

        sdfg = self.new_sdfg()
        speed_up_traversal(sdfg)
        with waiting("Generating code"):
            return generate(sdfg, language)

    @property
    def source(self) -> str:
        """The OpenCL."""
        return self.files("opencl")[SOURCE]

    @property
    def simulator_source(self) -> str:
        return self.files("simulator")[C_SOURCE]


class PipelineCode(Code):
    """The code of a design that was compiled in this process."""

    def __init__(self, pipeline: Pipeline, graph: Graph) -> None:
        super().__init__()
        self._pipeline, self._graph = pipeline, graph

    @cached_property
    def blueprint(self) -> Blueprint:
        for instance in progress(self._pipeline.instances, "Proving RAM distances", "kernels"):
            prove_distances(instance.engine.kernel, instance.name)
        return blueprint_of(self._pipeline)

    @cached_property
    def program(self) -> Program:
        from onnx_fpga.codegen.sdfg.hosting import read_program

        pipeline, target = self._pipeline, self._pipeline.target
        inputs, outputs = (
            [
                TensorSpec(p.name, p.tensor.dtype.name, p.shape, p.order, p.span, p.padded_batches)
                for p in ports
            ]
            for ports in (pipeline.inputs, pipeline.outputs)
        )
        weights = {
            name: np.ascontiguousarray(buffer.image())
            for (buffer, _), name in buffers(pipeline).items()
            if buffer.values
        }
        dram = target.dram_bytes_per_cycle, target.has_stream_ports
        constants = tuple(
            ConstantSpec(name, Shape(array.shape), tuple(array.ravel().tolist()))
            for name, array in self._graph.constants.items()
        )
        program = read_program(self.new_sdfg(), inputs, outputs, weights, *dram)
        graph = self._graph
        return replace(
            program,
            single_frame=graph.single_frame,
            constants=constants,
            state=graph.state,
            faults=graph.faults if any(kernel.can_fault for kernel in program.kernels) else (),
        )
