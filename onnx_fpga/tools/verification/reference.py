"""A model's tensors, as computed by something other than this compiler."""

import contextlib
import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend.inputs import declared_type
from onnx_fpga.frontend.loading import read_sparse_tensor
from onnx_fpga.frontend.structure import label, needed_in_order, reads
from onnx_fpga.ir.types import Array
from onnx_fpga.tools.verification.comparison import Ties
from onnx_fpga.tools.verification.sessions import EVALUATOR, onnxruntime_name, onnxruntime_session
from onnx_fpga.tools.verification.single_nodes import SingleNodes
from onnx_fpga.tools.verification.ties import Rounding, may_round


class Reference:
    """onnxruntime on the whole model, where it is installed and can run it. Else node by node.

    `frames` are the inputs, each with a leading frame axis, and so are the answers. `rounded` holds
    a design's values for the tensors that are rounded. The reference then goes node by node, takes
    the design's side of every tie that it can show, and lists those in `ties`.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        frames: Mapping[str, Array],
        count: int,
        rounded: Mapping[str, Array] | None = None,
    ) -> None:
        self._model, self._rounded = copy.deepcopy(model), rounded or {}
        self.ties: dict[str, Ties] = {}
        graph = self._model.graph
        # The design's shapes may override those that the file declares.
        del graph.value_info[:]
        typed = {}
        for info in (info for info in graph.input if info.name in frames):
            array, code = frames[info.name], info.type.tensor_type.elem_type
            typed[info.name] = array.astype(declared_type(info))
            info.CopyFrom(helper.make_tensor_value_info(info.name, code, array.shape[1:]))
        self._feeds = [{name: x[n, ...] for name, x in typed.items()} for n in range(count)]
        self._nodes, self._runs_whole = SingleNodes(self._model), False
        if rounded is None:
            with contextlib.suppress(Exception):  # onnxruntime's errors share no narrower base.
                # It loads some models that it cannot be fed, such as those with 4-bit inputs.
                self._session([info.name for info in graph.output]).run(None, self._feeds[0])
                self._runs_whole = True

    @property
    def name(self) -> str:
        if self._runs_whole:
            return onnxruntime_name()
        return " and ".join(sorted(self._nodes.used, reverse=True)) or EVALUATOR

    def answers(self, tensors: Sequence[str]) -> dict[str, Array]:
        try:
            with np.errstate(all="ignore"):
                if self._runs_whole:
                    session = self._session(tensors)
                    results = [session.run(None, feeds) for feeds in self._feeds]
                else:
                    results = [[own[name] for name in tensors] for own in self._by_node(tensors)]
            return {name: np.stack(frames) for name, frames in zip(tensors, zip(*results))}
        except Exception as error:  # Neither reference has a narrower base for its errors.
            raise UnsupportedError(
                f"{self.name} cannot run the model on these inputs, so there is nothing to compare "
                "with. Give inputs that the model accepts, and define any custom op as a function "
                f"in the model. It said: {str(error).partition(chr(10))[0][:300]}"
            ) from error

    def _session(self, tensors: Sequence[str]) -> Any:
        del self._model.graph.output[:]
        self._model.graph.output.extend(map(helper.make_empty_tensor_value_info, tensors))
        return onnxruntime_session(self._model)

    def _by_node(self, tensors: Sequence[str]) -> list[dict[str, Any]]:
        """Each frame's tensors, among them those asked for."""
        graph = self._model.graph
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        weights |= {s.values.name: read_sparse_tensor(s) for s in graph.sparse_initializer}
        frames: list[dict[str, Any]] = [weights | feeds for feeds in self._feeds]
        nodes, varying = needed_in_order(graph.node, tensors), set(self._feeds[0])
        last_readers = {name: node for node in nodes for name in reads(node)}
        for node in nodes:
            sources, made = reads(node), list(filter(None, node.output))
            inputs = [{name: frame[name] for name in sources} for frame in frames]
            if sources & varying:
                varying.update(made)
                results = self._run(node, inputs)
            else:
                results = self._run(node, inputs[:1]) * len(frames)
            for frame, values in zip(frames, results):
                frame.update(zip(made, values))
                for name in sources.difference(tensors):
                    if last_readers[name] is node:
                        del frame[name]
        return frames

    def _run(self, node: onnx.NodeProto, inputs: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
        results = [self._nodes.run(node, feeds) for feeds in inputs]
        if may_round(node):
            rounding, name = Rounding(self._nodes, node, inputs), node.output[0]
            taken = rounding.result
            if name in self._rounded:
                taken = rounding.following(self._rounded[name])
            if ties := int(((taken != rounding.result) & (taken == taken)).sum()):
                self.ties[name] = Ties(name, label(node), taken.size, ties)
            for number, values in enumerate(results):
                values[0] = taken[number, ...]
        return results
