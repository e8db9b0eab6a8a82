"""From a float model and a few samples to an int8 design, with onnxruntime's quantiser."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, version_converter

from onnx_fpga.codegen.program import TensorSpec
from onnx_fpga.compiler import compile_graph
from onnx_fpga.design import Design, compile
from onnx_fpga.errors import InputError, ModelError, ScheduleError, missing_extra
from onnx_fpga.frontend import ModelSource, import_model
from onnx_fpga.frontend.loading import load_model
from onnx_fpga.frontend.lowering import opset_versions
from onnx_fpga.hardware.boards import Board
from onnx_fpga.hardware.targets import find_target
from onnx_fpga.ir.graph import Graph
from onnx_fpga.ir.types import Array
from onnx_fpga.reporting.report import Report
from onnx_fpga.reporting.tables import format_table
from onnx_fpga.runtime.frames import check_feeds

__all__ = ["Quantisation", "quantise"]

# The first opset with a scale per channel.
_LEAST_OPSET = 13
_Frames: TypeAlias = Sequence[Mapping[str, Array]]


@dataclass(frozen=True)
class Quantisation:
    """An int8 design beside the float one. It prints as a table.

    `errors` gives each output's RMS error, relative to the RMS of the float model's. `accuracy`
    is the top-1 accuracy of (float, int8), if there were labels. onnxruntime computes both, on the
    calibration samples. `float_report` is None if no float design meets the budget.
    """

    design: Design
    model: onnx.ModelProto = field(repr=False)
    float_report: Report | None
    errors: dict[str, float]
    accuracy: tuple[float, float] | None

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        figures: dict[str, Any] = {
            "Cycles per frame": lambda report: f"{report.cycles_per_frame:,}",
            "DSPs": lambda report: f"{report.dsps:,}",
            "RAM blocks": lambda report: f"{report.ram_blocks:,}",
            "Fits": lambda report: "yes" if report.fits else "no",
        }
        reports = self.float_report, self.design.report()
        rows = [
            [f"{name} (estimate)", *(show(r) if r else "over budget" for r in reports)]
            for name, show in figures.items()
        ]
        if self.accuracy:
            rows.append(["Top-1 accuracy", *(f"{share:.1%}" for share in self.accuracy)])
        rows += [[f"RMS error of {name!r}", "", f"{e:.2%}"] for name, e in self.errors.items()]
        return format_table([reports[1].board.name, "float", "int8"], rows)


def quantise(
    model: ModelSource,
    samples: ArrayLike | Mapping[str, ArrayLike],
    labels: ArrayLike | None = None,
    board: str | Board = "pac_s10",
    shapes: Mapping[str, Sequence[int]] | None = None,
    dsps: int | None = None,
    cycles: int | None = None,
    *,
    target: str = "opencl",
) -> Quantisation:
    """Quantises a float model to int8, and compiles it. The design still takes and gives floats.

    `samples` are frames as `Design.run` takes them, or one array for a model with one input.
    `labels` are their classes, as positions along the last axis of the first output. The other
    arguments are those of `compile`.
    """
    runtime, chosen, proto = _onnxruntime(), find_target(target, board), load_model(model)
    graph = import_model(proto, shapes)
    frames = _frames(graph, samples)
    try:
        original = _prepared(proto, graph)
        quantised = _calibrated(runtime, original, frames)
        before, after = (_answers(each, frames) for each in (original, quantised))
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise ModelError(f"onnxruntime cannot quantise the model: {error}") from error
    accuracy = None if labels is None else (_accuracy(before, labels), _accuracy(after, labels))
    design, float_report = compile(quantised, board, dsps=dsps, cycles=cycles, target=target), None
    with contextlib.suppress(ScheduleError):
        float_report = compile_graph(graph, chosen, dsps, cycles).report
    errors = {name: _relative_error(after[name], before[name]) for name in before}
    return Quantisation(design, quantised, float_report, errors, accuracy)


def _onnxruntime() -> Any:
    try:
        import onnxruntime.quantization
    except ImportError as error:
        raise missing_extra(f"quantise needs onnxruntime ({error})", "quantise") from None
    return onnxruntime


def _frames(graph: Graph, samples: ArrayLike | Mapping[str, ArrayLike]) -> _Frames:
    specs = [TensorSpec(port.name, port.tensor.dtype.name, port.shape) for port in graph.inputs]
    named = samples if isinstance(samples, Mapping) else {s.name: samples for s in specs[:1]}
    arrays, count = check_feeds(specs, named)
    if not count or not all(np.isfinite(array).all() for array in arrays.values()):
        raise InputError("calibration needs at least one sample, and no infinity or NaN")
    return [{s.name: np.array(arrays[s.name][n], s.dtype) for s in specs} for n in range(count)]


def _prepared(model: onnx.ModelProto, graph: Graph) -> onnx.ModelProto:
    """A copy with the compiled shapes, no weights among its inputs, and a recent enough opset."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:]
    for infos, ports in ((copy.graph.input, graph.inputs), (copy.graph.output, graph.outputs)):
        del infos[:]
        for port in ports:
            code = helper.np_dtype_to_tensor_dtype(port.tensor.dtype)
            infos.append(helper.make_tensor_value_info(port.name, code, port.shape))
    copy.ir_version = max(copy.ir_version, onnx.IR_VERSION_2020_5_8)
    if opset_versions(copy).get("", _LEAST_OPSET) < _LEAST_OPSET:
        return version_converter.convert_version(copy, _LEAST_OPSET)
    return copy


def _calibrated(runtime: Any, model: onnx.ModelProto, frames: _Frames) -> onnx.ModelProto:
    tools, remaining = runtime.quantization, iter(frames)
    with tempfile.TemporaryDirectory() as folder:
        original, folded, quantised = (Path(folder, f"{n}.onnx") for n in ("a", "b", "c"))
        onnx.save(model, original)
        # Folds batch normalisation and biases into the products, so they are quantised as one.
        tools.quant_pre_process(original, folded, skip_symbolic_shape=True)
        tools.quantize_static(
            folded,
            quantised,
            SimpleNamespace(get_next=lambda: next(remaining, None)),
            quant_format=tools.QuantFormat.QDQ,
            per_channel=True,
            activation_type=tools.QuantType.QInt8,
            weight_type=tools.QuantType.QInt8,
            # A float bias folds into the requantiser at no cost, and loses no precision.
            extra_options={"QuantizeBias": False, "QDQDisableWeightAdjustForInt32Bias": True},
        )
        return onnx.load(quantised)


def _answers(model: onnx.ModelProto, frames: _Frames) -> dict[str, Array]:
    from onnx_fpga.tools.verification.sessions import onnxruntime_session  # Slow to import.

    session = onnxruntime_session(model)
    results = zip(*(session.run(None, frame) for frame in frames))
    return {out.name: np.array(x, np.float64) for out, x in zip(session.get_outputs(), results)}


def _accuracy(answers: Mapping[str, Array], labels: ArrayLike) -> float:
    chosen, wanted = next(iter(answers.values())).argmax(axis=-1).ravel(), np.ravel(labels)
    if wanted.dtype.kind not in "biuf":
        raise InputError(
            "labels must be class numbers: positions along the first output's last axis"
        )
    if chosen.size != wanted.size:
        raise InputError(f"there are {wanted.size} labels for {chosen.size} samples")
    return float(np.mean(chosen == wanted))


def _relative_error(got: Array, want: Array) -> float:
    return float(np.linalg.norm(got - want) / (np.linalg.norm(want) or 1))
