"""Proves that a batch of any size may be run one sample at a time.

The model is lowered for one sample and again for SAMPLES, and each node's results are compared. By
induction over the nodes, every tensor is one of these for any number of samples:

- the same whatever the batch;
- the samples' own results, side by side within one axis (`samples.py`);
- a constant that holds multiples of the number of samples (`batch_sizes.py`).

Two sizes stand for all because only the third kind, and the bounds of a slice, let a node tell one
size from another.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from onnx_fpga.errors import Error
from onnx_fpga.frontend.batches.samples import SAMPLES, Samples
from onnx_fpga.frontend.batches.sizes import BatchSizes
from onnx_fpga.frontend.model.structure import attributes, subgraphs
from onnx_fpga.frontend.registry import USER_OPS, canonical_domain
from onnx_fpga.frontend.values.builder import current
from onnx_fpga.frontend.values.containers import Item, unpacked
from onnx_fpga.frontend.values.value import Value, integers
from onnx_fpga.ir.graph import Node, Port, Tensor
from onnx_fpga.ir.shape import Shape

# The position of the input that says how large the result is.
_SIZE_INPUTS = {"ConstantOfShape": 0, "Reshape": 1, "Expand": 1, "Tile": 1, "Slice": 2, "Resize": 3}
# Where a result of these grows with the batch though its input does not, each sample gets the same.
_REPEATERS = frozenset({"ConstantOfShape", "Expand", "Tile", "Dropout"})
# Exporters write an open end as this or more.
_OPEN_END = 2**31 - 1

_MIXES = "it mixes samples, or treats them by their place"
_COUNTS = "it depends on the number of samples"


class Unproved(Error):
    """The samples of a batch may not be independent."""


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise Unproved(problem)


@dataclass(frozen=True)
class _Lowered:
    op_type: str
    results: Sequence[Item]
    primitives: Sequence[Node]


class Recording:
    """Watches the lowering for one sample."""

    def __init__(self) -> None:
        self.nodes: list[_Lowered] = []
        self._seen = 0

    @property
    def has_loop(self) -> bool:
        return any(node.op_type in ("Loop", "Scan") for node in self.nodes)

    def __call__(
        self, node: onnx.NodeProto, inputs: Sequence[Item | None], results: list[Item]
    ) -> list[Item]:
        self.nodes.append(_Lowered(node.op_type, results, current().made_since(self._seen)))
        self._seen += len(self.nodes[-1].primitives)
        return results


class Proof:
    """Watches the lowering for SAMPLES samples, and raises `Unproved` at the first doubt."""

    def __init__(self, alone: Recording, batched: Iterable[Port]) -> None:
        # Its rows name their batch. To find that out, all of its rounds would be unrolled.
        has_boxes = any(node.op_type == "NonMaxSuppression" for node in alone.nodes)
        _require(not has_boxes, "NonMaxSuppression lists the boxes of all samples together")
        self._alone, self._seen = iter(alone.nodes), 0
        self._samples, self._sizes = Samples(), BatchSizes()
        for port in batched:
            self._samples.lay_along(port.tensor, 0)

    def __call__(
        self, node: onnx.NodeProto, inputs: Sequence[Item | None], results: list[Item]
    ) -> list[Item]:
        alone, primitives = next(self._alone, None), current().made_since(self._seen)
        if alone is None or alone.op_type != node.op_type:
            raise Unproved(_COUNTS)
        self._seen += len(primitives)
        self._samples.follow(primitives)
        self._check_bounds(node, inputs)
        if any(subgraphs(node)) or (canonical_domain(node.domain), node.op_type) in USER_OPS:
            # These can come by the number of samples other than through an input.
            _require(_constants(primitives) <= _constants(alone.primitives), _COUNTS)
        return [
            self._checked(node, inputs, old, new) if name else new
            for name, old, new in zip(node.output, alone.results, results)
        ]

    def check_output(self, port: Port) -> None:
        stride = self._samples.strides.get(port.tensor)
        _require(
            stride == port.shape.size // SAMPLES and self._samples.axis(port.tensor) == 0,
            f"output {port.name!r} does not hold one sample after another along axis 0",
        )

    def _checked(
        self, node: onnx.NodeProto, inputs: Sequence[Item | None], alone: Item, result: Item
    ) -> Item:
        olds, news = unpacked([alone]), unpacked([result])
        _require(len(olds) == len(news), _COUNTS)
        counted = {position for position, item in enumerate(inputs) if item in self._sizes}
        only_sizes = counted <= {_SIZE_INPUTS.get(node.op_type)}
        for old, new in zip(olds, news):
            _require(new.tensor not in self._samples.mixed, _MIXES)
            axis = _grown_axis(old.shape, new.shape)
            if new.tensor in self._samples.strides:
                _require(only_sizes, _COUNTS)
                _require(axis is not None and axis == self._samples.axis(new.tensor), _MIXES)
            elif axis is not None and node.op_type in _REPEATERS and only_sizes:
                # As a constant it would be folded, out of sight, by whatever reads it.
                stand_in = Tensor(new.dtype, new.shape)
                self._samples.lay_along(stand_in, axis)
                return Value(stand_in)
            elif new.constant is None:
                _require(old.shape == new.shape and not counted, _COUNTS)
            else:
                _require(self._sizes.follow(node.op_type, unpacked(inputs), old, new), _COUNTS)
        return result

    def _check_bounds(self, node: onnx.NodeProto, inputs: Sequence[Item | None]) -> None:
        """A cut that spares a small batch may not spare a large one."""
        if node.op_type not in ("Slice", "SplitToSequence"):
            return
        x = unpacked(inputs)[0]
        samples_axis = self._samples.axis(x.tensor)
        given = attributes(node)
        if node.op_type == "SplitToSequence":
            _require(given.get("axis", 0) % x.rank != samples_axis, _MIXES)
            return
        given |= {k: v for k, v in zip(("starts", "ends", "axes"), inputs[1:]) if v is not None}
        starts, ends = integers(given["starts"], "starts"), integers(given["ends"], "ends")
        axes = integers(given.get("axes", range(len(starts))), "axes")
        grows = np.zeros(len(ends), bool)
        if given["ends"] in self._sizes:
            grows = self._sizes.multiples(given["ends"]).ravel()
        for axis, start, end, end_grows in zip(axes, starts, ends, grows):
            if axis % x.rank == samples_axis:
                _require(start == 0 and (end_grows or end >= _OPEN_END), _MIXES)
            else:
                _require(not end_grows, _COUNTS)


def _grown_axis(alone: Shape, shape: Shape) -> int | None:
    """The one axis that grows with the batch, if all others stay."""
    changed = [axis for axis, (old, new) in enumerate(zip(alone, shape)) if old != new]
    if len(alone) != len(shape) or len(changed) != 1:
        return None
    return changed[0] if shape[changed[0]] == alone[changed[0]] * SAMPLES else None


def _constants(nodes: Iterable[Node]) -> set[bytes]:
    tensors = (tensor for node in nodes for tensor in node.inputs)
    return {np.unique(tensor.value).tobytes() for tensor in tensors if tensor.value is not None}
