"""Runs a design and a reference on the same frames, and explains a mismatch."""

import math
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike

from onnx_fpga.codegen.program import Program, TensorSpec
from onnx_fpga.compiler import Compiled
from onnx_fpga.errors import Error, InputError, MismatchError, ModelError
from onnx_fpga.frontend import ModelSource
from onnx_fpga.frontend.model.inputs import declared_type, with_constants
from onnx_fpga.frontend.model.loading import load_model
from onnx_fpga.frontend.model.structure import label, needed_in_order, reads, selects_boxes
from onnx_fpga.frontend.values.checks import ZERO_DIVISOR
from onnx_fpga.ir.types import Array
from onnx_fpga.options import PassHook
from onnx_fpga.runtime.frames import check_feeds, join, join_boxes, seeded_feeds
from onnx_fpga.runtime.runners import Runners, default_runner
from onnx_fpga.verification.bisection import first_difference
from onnx_fpga.verification.comparison import Comparison, Verification, compare
from onnx_fpga.verification.probe import build_probe
from onnx_fpga.verification.reference import Reference
from onnx_fpga.verification.single_nodes import INTEGER_PRODUCTS
from onnx_fpga.verification.ties import may_round, with_roundings_exposed

# More than one, to catch state that leaks from a frame into the next.
_SEEDED_FRAMES = 3
# Builds and runs the part of the design that makes some tensors.
_Probe: TypeAlias = Callable[[Sequence[str]], tuple[Program, dict[str, Array]]]


@dataclass(frozen=True)
class _Trial:
    """What the design and all of its probes are held to."""

    feeds: Mapping[str, Array]
    reference: Reference
    tolerance: float | None
    selects_boxes: bool

    def compare(self, design: Program, results: Mapping[str, Array]) -> list[Comparison]:
        answers = self.reference.answers([spec.name for spec in design.outputs])
        comparisons = []
        for spec in design.outputs:
            got, frames = np.asarray(results[spec.name]), answers[spec.name]
            if spec.padded_batches:
                want = join_boxes(spec.padded_batches, frames)
            elif all(frame.shape == spec.shape for frame in frames):
                want = join(spec, np.stack(frames))
            else:
                want = np.concatenate(frames, axis=None)
                if self.selects_boxes:  # What is made from the padding has no counterpart.
                    got = _cropped(got.reshape(len(frames), *spec.shape), frames)
            if want.size and np.isnan(want.astype(np.float64)).all():
                message = f"{spec.name!r} is all NaN on these inputs, so they prove little"
                warnings.warn(message, stacklevel=4)
            comparisons.append(compare(spec.name, got, want, self.tolerance))
        return comparisons


def _cropped(frames: Array, likes: Sequence[Array]) -> Array:
    """The elements of each frame that lie within the shape of its like, in one list."""
    extents = (np.atleast_1d(like).shape[: frames.ndim - 1] for like in likes)
    return np.concatenate([x[*map(slice, own)] for x, own in zip(frames, extents)], axis=None)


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
    constants = {c.name: np.reshape(c.values, c.shape) for c in design.constants}
    _require_same_ports(design, model.graph)
    model = with_constants(model, constants)
    if inputs is None:
        inputs = _seeded(design.inputs, model.graph, design.trial_frames(_SEEDED_FRAMES))
        if any(ZERO_DIVISOR in fault for fault in design.faults):
            inputs = {n: x + (x == 0) if x.dtype.kind in "iu" else x for n, x in inputs.items()}
    elif not isinstance(inputs, Mapping):
        inputs = {spec.name: inputs for spec in design.inputs[:1]}
    frames, count = check_feeds(design.inputs, inputs, design.single_frame)
    if not count:
        raise InputError("verify needs at least one frame")
    feeds = {name: np.asarray(value) for name, value in inputs.items()}
    trial = _Trial(
        feeds, Reference(model, frames, count, design.state), tolerance, selects_boxes(model)
    )
    runners.reset()
    results = runners.run(feeds, runner)
    runners.reset()
    outputs = trial.compare(design, results)

    def probe(tensors: Sequence[str]) -> tuple[Program, dict[str, Array]]:
        cut = build_probe(compiled, passes, model, tensors)
        return cut.code.program, Runners(cut.code, cut.report).run(feeds, _probe_runner(runner))

    if any(output.wrong for output in outputs) and _is_quantised(
        model := with_roundings_exposed(model)
    ):
        # The probe only says which way ties went. It is still the design's outputs that must agree.
        rounded = _rounded_tensors(
            probe, model.graph, [*feeds, *(kept.name for kept in design.state)]
        )
        trial = replace(trial, reference=Reference(model, frames, count, design.state, rounded))
        outputs = trial.compare(design, results)
    if wrong := [output for output in outputs if output.wrong]:
        raise _explained(probe, model, trial, runner, wrong[0])
    ties = tuple(trial.reference.ties.values())
    return Verification(trial.reference.name, runner, count, tuple(outputs), ties)


