"""
A custom op, and a bug in it
============================

Gives an op hardware of your own from a few lines of Python, and lets ``verify`` find a mistake.
The model's Snake activation is ``x + sin(alpha * x)**2 / alpha``.
"""

# %%
# The model
# ---------
# It defines Snake as an ONNX function, which is what the reference runs. The compiler could expand
# that function too, but a registered op takes its place.

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import onnx.parser

import onnx_fpga
from onnx_fpga import Value, call_op, register_op

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21, "com.example" : 1]>
    wave (float[256] x) => (float[256] y) {
        [mirror] mirrored = Abs(x)
        [snake] waved = com.example.Snake <alpha = 3.0> (mirrored)
        [root] y = Sqrt(waved)
    }
    <domain: "com.example", opset_import: ["" : 21]>
    Snake <alpha> (x) => (y) {
        a = Constant <value_float: float = @alpha> ()
        angle = Mul(x, a)
        wave = Sin(angle)
        squared = Mul(wave, wave)
        ripple = Div(squared, a)
        y = Add(x, ripple)
    }
""")
x = np.linspace(-4, 4, 256, dtype=np.float32)

# %%
# A first attempt
# ---------------
# An op's function takes the node's inputs by position and its attributes by keyword. This one
# forgets to divide. The output is wrong, and ``verify`` traces that back to the node.


@register_op("Snake", domain="com.example")
def hasty_snake(x: Value, *, alpha: float) -> Value:
    wave = call_op("Sin", x * alpha)
    return x + wave * wave


hasty, blamed = onnx_fpga.compile(model), None
try:
    hasty.verify(x, runner="simulator")
except onnx_fpga.MismatchError as mismatch:
    print(mismatch)
    blamed = mismatch.tensor
assert blamed == "waved", "verify missed the mistake"

# %%
# The fix
# -------
# The op fuses with its neighbours into a single kernel.


@register_op("Snake", domain="com.example")
def snake(x: Value, *, alpha: float) -> Value:
    wave = call_op("Sin", x * alpha)
    return x + wave * wave * (1 / alpha)


design = onnx_fpga.compile(model)
print(design.verify(x, runner="simulator"))
assert [layer.engine for layer in design.report().layers] == ["Reader", "Map", "Writer"]

# %%
# Draw
# ----

figure, axis = plt.subplots(figsize=(7, 4), layout="constrained")
exact = np.sqrt(abs(x) + np.sin(3 * x) ** 2 / 3)
axis.plot(x, exact, color="lightgray", linewidth=7, label="numpy")
axis.plot(x, hasty(x, runner="simulator"), "--", color="tab:red", label="First attempt")
axis.plot(x, design(x, runner="simulator"), color="tab:blue", label="Fixed")
axis.set(title="A custom op as an FPGA kernel", xlabel="x", ylabel="y")
axis.legend()

picture = Path("build/custom_op.png")
picture.parent.mkdir(exist_ok=True)
figure.savefig(picture)
print(f"Both attempts are drawn in {picture}")
