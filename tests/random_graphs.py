"""Seeded random ONNX graphs with branches and odd sizes, and random schedules for them."""

import math
import random
from dataclasses import replace
from itertools import combinations

import numpy as np
from models import make_model, seeded
from onnx import helper
from passes import ready_to_schedule

from onnx_fpga.expansions import families_for
from onnx_fpga.expansions.node_engine import placement_knobs
from onnx_fpga.hardware.targets import find_target
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import divisors
from onnx_fpga.schedule.naming import layers_of

MAX_ELEMENTS = 3000


class RandomGraph:
    """Each `add_` method adds a node after a tensor, or returns None if it does not suit it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.nodes, self.weights = [], {}
        pick = self.random.choice
        self.shapes = {
            "x": (pick([1, 1, 2]), pick([1, 3, 4, 6]), self.size(3, 12), self.size(3, 12))
        }
        makers = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        makers += [self.add_conv, self.add_join]
        wanted = self.size(2, 9)
        while len(self.nodes) < wanted:
            small = [n for n, s in self.shapes.items() if math.prod(s) <= MAX_ELEMENTS]
            name = pick([*small[-1:] * 3, *small])
            pick(makers)(name, self.shapes[name])
        read = {name for node in self.nodes for name in node.input}
        outputs = [name for name in self.shapes if name not in read]
        self.model = make_model(self.nodes, {"x": list(self.shapes["x"])}, outputs, **self.weights)

    def size(self, low, high):
        return self.random.randint(low, high)

    def node(self, op, inputs, shape, **attributes):
        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"w{len(self.weights)}")
            if not isinstance(value, str):
                self.weights[names[-1]] = np.asarray(value)
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [output], name=f"n_{output}", **attributes))
        self.shapes[output] = tuple(shape)
        return output

    def weight(self, *shape, fan_in=1):
        return seeded(shape, seed=self.size(0, 2**30)) / np.float32(math.sqrt(fan_in))

    def window(self, sizes, dilate):
        kernel = [self.size(1, min(size, 3)) for size in sizes]
        dilations = [
            self.size(1, 2) if dilate and 2 * k - 1 <= s else 1 for k, s in zip(kernel, sizes)
        ]
        strides = [self.size(1, 2) for _ in sizes]
        pads = [self.size(0, k - 1) for k in kernel * 2]
        out = [
            (size + pads[n] + pads[n + len(sizes)] - dilations[n] * (kernel[n] - 1) - 1)
            // strides[n]
            + 1
            for n, size in enumerate(sizes)
        ]
        return out, {
            "kernel_shape": kernel,
            "strides": strides,
            "pads": pads,
            "dilations": dilations,
        }

    def add_conv(self, x, shape):
        if 3 <= len(shape) <= 5 and shape[1] <= 32:
            group = self.random.choice([1, *divisors(shape[1])])
            channels, (out, window) = (
                group * self.size(1, 7 if group < 3 else 2),
                self.window(shape[2:], True),
            )
            taps = (shape[1] // group, *window["kernel_shape"])
            weights = [self.weight(channels, *taps, fan_in=math.prod(taps)), self.weight(channels)]
            inputs = [x, *weights[: self.size(1, 2)]]
            self.node("Conv", inputs, (shape[0], channels, *out), group=group, **window)

    def add_conv_transpose(self, x, shape):
        if len(shape) == 4 and math.prod(shape) < 400:
            channels, kernel, stride = self.size(1, 3), self.size(2, 3), self.size(1, 2)
            out = [(size - 1) * stride + kernel for size in shape[2:]]
            weight = self.weight(shape[1], channels, kernel, kernel, fan_in=shape[1])
            self.node(
                "ConvTranspose", [x, weight], (shape[0], channels, *out), strides=[stride] * 2
            )

    def add_pool(self, x, shape):
        if 3 <= len(shape) <= 5:
            out, window = self.window(shape[2:], False)
            self.node(
                self.random.choice(["MaxPool", "AveragePool"]), [x], (*shape[:2], *out), **window
            )

    def add_dense(self, x, shape):
        columns = self.size(1, 20)
        weight = self.weight(shape[-1], columns, fan_in=shape[-1])
        self.node("MatMul", [x, weight], (*shape[:-1], columns))

    def add_gram(self, x, shape):
        if len(shape) > 1 and shape[-2] <= 24:
            order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            bounded = self.node("Tanh", [x], shape)
            turned = self.node("Transpose", [bounded], [shape[a] for a in order], perm=order)
            self.node("MatMul", [x, turned], (*shape[:-1], shape[-2]))

    def add_activation(self, x, shape):
        self.node(self.random.choice(["Relu", "Sigmoid", "Neg", "Abs", "LeakyRelu"]), [x], shape)

    def add_constant(self, x, shape):
        operands = [x, self.weight(*(self.random.choice([1, 1, size]) for size in shape))]
        self.random.shuffle(operands)
        self.node(self.random.choice(["Add", "Sub", "Mul", "Max"]), operands, shape)

    def add_join(self, x, shape):
        def broadcasts(other):
            return len(other) == len(shape) and all(a in (1, b) for a, b in zip(other, shape))

        partner = self.random.choice([n for n, other in self.shapes.items() if broadcasts(other)])
        self.node(self.random.choice(["Add", "Mul", "Min"]), [x, partner], shape)

    def add_concat(self, x, shape):
        axis = self.size(0, len(shape) - 1)

        def rest(sizes):
            return len(sizes), sizes[:axis], sizes[axis + 1 :]

        partner = self.random.choice([n for n, s in self.shapes.items() if rest(s) == rest(shape)])
        out = [size + self.shapes[partner][n] * (n == axis) for n, size in enumerate(shape)]
        self.node("Concat", [x, partner], out, axis=axis)

    def add_reduce(self, x, shape):
        axes = self.random.sample(range(len(shape)), self.size(1, len(shape)))
        op = self.random.choice(["ReduceSum", "ReduceMean", "ReduceMax"])
        self.node(op, [x, axes], [1 if n in axes else size for n, size in enumerate(shape)])

    def add_softmax(self, x, shape):
        self.node("Softmax", [x], shape, axis=self.size(0, len(shape) - 1))

    def add_running_sum(self, x, shape):
        self.node("CumSum", [x, self.size(0, len(shape) - 1)], shape, reverse=self.size(0, 1))

    def add_transpose(self, x, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        self.node("Transpose", [x], [shape[axis] for axis in order], perm=order)

    def add_reshape(self, x, shape):
        out, rest = [], math.prod(shape)
        for _ in range(self.size(1, 3)):
            out.append(self.random.choice(divisors(rest)))
            rest //= out[-1]
        self.node("Reshape", [x, [*out, rest]], [*out, rest])

    def add_slice(self, x, shape):
        axis, step = self.size(0, len(shape) - 1), self.random.choice([1, 1, 2, 3, -1])
        start = self.size(0, shape[axis] - 1)
        stop = self.size(start + 1, shape[axis]) if step > 0 else -shape[axis] - 1
        count = len(range(shape[axis])[start:stop:step])
        out = [count if n == axis else size for n, size in enumerate(shape)]
        self.node("Slice", [x, [start], [stop], [axis], [step]], out)

    def add_pad(self, x, shape):
        pads = [self.random.choice([0, 0, 1, 2]) for _ in shape * 2]
        out = [size + pads[n] + pads[n + len(shape)] for n, size in enumerate(shape)]
        self.node("Pad", [x, pads], out, mode=self.random.choice(["constant", "edge"]))

    def add_gather(self, x, shape):
        axis = self.size(0, len(shape) - 1)
        indices = [self.size(0, shape[axis] - 1) for _ in range(self.size(1, 6))]
        out = [len(indices) if n == axis else size for n, size in enumerate(shape)]
        self.node("Gather", [x, indices], out, axis=axis)

    def add_tile(self, x, shape):
        repeats = [self.random.choice([1, 1, 1, 2]) for _ in shape]
        self.node("Tile", [x, repeats], [size * n for size, n in zip(shape, repeats)])


def placements(node):
    """The node with each of its weights on the chip or in DRAM, however few they are."""
    own = [n for n, key in placement_knobs(node).items() if key.startswith("weights")]
    subsets = (x for count in range(len(own) + 1) for x in combinations(own, count))
    return [replace(node, in_dram=subset) for subset in subsets]


def random_schedule(model, seed, widest=48, target="opencl"):
    """Any legal engine for each layer, wherever its weights may live, whatever it costs."""
    chance, target = random.Random(seed), find_target(target, "pac_s10")
    layers = {}
    for layer in layers_of(ready_to_schedule(model, target), target, {}):
        if isinstance(layer.role, Node):
            every = [e for node in placements(layer.role) for e in engines_for(target, node)]
            narrow = [e for e in every if e.width <= max(widest, min(x.width for x in every))]
            engine = chance.choice([e for e in narrow if e.feeds is not None])
            gathers = [feed.gather for feed in engine.feeds.values() if feed.gather]
            engine = engine.loading(tuple(chance.choice(g.load_widths()[:6]) for g in gathers))
            layers[layer.name] = {"engine": engine.kind, **engine.knobs}
    return {"replicas": min(chance.choice([1, 1, 1, 2]), target.max_replicas), "layers": layers}


def engines_for(target, node):
    for family in families_for(target, node):
        yield from family.within(math.inf)
