"""
A PyTorch module in one call
============================

Trains a small network to tell two spirals apart, and compiles it straight from PyTorch. The design
takes and returns tensors, as the module does. It needs ``pip install 'onnx_fpga[torch]'``.
"""

# %%
# Train
# -----

from pathlib import Path

import matplotlib.pyplot as plt
import torch
from torch import nn

import onnx_fpga

torch.manual_seed(0)
torch.set_num_threads(1)  # The network is too small to gain from more.
radius, labels = torch.linspace(0.1, 1, 400), torch.arange(400) % 2
angle = 8 * radius + torch.pi * labels
points = radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1) + 0.02 * torch.randn(400, 2)

module = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 2))
optimiser = torch.optim.Adam(module.parameters(), lr=0.01)
for _ in range(500):
    optimiser.zero_grad()
    nn.functional.cross_entropy(module(points), labels).backward()
    optimiser.step()

# %%
# Compile and run
# ---------------
# The example input is one frame: here, one point. The design then takes any number of them.

design = onnx_fpga.from_torch(module, points[:1], dsps=128)
print(design.report())

side = torch.linspace(-1.1, 1.1, 100)
grid = torch.cartesian_prod(side, side)
scores = design(grid, runner="simulator")
torch.testing.assert_close(scores, module(grid), atol=1e-3, rtol=1e-4)

accuracy = (design(points, runner="simulator").argmax(1) == labels).float().mean()
assert accuracy > 0.95, "the design does not separate the spirals"

# %%
# Draw
# ----
# The background is the design's answer at 10,000 points.

figure, axis = plt.subplots(figsize=(6, 5), layout="constrained")
chance = scores.softmax(1)[:, 1].reshape(100, 100).T
shading = axis.pcolormesh(side, side, chance, cmap="coolwarm", alpha=0.6)
axis.scatter(*points.T, c=labels, cmap="coolwarm", s=14, edgecolors="white", linewidths=0.5)
axis.set(title=f"Two spirals as FPGA kernels: {accuracy:.0%} right", aspect="equal")
figure.colorbar(shading, label="Probability of the red spiral")

picture = Path("build/pytorch.png")
picture.parent.mkdir(exist_ok=True)
figure.savefig(picture)
print(f"The decision boundary is drawn in {picture}")
