"""
int8 against float
==================

Quantises LeNet-5 in one call, and gives both versions the same budget of DSP blocks. It needs
``pip install 'onnx_fpga[quantise]'``.
"""

# %%
# Quantise
# --------
# ``quantise`` chooses its scales from half of the digits. The other half are kept for the check.

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import onnx_fpga

# A notebook has no __file__, and runs in the demo's folder.
data = Path(globals().get("__file__", "demo_int8.py")).parent / "data"
digits = np.load(data / "digits.npz")
images, labels = digits["images"].astype(np.float32) / 255, digits["labels"]

quantised = onnx_fpga.quantise(data / "lenet5.onnx", images[::2], labels[::2], dsps=256)
print(quantised)

# %%
# Run and check
# -------------
# Both designs take and give floats.

designs = {"float32": onnx_fpga.compile(data / "lenet5.onnx", dsps=256), "int8": quantised.design}
right = [
    int((design(images[1::2], runner="simulator").argmax(axis=1) == labels[1::2]).sum())
    for design in designs.values()
]
cycles = [design.simulate().cycles_per_frame for design in designs.values()]
assert right[1] >= right[0] - 1, "quantising lost accuracy"
assert cycles[1] < cycles[0], "the int8 design is no faster"

# %%
# Draw
# ----

reports = [design.report() for design in designs.values()]
panels = {
    f"Digits right, of {len(labels[1::2])}": right,
    "Cycles per frame (counted)": cycles,
    "DSPs (estimate)": [report.dsps for report in reports],
    "RAM blocks (estimate)": [report.ram_blocks for report in reports],
}
figure, axes = plt.subplots(1, len(panels), figsize=(10, 3.5), layout="constrained")
for axis, (title, values) in zip(axes, panels.items()):
    axis.bar_label(axis.bar(list(designs), values, color=["tab:blue", "tab:orange"]))
    axis.set(title=title, yticks=[], ylim=(0, 1.15 * max(values)))

picture = Path("build/int8.png")
picture.parent.mkdir(exist_ok=True)
figure.savefig(picture)
print(f"The comparison is drawn in {picture}")
