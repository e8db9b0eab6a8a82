"""
Throughput against DSPs
=======================

A larger budget of DSP blocks gives a faster design. This compiles LeNet-5 at five budgets. It then
runs the smallest and the largest design, and checks their counted cycles against the estimates.
"""

# %%
# Compile
# -------

from pathlib import Path

import matplotlib.pyplot as plt

import onnx_fpga

# A notebook has no __file__, and runs in the demo's folder.
model = Path(globals().get("__file__", "demo_throughput.py")).parent / "data/lenet5.onnx"
designs = [onnx_fpga.compile(model, dsps=budget) for budget in (32, 64, 128, 256, 512)]
reports = [design.report() for design in designs]
dsps, cycles = [r.dsps for r in reports], [r.cycles_per_frame for r in reports]
for report in reports:
    print(f"{report.dsps:3} DSPs: an estimated {report.cycles_per_frame:6,} cycles per frame")
assert cycles == sorted(cycles, reverse=True), "a larger budget gave a slower design"

# %%
# Count
# -----

counted = {dsps[n]: designs[n].simulate().cycles_per_frame for n in (0, -1)}
for n in (0, -1):
    print(f"{dsps[n]:3} DSPs: a counted {counted[dsps[n]]:,}")
    assert abs(counted[dsps[n]] / cycles[n] - 1) < 0.05, "the estimate is off"

# %%
# Draw
# ----
# The dashed line is the limit: every DSP doing a multiply-add in every cycle.

figure, axis = plt.subplots(figsize=(7, 4.5), layout="constrained")
limit = [1e6 * count / reports[0].macs_per_frame for count in dsps]
axis.plot(dsps, limit, "--", color="gray", label="Every DSP always busy")
axis.plot(dsps, [1e6 / each for each in cycles], "o-", label="Estimated")
axis.plot(list(counted), [1e6 / each for each in counted.values()], "x", ms=12, label="Counted")
axis.set(title="LeNet-5", xlabel="DSPs (estimate)", ylabel="Frames per million cycles")
axis.grid(alpha=0.3)
axis.legend()

picture = Path("build/throughput.png")
picture.parent.mkdir(exist_ok=True)
figure.savefig(picture)
print(f"The curve is drawn in {picture}")
