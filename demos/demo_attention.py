"""
Attention
=========

Attention multiplies two tensors that are both known only at run time, with a softmax between. Here
it serves as a memory: noisy digits are the queries, and clean ones the keys and the values.
"""

# %%
# Compile
# -------
# The two products become a kernel each, and the softmax a few small kernels between them.

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import onnx.parser

import onnx_fpga

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 21]>
    attention (float[10, 784] queries, float[10, 784] memory)
        => (float[10, 784] recalled, float[10, 10] weights)
    {
        [normalise] unit = LpNormalization <axis = 1> (memory)
        [keys] keys = Transpose(unit)
        [match] scores = MatMul(queries, keys)
        [softmax] weights = Softmax(scores)
        [recall] recalled = MatMul(weights, memory)
    }
""")
design = onnx_fpga.compile(model, dsps=128)
print(design.report())

# %%
# Run and check
# -------------

# A notebook has no __file__, and runs in the demo's folder.
digits = np.load(Path(globals().get("__file__", "demo_attention.py")).parent / "data/digits.npz")
_, one_of_each = np.unique(digits["labels"], return_index=True)
memory = digits["images"][one_of_each].reshape(10, 784).astype(np.float32) / 255

random = np.random.default_rng(0)
wanted = random.permutation(10)
queries = memory[wanted] + random.normal(0, 0.6, memory.shape).astype(np.float32)

print(design.verify({"queries": queries, "memory": memory}, runner="simulator"))
recalled, weights = design(queries, memory, runner="simulator")
assert (weights.argmax(axis=1) == wanted).all(), "a query recalled the wrong digit"

# %%
# Draw
# ----

figure, axes = plt.subplot_mosaic(
    "qw;rw", figsize=(10, 3.6), width_ratios=[5, 2], layout="constrained"
)
for key, title, images in (("q", "Noisy queries", queries), ("r", "Recalled", recalled)):
    axes[key].imshow(np.hstack(images.reshape(10, 28, 28)), cmap="gray_r")
    axes[key].set(title=title, xticks=[], yticks=[])
axes["w"].imshow(weights, cmap="Blues")
axes["w"].set(title="Attention weights", xlabel="Digit in memory", ylabel="Query")

picture = Path("build/attention.png")
picture.parent.mkdir(exist_ok=True)
figure.savefig(picture)
print(f"The queries and what they recalled are drawn in {picture}")
