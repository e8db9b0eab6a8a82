"""The two runtimes that a reference rests on."""

from typing import Any

import onnx

EVALUATOR = f"onnx {onnx.__version__}'s reference evaluator"
_FATAL_ONLY = 4


def onnxruntime_name() -> str:
    import onnxruntime

    return f"onnxruntime {onnxruntime.__version__}"


def onnxruntime_session(model: onnx.ModelProto) -> Any:
    """A session that runs the nodes as they are written."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Its fused integer kernels saturate on some processors.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    options.log_severity_level = _FATAL_ONLY
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
