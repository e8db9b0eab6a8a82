"""Runs a design and a reference on the same frames, and explains a mismatch."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np
import onnx
from numpy.typing import ArrayLike

from onnx_fpga.codegen.program import Program, TensorSpec
from onnx_fpga.compiler import Compiled, PassHook
from onnx_fpga.errors import Error, InputError, MismatchError, ModelError
from onnx_fpga.frontend import ModelSource
from onnx_fpga.frontend.inputs import declared_type
from onnx_fpga.frontend.loading import load_model
from onnx_fpga.frontend.structure import label
from onnx_fpga.ir.types import Array
from onnx_fpga.runtime.frames import check_feeds, join
from onnx_fpga.runtime.runners import Runners, default_runner
from onnx_fpga.tools.verification.bisection import first_difference
from onnx_fpga.tools.verification.comparison import Comparison, Verification, compare
from onnx_fpga.tools.verification.probe import build_probe
from onnx_fpga.tools.verification.reference import Reference

# More than one, to catch state that leaks from a frame into the next.
_SEEDED_FRAMES = 3


@dataclass(frozen=True)
class _Trial:
    """What the design and all of its probes are held to."""

    feeds: Mapping[str, Array]
    reference: Reference
    tolerance: float | None

    def compare(self, runners: Runners, runner: str) -> list[Comparison]:
        design = runners.code.program
        answers = self.reference.answers([spec.name for spec in design.outputs])
        results, comparisons = runners.run(self.feeds, runner), []
        for spec in design.outputs:
            got, want = np.asarray(results[spec.name]), answers[spec.name]
            if want.shape[1:] == spec.shape:
                want = join(spec, want)
            if want.size and np.isnan(want.astype(np.float64)).all():
                message = f"{spec.name!r} is all NaN on these inputs, so they prove little"
                warnings.warn(message, stacklevel=4)
            comparisons.append(compare(spec.name, got, want, self.tolerance))
        return comparisons


def verify(
    compiled: Compiled,
    passes: PassHook | None,
    runners: Runners,
    source: ModelSource,
    inputs: ArrayLike | Mapping[str, ArrayLike] | None,
    runner: str,
    tolerance: float | None,
) -> Verification:
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < math.inf):
        raise InputError(f"tolerance is {tolerance!r}: use a finite number, 0 or more")
    design, model = compiled.code.program, load_model(source)
    _require_same_ports(design, model.graph)
    if inputs is None:
        inputs = _seeded(design.inputs, model.graph)
    elif not isinstance(inputs, Mapping):
        inputs = {spec.name: inputs for spec in design.inputs[:1]}
    frames, count = check_feeds(design.inputs, inputs)
    if not count:
        raise InputError("verify needs at least one frame")
    feeds = {name: np.asarray(value) for name, value in inputs.items()}
    trial = _Trial(feeds, Reference(model, frames, count), tolerance)
    outputs = trial.compare(runners, runner)
    if wrong := [output for output in outputs if output.wrong]:
        raise _explained(
            partial(build_probe, compiled, passes, model), model, trial, runner, wrong[0]
        )
    return Verification(trial.reference.name, runner, count, tuple(outputs))


def _require_same_ports(design: Program, graph: onnx.GraphProto) -> None:
    ours = [sorted(spec.name for spec in side) for side in (design.inputs, design.outputs)]
    weights = {t.name for t in (*graph.initializer, *(s.values for s in graph.sparse_initializer))}
    inputs, outputs = ({info.name for info in side} for side in (graph.input, graph.output))
    if (theirs := [sorted(inputs - weights), sorted(outputs)]) != ours:
        raise ModelError(
            f"the model maps {theirs[0]} to {theirs[1]}, but the design maps {ours[0]} to "
            f"{ours[1]}; give the model that the design was compiled from"
        )


def _seeded(specs: Sequence[TensorSpec], graph: onnx.GraphProto) -> dict[str, Array]:
    """Normal floats, and bytes over their whole range. Other integers may be indices, or narrower
    than their port, so they are 0 or 1."""
    random, feeds = np.random.default_rng(0), {}
    infos = {info.name: info for info in graph.input}
    for spec in specs:
        shape = (_SEEDED_FRAMES * spec.shape[0], *spec.shape[1:]) if spec.shape else ()
        if np.dtype(spec.dtype).kind == "f":
            values: Array = random.standard_normal(shape)
        else:
            is_byte = declared_type(infos[spec.name]).name in ("int8", "uint8")
            values = random.integers(256 if is_byte else 2, size=shape)
        feeds[spec.name] = np.asarray(values).astype(spec.dtype)
    return feeds


def _explained(
    probe: Callable[[list[str]], Compiled],
    model: onnx.ModelProto,
    trial: _Trial,
    runner: str,
    output: Comparison,
) -> MismatchError:
    headline = f"output {output.tensor!r} on the {runner} differs from {trial.reference.name}"
    # A probe has no bitstream.
    probe_runner = default_runner() if runner == "board" else runner
    seen: dict[str, Comparison] = {}
    hidden: list[str] = []

    def differs(tensor: str) -> bool | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                (seen[tensor],) = trial.compare(
                    Runners((cut := probe([tensor])).code, cut.report), probe_runner
                )
        except Error:
            hidden.append(tensor)
            return None
        return bool(seen[tensor].wrong)

    if differs(output.tensor) is False:
        return MismatchError(
            f"{headline}: {output}.\nA new build of that output alone agrees on the "
            f"{probe_runner}, so no tensor can be blamed. Check that the design was compiled from "
            "this model",
            output.tensor,
            output.error,
        )
    culprit = first_difference(model.graph, list(trial.feeds), output.tensor, differs)
    first = seen.get(culprit, output)
    lines = [f"{headline}: {output}.", *_blame(model.graph, first)]
    if hidden:
        lines.append(f"These tensors could not be seen: {', '.join(map(repr, hidden))}.")
    return MismatchError("\n".join(lines), first.tensor, first.error)


def _blame(graph: onnx.GraphProto, first: Comparison) -> list[str]:
    node = next((node for node in graph.node if first.tensor in node.output), None)
    maker = f", from node {label(node)!r} ({node.op_type})" if node else ""
    lines = [f"The first tensor that differs is {first.tensor!r}{maker}: {first}."]
    if node and node.op_type == "QuantizeLinear" and first.error == 1:
        lines.append(
            "One step on a few values is a tie that the reference's float32 sums round the other "
            "way; a larger tolerance allows for it."
        )
    return lines
