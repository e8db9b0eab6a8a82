"""A model's tensors, as computed by something other than this compiler."""

import contextlib
import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend.model.inputs import declared_type
from onnx_fpga.frontend.model.loading import read_sparse_tensor
from onnx_fpga.frontend.model.structure import label, needed_in_order, reads
from onnx_fpga.ir.graph import State
from onnx_fpga.ir.types import Array
from onnx_fpga.verification.comparison import Ties
from onnx_fpga.verification.sessions import EVALUATOR, onnxruntime_name, onnxruntime_session
from onnx_fpga.verification.single_nodes import Feeds, SingleNodes
from onnx_fpga.verification.ties import Rounding, may_round


class Reference:
    """onnxruntime on the whole model, where it is installed and can run it. Else node by node.

    `frames` are the inputs, each with a leading frame axis. `rounded` holds a design's values for
    the tensors that are rounded. The reference then goes node by node, takes the design's side of
    every tie that it can show, and lists those in `ties`. It carries `state` from each frame to the
    next by itself.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        frames: Mapping[str, Array],
        count: int,
        state: Sequence[State] = (),
        rounded: Mapping[str, Array] | None = None,
    ) -> None:
        self._model, self._rounded = copy.deepcopy(model), rounded or {}
        self.ties: dict[str, Ties] = {}
        graph = self._model.graph
        # The design's shapes may override those that the file declares.
        del graph.value_info[:]
        self._state, typed = state, {}
        zeros = {x.name: np.broadcast_to(np.zeros((), x.dtype), (count, *x.shape)) for x in state}
        frames = {**frames, **zeros}
        self.inputs = list(frames)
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

    def answers(self, tensors: Sequence[str]) -> dict[str, list[Array]]:
        """Each tensor's value in every frame."""
        wanted = dict.fromkeys([*tensors, *(kept.output for kept in self._state)])
        try:
            with np.errstate(all="ignore"):
                results = self._frames(list(wanted))
            return {name: [np.asarray(own[name]) for own in results] for name in tensors}
        except Exception as error:  # Neither reference has a narrower base for its errors.
            raise UnsupportedError(
                f"{self.name} cannot run the model on these inputs, so there is nothing to compare "
                "with. Give inputs that the model accepts, and define any custom op as a function "
                f"in the model. It said: {str(error).partition(chr(10))[0][:300]}"
            ) from error

    def _frames(self, tensors: Sequence[str]) -> list[dict[str, Any]]:
        """Each frame's tensors, among them those asked for."""
        session = self._session(tensors) if self._runs_whole else None
        if not (session or self._state):
            return self._by_node(tensors, self._feeds, self._rounded, Counter())
        results: list[dict[str, Any]] = []
        count, ties = len(self._feeds), Counter[str]()
        for number, feeds in enumerate(self._feeds):
            if results:
                feeds = feeds | {x.name: x.taken_from(results[-1][x.output]) for x in self._state}
            if session:
                results.append(dict(zip(tensors, session.run(None, feeds))))
                continue
            rounded = {name: x.reshape(count, -1)[number] for name, x in self._rounded.items()}
            results += self._by_node(tensors, [feeds], rounded, ties)
        return results

    def _session(self, tensors: Sequence[str]) -> Any:
        del self._model.graph.output[:]
        self._model.graph.output.extend(map(helper.make_empty_tensor_value_info, tensors))
        return onnxruntime_session(self._model)

    def _by_node(
        self,
        tensors: Sequence[str],
        fed: Sequence[Feeds],
        rounded: Mapping[str, Array],
        ties: Counter[str],
    ) -> list[dict[str, Any]]:
        """`ties` counts them over all calls."""
        graph = self._model.graph
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        weights |= {s.values.name: read_sparse_tensor(s) for s in graph.sparse_initializer}
        frames: list[dict[str, Any]] = [{**weights, **feeds} for feeds in fed]
        nodes, varying = needed_in_order(graph.node, tensors), set(self._feeds[0])
        last_readers = {name: node for node in nodes for name in reads(node)}
        for node in nodes:
            sources, made = reads(node), list(filter(None, node.output))
            inputs = [{name: frame[name] for name in sources} for frame in frames]
            if sources & varying:
                varying.update(made)
                results = self._run(node, inputs, rounded, ties)
            else:
                results = self._run(node, inputs[:1], {}, ties) * len(frames)
            for frame, values in zip(frames, results):
                frame.update(zip(made, values))
                for name in sources.difference(tensors):
                    if last_readers[name] is node:
                        del frame[name]
        return frames

    def _run(
        self,
        node: onnx.NodeProto,
        inputs: Sequence[Feeds],
        rounded: Mapping[str, Array],
        ties: Counter[str],
    ) -> list[list[Any]]:
        results = [self._nodes.run(node, feeds) for feeds in inputs]
        if may_round(node):
            rounding, name = Rounding(self._nodes, node, inputs), node.output[0]
            taken = rounding.result
            if name in rounded:
                taken = rounding.following(rounded[name])
            ties[name] += int(((taken != rounding.result) & (taken == taken)).sum())
            if ties[name]:
                self.ties[name] = Ties(name, label(node), self._rounded[name].size, ties[name])
            for number, values in enumerate(results):
                values[0] = taken[number, ...]
        return results
