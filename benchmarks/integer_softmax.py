"""How far the integer Softmax is from the float one. onnxruntime runs both, and a design gives
the same bits as it does for the integer form.

    python benchmarks/integer_softmax.py
"""

import numpy as np
import onnx

import onnx_fpga
from onnx_fpga.ir.types import Array
from onnx_fpga.reporting.tables import format_table
from onnx_fpga.verification.sessions import onnxruntime_session

ROWS = 2000


def softmax(dtype: str, classes: int, scale: float) -> onnx.ModelProto:
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21]>
        g ({dtype}[{ROWS}, {classes}] x) => (float[{ROWS}, {classes}] y)
        <float scale = {{{scale:f}}}> {{ d = DequantizeLinear(x, scale) y = Softmax(d) }}""")


def scores(dtype: str, classes: int, scale: float) -> Array:
    """Rows of normal scores, from nearly flat to sharply peaked."""
    random, limits = np.random.default_rng(0), np.iinfo(dtype)
    values = random.standard_normal((ROWS, classes)) * np.geomspace(0.1, 8, ROWS)[:, None]
    return np.asarray(np.rint(values / scale).clip(limits.min, limits.max), dtype)


def main() -> None:
    rows = []
    for dtype, scales in ("int8", (0.02, 0.1, 0.5)), ("int16", (0.0003, 0.001, 0.004)):
        for classes in 2, 10, 1000:
            errors = []
            for scale in scales:
                model, feeds = softmax(dtype, classes, scale), {"x": scores(dtype, classes, scale)}
                pair = model, onnx_fpga.with_integer_softmax(model)
                want, got = (onnxruntime_session(each).run(None, feeds)[0] for each in pair)
                errors.append(abs(got - want))
            rows.append([dtype, classes, f"{np.max(errors):.4f}", f"{np.mean(errors):.6f}"])
    print(format_table(["Input", "Classes", "Largest error", "Mean error"], rows))


if __name__ == "__main__":
    main()