def _probe_runner(runner: str) -> str:
    """A probe has no bitstream."""
    return default_runner() if runner == "board" else runner


def _is_quantised(model: onnx.ModelProto) -> bool:
    return any(may_round(node) or node.op_type in INTEGER_PRODUCTS for node in model.graph.node)


def _rounded_tensors(
    probe: _Probe, graph: onnx.GraphProto, inputs: Collection[str]
) -> dict[str, Array]:
    """The design's own values of what is rounded at run time, or none if they cannot be seen."""
    varying, tensors = set(inputs), list[str]()
    for node in needed_in_order(graph.node, [info.name for info in graph.output]):
        if reads(node) & varying:
            varying.update(node.output)
            tensors += node.output[:1] if may_round(node) else []
    try:
        with warnings.catch_warnings(action="ignore"):
            return probe(tensors)[1] if tensors else {}
    except Error:
        return {}


def _require_same_ports(design: Program, graph: onnx.GraphProto) -> None:
    ours = [sorted(spec.name for spec in side) for side in (design.inputs, design.outputs)]
    weights = {t.name for t in (*graph.initializer, *(s.values for s in graph.sparse_initializer))}
    inputs, outputs = ({info.name for info in side} for side in (graph.input, graph.output))
    # A constant may stand for an input, or for a weight that the model lists as one.
    fixed = {constant.name for constant in design.constants}
    ours[0] = sorted({*ours[0], *fixed, *(kept.name for kept in design.state)})
    ours[1] = sorted({*ours[1], *(kept.output for kept in design.state)})
    theirs = [sorted(inputs - (weights - fixed)), sorted(outputs)]
    # With `outputs=`, a design may end at any of the model's tensors.
    tensors = inputs | weights | {name for node in graph.node for name in node.output}
    if theirs[0] != ours[0] or not tensors.issuperset(ours[1]):
        raise ModelError(
            f"the model maps {theirs[0]} to {theirs[1]}, but the design maps {ours[0]} to "
            f"{ours[1]}; give the model that the design was compiled from"
        )


def _seeded(specs: Sequence[TensorSpec], graph: onnx.GraphProto, frames: int) -> dict[str, Array]:
    infos = {info.name: info for info in graph.input}
    whole_bytes = [s.name for s in specs if declared_type(infos[s.name]).name in ("int8", "uint8")]
    return seeded_feeds(specs, frames, whole_bytes)


def _explained(
    probe: _Probe, model: onnx.ModelProto, trial: _Trial, runner: str, output: Comparison
) -> MismatchError:
    headline = f"output {output.tensor!r} on the {runner} differs from {trial.reference.name}"
    seen: dict[str, Comparison] = {}
    hidden: list[str] = []

    def differs(tensor: str) -> bool | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                (seen[tensor],) = trial.compare(*probe([tensor]))
        except Error:
            hidden.append(tensor)
            return None
        return bool(seen[tensor].wrong)

    if differs(output.tensor) is False:
        return MismatchError(
            f"{headline}: {output}.\nA new build of that output alone agrees on the "
            f"{_probe_runner(runner)}, so no tensor can be blamed. Check that the design was "
            "compiled from this model",
            output.tensor,
            output.error,
        )
    culprit = first_difference(model.graph, trial.reference.inputs, output.tensor, differs)
    first = seen.get(culprit, output)
    lines = [f"{headline}: {output}.", *_blame(model.graph, first)]
    if hidden:
        lines.append(f"These tensors could not be seen: {', '.join(map(repr, hidden))}.")
    return MismatchError("\n".join(lines), first.tensor, first.error)


def _blame(graph: onnx.GraphProto, first: Comparison) -> list[str]:
    node = next((node for node in graph.node if first.tensor in node.output), None)
    maker = f", from node {label(node)!r} ({node.op_type})" if node else ""
    lines = [f"The first tensor that differs is {first.tensor!r}{maker}: {first}."]
    if node and may_round(node):
        lines.append("They could not be shown to lie on a rounding tie.")
    return lines
