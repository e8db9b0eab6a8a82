"""
From ONNX to Verilog
====================

Quantises LeNet-5 for a DE10-Nano, runs its Verilog in an RTL simulator, and synthesises it with
Yosys, which takes a few minutes. It needs ``pip install 'onnx_fpga[quantise]'`` and a C++ compiler.
"""

# %%
# Compile
# -------

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import onnx_fpga

# A notebook has no __file__, and runs in the demo's folder.
data = Path(globals().get("__file__", "demo_verilog.py")).parent / "data"
digits = np.load(data / "digits.npz")
images, labels = digits["images"].astype(np.float32) / 255, digits["labels"]

design = onnx_fpga.quantise(
    data / "lenet5.onnx", images[::2], board="de10_nano", dsps=24, target="verilog"
).design
print(design.report())
design.export_verilog("build/lenet5_verilog", name="lenet5")

# %%
# Simulate
# --------
# The Verilog classifies the half of the digits that ``quantise`` did not see. Its cycles are
# measured at its inputs and outputs.

scores = design(images[1::2], runner="rtl")
assert np.array_equal(scores, design(images[1::2], runner="simulator")), "Verilog and C differ"
print(f"{(scores.argmax(axis=1) == labels[1::2]).sum()} of {len(scores)} digits are right")
print(design.simulate(runner="rtl"))

# %%
# Synthesise
# ----------
# ``route=True`` would also find a clock rate, by routing the design on a Lattice ECP5.

built = design.synthesise(tool="yosys")
print(built)

# %%
# Draw
# ----

kernels = built.kernels[::-1]
names = [kernel.label for kernel in kernels]
lows, highs = np.transpose([kernel.our_estimate.aluts for kernel in kernels])
figure, axis = plt.subplots(figsize=(8, 1.5 + 0.25 * len(kernels)), layout="constrained")
axis.barh(names, [kernel.aluts for kernel in kernels], color="lightblue", label="Counted by Yosys")
axis.hlines(names, lows, highs, color="black", label="Estimated range")
axis.set(xlabel="ALUTs of a Cyclone V")
axis.legend()

picture = Path("build/verilog.png")
figure.savefig(picture)
print(f"Each kernel's logic is drawn in {picture}")
