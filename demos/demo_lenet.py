"""
Classify digits with LeNet-5
============================

Compiles LeNet-5 to a pipeline of FPGA kernels, and streams 40 handwritten digits through it. The
kernels run on Intel's emulator where it is installed, and on the simulator elsewhere.

The digits are from MNIST, and the model was not trained on them: see ``data/README.md``.
"""

# %%
# Compile
# -------
# ``dsps`` is the budget of DSP blocks, which are the chip's multipliers. The compiler shares them
# out so that all layers take about the same time, and the report shows what each layer got.

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import onnx_fpga

# A notebook has no __file__, and runs in the demo's folder.
data = Path(globals().get("__file__", "demo_lenet.py")).parent / "data"
design = onnx_fpga.compile(data / "lenet5.onnx", dsps=512)
print(design.report())

# %%
# Run
# ---
# The model takes one image. Images joined along the first axis follow each other through the
# pipeline. The first run builds the kernels, and later ones find them in a cache.

digits = np.load(data / "digits.npz")
images, labels = digits["images"].astype(np.float32) / 255, digits["labels"]
print("\nBuilding and running the kernels...", flush=True)
predictions = design.run({"image": images})["probabilities"].argmax(axis=1)

right = int((predictions == labels).sum())
print(f"{right} of {len(labels)} digits are right")
assert right >= 0.95 * len(labels), "the design is less accurate than the trained model"

# %%
# Draw
# ----
# Each digit stands under its prediction, which is red where it is wrong.

figure, axes = plt.subplots(4, 10, figsize=(10, 5), layout="constrained")
figure.suptitle(f"LeNet-5 as FPGA kernels: {right} of {len(labels)} right")
for axis, image, label, prediction in zip(axes.flat, images, labels, predictions):
    axis.imshow(image[0], cmap="gray_r")
    axis.set_title(str(prediction), color="tab:green" if prediction == label else "tab:red")
    axis.set_axis_off()

picture = Path("build/lenet_digits.png")
picture.parent.mkdir(exist_ok=True)
figure.savefig(picture)
print(f"The digits and their predictions are drawn in {picture}")
