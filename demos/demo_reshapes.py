"""
Reshape elimination, before and after
=====================================

A reshape changes no value. But if it stays in the graph, it becomes a kernel and keeps its
neighbours from fusing. This builds LeNet-5 with and without the pass that removes reshapes.
"""

# %%
# Compile twice
# -------------
# ``passes`` takes the compiler's list of graph passes, and gives those to run.

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import onnx_fpga

# A notebook has no __file__, and runs in the demo's folder.
data = Path(globals().get("__file__", "demo_reshapes.py")).parent / "data"
after = onnx_fpga.compile(data / "lenet5.onnx", dsps=128)
before = onnx_fpga.compile(
    data / "lenet5.onnx",
    dsps=128,
    passes=lambda standard: [each for each in standard if each.__name__ != "eliminate_reshapes"],
)

for change in after.report().transformations:
    if change.removed:
        print(f"{change.name} removed {change.removed}")

# %%
# Check
# -----
# Both designs give the same answers, and one has about half the kernels.

images = np.load(data / "digits.npz")["images"][:8].astype(np.float32) / 255
answers = [design(images, runner="simulator") for design in (before, after)]
np.testing.assert_allclose(*answers, atol=1e-5)

reports = {"Before": before.report(), "After": after.report()}
assert len(reports["After"].layers) < len(reports["Before"].layers)

# %%
# Draw
# ----
# Each bar is a kernel. The orange ones only move data that the other design leaves in place.

figure, axes = plt.subplots(1, 2, figsize=(11, 7), sharex=True, layout="constrained")
for axis, (title, report) in zip(axes, reports.items()):
    names = [layer.label.removeprefix("node_") for layer in report.layers]
    colours = ["tab:orange" if x.engine == "Reorder" else "tab:blue" for x in report.layers]
    axis.barh(names, [layer.logic_aluts[1] for layer in report.layers], color=colours)
    axis.set_title(f"{title}: {len(names)} kernels, up to {report.logic_aluts[1]:,} ALUTs")
    axis.set(xlabel="Logic in ALUTs (estimate)", ylim=(len(reports["Before"].layers), -1))
    axis.locator_params(axis="x", nbins=4)

picture = Path("build/reshapes.png")
picture.parent.mkdir(exist_ok=True)
figure.savefig(picture)
print(f"The two designs are drawn in {picture}")
