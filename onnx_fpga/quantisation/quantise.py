"""From a float model and a few samples to a design in int8, or in fixed point of any width."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, inliner

from onnx_fpga.codegen.program import TensorSpec
from onnx_fpga.compiler import compile_graph
from onnx_fpga.design import Design, design_for
from onnx_fpga.errors import Error, InputError, ModelError, ScheduleError, missing_extra
from onnx_fpga.frontend import ModelSource
from onnx_fpga.frontend.model.inputs import with_constants
from onnx_fpga.frontend.model.loading import load_model
from onnx_fpga.ir.graph import Graph, Port
from onnx_fpga.options import Options, takes_options
from onnx_fpga.quantisation.cells import has_cell, with_cells_as_scans
from onnx_fpga.quantisation.editing import at_least_opset
from onnx_fpga.quantisation.formats import FixedPoint
from onnx_fpga.quantisation.judge import Judge
from onnx_fpga.quantisation.loops import has_loop
from onnx_fpga.quantisation.network import Frames, Network
from onnx_fpga.quantisation.widths import MOST_BITS, USUAL_BITS, Bits, Choice
from onnx_fpga.quantisation.writer import Widths, Writer, Written
from onnx_fpga.reporting.report import Report
from onnx_fpga.reporting.tables import format_table
from onnx_fpga.runtime.frames import check_feeds

__all__ = ["Quantisation", "quantise"]

# The first opset with a scale per channel.
_LEAST_OPSET = 13
# The first opset that quantises to 16 bits, and the first version of the format that has it.
_FIXED_POINT_OPSET, _FIXED_POINT_IR = 21, 10
_DEFAULTS = Options()


@dataclass(frozen=True)
class Quantisation:
    """A quantised design beside the float one. It prints as a table.

    `errors` gives each output's RMS error, relative to the RMS of the float model's. `accuracy`
    is the top-1 accuracy of (float, quantised), if there were labels. onnxruntime computes both,
    on the calibration samples. `float_report` is None if no float design meets the budget.

    A fixed-point design also has every width that was given or found, in the form that `quantise`
    takes, and in `ports` the format of each input and output that carries integer codes.
    """

    design: Design
    model: onnx.ModelProto = field(repr=False)
    float_report: Report | None
    errors: dict[str, float]
    accuracy: tuple[float, float] | None
    weight_bits: dict[str, int] = field(default_factory=dict)
    activation_bits: dict[str, int] = field(default_factory=dict)
    ports: dict[str, FixedPoint] = field(default_factory=dict)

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
        names = self.activation_bits | self.weight_bits
        heads = [reports[1].board.name, "float", "fixed point" if names else "int8"]
        widths = [[n, self.weight_bits.get(n, ""), self.activation_bits.get(n, "")] for n in names]
        below = [format_table(["Layer", "Weight bits", "Activation bits"], widths)] if names else []
        return "\n\n".join([format_table(heads, rows), *below])

    __repr__ = __str__


@takes_options
def quantise(
    model: ModelSource,
    samples: ArrayLike | Mapping[str, ArrayLike],
    labels: ArrayLike | None = None,
    options: Options = _DEFAULTS,
    *,
    weight_bits: Bits = None,
    activation_bits: Bits = None,
    power_of_two: bool = False,
    integer_ports: bool = False,
    integer_softmax: bool = False,
    min_accuracy: float | None = None,
    max_error: float | None = None,
) -> Quantisation:
    """Quantises a float model, and compiles it.

    `samples` are frames as `Design.run` takes them, or one array for a model with one input.
    `labels` are their classes, as positions along the last axis of the first output. With
    `state`, the samples follow each other. A `schedule` is for the quantised model's layers.

    With nothing more, the model becomes int8. Each argument from `weight_bits` on asks for fixed
    point instead, and so do state, a recurrent layer and a loop. Widths are one number, or numbers
    by the name of a product's node or of an input. Those that are not given are 8 or, with a goal,
    as narrow as that allows. The goals are `min_accuracy`, the share of samples whose top class is
    their label (without labels, the float model's top class), and `max_error`, a bound on each of
    `Quantisation.errors`.
    """
    runtime, proto = _onnxruntime(), load_model(model)
    graph, state = options.imported(proto), options.state or {}
    if growing := [kept.name for kept in graph.state if kept.most_frames]:
        raise ModelError(f"quantise takes no growing state; cut {growing[0]!r} with a Slice")
    frames, proto = _frames(graph, samples), with_constants(proto, options.constants)
    numbers = weight_bits, activation_bits, min_accuracy, max_error
    switches = power_of_two, integer_ports, integer_softmax
    with _blaming_onnxruntime():
        original = _prepared(proto, graph)
        judge = Judge(original, frames, state, labels, min_accuracy, max_error)
        is_asked = bool(state) or any(switches) or any(x is not None for x in numbers)
        if network := _network(original, frames, state, is_asked):
            writer = Writer(network, *switches)
            widths = _widths(writer, Choice(writer, weight_bits, activation_bits), judge)
            written = writer.write(widths)
        else:
            widths, written = Widths({}, {}), Written(_calibrated(runtime, original, frames), {})
        after = judge.answers(written)
    accuracy = None if labels is None else (judge.accuracy(judge.before), judge.accuracy(after))
    # The written model has the shapes and the constants in it.
    design = design_for(written.model, replace(options, shapes=None, constants=None))
    float_report = None
    with contextlib.suppress(ScheduleError):
        float_report = compile_graph(graph, replace(options, schedule=None)).report
    figures = float_report, judge.errors(after), accuracy
    bits = dict(widths.weights), dict(widths.activations)
    kept = {*state, *state.values()}
    ports = {name: form for name, form in written.ports.items() if name not in kept}
    return Quantisation(design, written.model, *figures, *bits, ports)


def _widths(writer: Writer, choice: Choice, judge: Judge) -> Widths:
    if not writer.owners and not any(writer.placement.sites):
        raise ModelError("the model has no float32 Conv, Gemm or MatMul to put in fixed point")
    if not judge.has_goal:
        return choice.uniform(USUAL_BITS)
    if widths := choice.narrowest(lambda widths: not judge.shortfall(writer.write(widths))):
        return widths
    raise InputError(
        f"no widths meet the goal. With {MOST_BITS} bits for each that was not given, "
        f"{judge.shortfall(writer.write(choice.uniform(MOST_BITS)))}"
    )


@contextlib.contextmanager
def _blaming_onnxruntime() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise ModelError(f"onnxruntime cannot quantise the model: {error}") from error


def _onnxruntime() -> Any:
    try:
        import onnxruntime.quantization
    except ImportError as error:
        raise missing_extra(f"quantise needs onnxruntime ({error})", "quantise") from None
    return onnxruntime


def _specs(ports: Sequence[Port]) -> list[TensorSpec]:
    return [TensorSpec(x.name, x.tensor.dtype.name, x.shape) for x in ports if not x.link]


def _frames(graph: Graph, samples: ArrayLike | Mapping[str, ArrayLike]) -> Frames:
    specs = _specs(graph.inputs)
    named = samples if isinstance(samples, Mapping) else {s.name: samples for s in specs[:1]}
    arrays, count = check_feeds(specs, named)
    if not count or not all(np.isfinite(array).all() for array in arrays.values()):
        raise InputError("calibration needs at least one sample, and no infinity or NaN")
    return [{s.name: np.array(arrays[s.name][n], s.dtype) for s in specs} for n in range(count)]


def _prepared(model: onnx.ModelProto, graph: Graph) -> onnx.ModelProto:
    """A copy with the compiled shapes, no weights among its inputs, and a recent enough opset."""
    copy = deepcopy(model)
    del copy.graph.value_info[:]
    starts = [TensorSpec(x.name, x.dtype, x.shape) for x in graph.state]
    ends = [TensorSpec(x.output, x.dtype, x.shape) for x in graph.state]
    for infos, specs in (
        (copy.graph.input, _specs(graph.inputs) + starts),
        (copy.graph.output, _specs(graph.outputs) + list({x.name: x for x in ends}.values())),
    ):
        del infos[:]
        for spec in specs:
            code = helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype))
            infos.append(helper.make_tensor_value_info(spec.name, code, spec.shape))
    copy.ir_version = max(copy.ir_version, onnx.IR_VERSION_2020_5_8)
    return at_least_opset(copy, _LEAST_OPSET)


def _network(
    model: onnx.ModelProto, frames: Frames, state: Mapping[str, str], is_asked: bool
) -> Network | None:
    """What is to become fixed point. Unless that was asked for, it is only a model with cycles,
    which onnxruntime's quantiser would leave in floats."""
    flat = inliner.inline_local_functions(model)
    if not (is_asked or has_cell(flat) or has_loop(flat)):
        return None
    try:
        flat = with_cells_as_scans(at_least_opset(flat, _FIXED_POINT_OPSET))
    except RuntimeError:  # ONNX cannot convert every op to a later opset.
        if is_asked:
            raise
        return None
    flat.ir_version = max(flat.ir_version, _FIXED_POINT_IR)
    network = Network(flat, frames, state)
    return network if is_asked or network.cycles else None


def _calibrated(runtime: Any, model: onnx.ModelProto, frames: Frames) -> onnx.ModelProto:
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
