"""A model's tensors, as computed by something other than this compiler."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend.inputs import declared_type
from onnx_fpga.ir.types import Array

_FATAL_ONLY = 4


class Reference:
    """onnxruntime where it is installed and runs the model, else onnx's reference evaluator.

    `frames` are the inputs, each with a leading frame axis, and so are the answers.
    """

    def __init__(self, model: onnx.ModelProto, frames: Mapping[str, Array], count: int) -> None:
        self._model = onnx.ModelProto()
        self._model.CopyFrom(model)
        graph = self._model.graph
        # The design's shapes may override those that the file declares.
        del graph.value_info[:]
        typed = {}
        for info in (info for info in graph.input if info.name in frames):
            array, code = frames[info.name], info.type.tensor_type.elem_type
            typed[info.name] = array.astype(declared_type(info))
            info.CopyFrom(helper.make_tensor_value_info(info.name, code, array.shape[1:]))
        self._feeds = [{name: x[n, ...] for name, x in typed.items()} for n in range(count)]
        self._expose([info.name for info in graph.output])
        self.name = f"onnx {onnx.__version__}'s reference evaluator"
        self._open: Any = ReferenceEvaluator
        with contextlib.suppress(Exception):  # onnxruntime's errors share no narrower base.
            import onnxruntime

            # It loads some models that it cannot be fed, such as those with 4-bit inputs.
            onnxruntime_session(self._model).run(None, self._feeds[0])
            self.name, self._open = f"onnxruntime {onnxruntime.__version__}", onnxruntime_session

    def answers(self, tensors: Sequence[str]) -> dict[str, Array]:
        self._expose(tensors)
        try:
            session = self._open(self._model)
            with np.errstate(all="ignore"):
                results = [session.run(None, feeds) for feeds in self._feeds]
            return {name: np.stack(frames) for name, frames in zip(tensors, zip(*results))}
        except Exception as error:  # Neither reference has a narrower base for its errors.
            raise UnsupportedError(
                f"{self.name} cannot run the model on these inputs, so there is nothing to compare "
                "with. Give inputs that the model accepts, and define any custom op as a function "
                f"in the model. It said: {str(error).partition(chr(10))[0][:300]}"
            ) from error

    def _expose(self, tensors: Sequence[str]) -> None:
        del self._model.graph.output[:]
        self._model.graph.output.extend(map(helper.make_empty_tensor_value_info, tensors))


def onnxruntime_session(model: onnx.ModelProto) -> Any:
    """A session that runs the nodes as they are written."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Its fused integer kernels saturate on some processors.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
