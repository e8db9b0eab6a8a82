"""
One inference a clock
=====================

Takes a small float classifier to fixed point and then to Verilog that answers in every cycle, with
no DSP. It needs ``pip install 'onnx_fpga[quantise]'`` and a C++ compiler, and takes a few minutes.
"""

# %%
# A float model
# -------------
# Five classes of seeded events, with 16 features each. The MLP is trained here, once whole and once
# with most of its weights pruned.

from itertools import pairwise
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import onnx

import onnx_fpga

chance = np.random.default_rng(0)
clusters = chance.integers(0, 15, 6000)
events = np.float32(chance.normal(0, 0.8, (15, 16))[clusters] + chance.normal(size=(6000, 16)))
labels = clusters % 5
known, unseen = slice(0, 4000), slice(4000, None)


def trained(zeros):
    """Gradient descent. Halfway through, the smallest weights are set to zero for good."""
    weights = [chance.normal(0, n**-0.5, (n, m)) for n, m in pairwise((16, 24, 5))]
    biases, kept = [np.zeros(w.shape[1]) for w in weights], [1, 1]
    for step in range(1500):
        if step == 750:
            kept = [abs(w) >= np.quantile(abs(w), zeros) for w in weights]
        batch = chance.integers(0, known.stop, 256)
        hidden = np.maximum(events[batch] @ weights[0] + biases[0], 0)
        odds = np.exp(hidden @ weights[1] + biases[1])
        error = odds / odds.sum(axis=1, keepdims=True) - np.eye(5)[labels[batch]]
        errors = (error @ weights[1].T) * (hidden > 0), error
        for n, x in enumerate((events[batch], hidden)):
            weights[n] = (weights[n] - 0.1 * x.T @ errors[n] / len(batch)) * kept[n]
            biases[n] -= 0.1 * errors[n].mean(axis=0)
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        mlp (float[1, 16] event) => (float[1, 5] scores) {
            [hidden] sums = Gemm(event, w0, b0)  h = Relu(sums)  [last] scores = Gemm(h, w1, b1)
        }""")
    for name, values in zip(("w0", "w1", "b0", "b1"), weights + biases):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    return model


models = {"All weights": trained(0), "70% pruned": trained(0.7)}

# %%
# Fixed point
# -----------
# Each bit width gives a design. Its accuracy is found by running it on events that it has not seen.


def in_fixed_point(model, **widths):
    return onnx_fpga.quantise(
        model, events[known], labels[known], board="agilex7", target="verilog", cycles=1, dsps=0,
        power_of_two=True, integer_ports=True, **widths,
    )  # fmt: skip


def accuracy(result, runner="simulator"):
    scores = result.design(result.ports["event"].encode(events[unseen]), runner=runner)
    return 100 * np.mean(scores.argmax(axis=1) == labels[unseen])


WIDTHS = 3, 4, 5, 6, 8
sweeps = {
    name: [in_fixed_point(model, weight_bits=n, activation_bits=n) for n in WIDTHS]
    for name, model in models.items()
}

# %%
# Verilog
# -------
# Given an accuracy to keep, ``quantise`` finds the widths itself. That design runs in an RTL
# simulator, and Yosys counts its logic.

chosen = in_fixed_point(models["70% pruned"], min_accuracy=0.8)
print(chosen.weight_bits, chosen.activation_bits, chosen.design.report(), sep="\n")
chosen.design.export_verilog("build/trigger_verilog", name="trigger")
measured, built = chosen.design.simulate(runner="rtl"), chosen.design.synthesise()
print(measured, built, sep="\n")
assert (measured.cycles_per_frame, built.dsps) == (1, 0), "it needs more cycles, or DSPs"
assert accuracy(chosen, "rtl") == accuracy(chosen), "Verilog and C differ"

# %%
# Draw
# ----

figure, axis = plt.subplots(figsize=(7, 4.5), layout="constrained")
for name, results in sweeps.items():
    points = [(np.mean(r.design.report().logic_aluts), accuracy(r)) for r in results]
    axis.plot(*zip(*points), "o-", label=f"{name} (logic estimated)")
    for bits, point in zip(WIDTHS, points):
        axis.annotate(f"{bits} bits", point, (4, -12), textcoords="offset points", fontsize=8)
axis.plot(
    built.aluts, accuracy(chosen), "k*", markersize=12, label="Found (logic counted by Yosys)"
)
axis.set(xlabel="ALUTs", ylabel="Accuracy (%)", title="A frame in every cycle, with no DSP")
axis.margins(0.08)
axis.legend(loc="lower right")

picture = Path("build/trigger.png")
figure.savefig(picture)
print(f"Accuracy against logic is drawn in {picture}")
