"""The cells of RNN, GRU and LSTM: one product for the inputs of all steps, then a state loop. A
single step needs no loop, and is plain products."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.integers import dequantise
from onnx_fpga.frontend.algebra.loops import rolled
from onnx_fpga.frontend.algebra.products import matmul
from onnx_fpga.frontend.algebra.tensors import pick
from onnx_fpga.frontend.ops.indexing import gather
from onnx_fpga.frontend.ops.quantisation import dynamic_quantize_linear
from onnx_fpga.frontend.values.containers import Item, unpacked
from onnx_fpga.frontend.values.tracing import trace
from onnx_fpga.frontend.values.value import Value, emit, where
from onnx_fpga.ir.ops import Recurrent

Activation: TypeAlias = Callable[[Value], Value]
# One unit's new states, from its products, its drives and its old states.
Update: TypeAlias = Callable[[list[Value], list[Value], list[Value]], list[Value]]
# The hidden state after every step, as [steps, batch, units], and each state after the last.
States: TypeAlias = tuple[Value, list[Value]]


@dataclass(frozen=True)
class Direction:
    """One direction of a layer, with time running forwards and the gates on the last axis."""

    x: Value  # [steps, batch, features]
    w: Value  # [features, units, gates]
    r: Value  # [units, units, gates]
    w_bias: Value  # [units, gates]
    r_bias: Value  # [units, gates]
    first_states: list[Value]  # each [batch, units]
    valid: Value | None  # [steps, batch, 1], false past the end of a sequence
    peepholes: Value | None  # [units, 3]
    activations: Sequence[Activation]

    def project(self, bias: Value) -> list[Value]:
        """The inputs' share of the gates, in parts of [steps, batch, units, some gates]."""
        gates = bias.shape[1]
        parts = [range(n, n + 1) for n in range(gates)] if self.x.shape[0] == 1 else [range(gates)]
        projections = []
        for part in parts:
            w, own = tensors.select(self.w, {2: part}), tensors.select(bias, {1: part})
            products = matmul(self.x, w.reshape(w.shape[0], -1), own)
            projections.append(products.reshape(*self.x.shape[:2], *own.shape))
        return projections

    def _products(self, vectors: Value, matrices: Sequence[Value]) -> list[Value]:
        return [matmul(vectors, matrix) for matrix in matrices]

    def _one_step(
        self, update: Update, drives: Sequence[Value], matrices: Sequence[Value]
    ) -> list[Value]:
        own = [pick(drive, drive.rank - 1, n) for drive in drives for n in range(drive.shape[-1])]
        states = old = [
            tensors.insert_axis(_one_sample(state), 0, 1) for state in self.first_states
        ]
        for phase, matrix in enumerate(matrices):
            products = self._products(
                states[0], [pick(matrix, 2, n) for n in range(matrix.shape[2])]
            )
            states = update(products, [*own, *[Value.of(phase)] * (len(matrices) > 1)], states)
        valid = self.valid
        return states if valid is None else [where(valid, *pair) for pair in zip(states, old)]

    def run(self, update: Update, drives: Sequence[Value], matrices: Sequence[Value]) -> States:
        """Runs the cell over all steps. `drives` are its inputs that do not depend on its state.
        With several matrices, a step has a phase for each, whose number is one more drive."""
        if self.x.shape[0] == 1:
            new = self._one_step(update, drives, matrices)
            return new[0], [pick(state, 0, 0) for state in new]
        steps, batch, _ = self.x.shape
        (units, _, gates), phases = matrices[0].shape, len(matrices)
        drives = [tensors.insert_axis(d, 1, 1) if d.rank == 4 else d for d in drives]
        if phases > 1:
            drives.append(Value.of(np.arange(phases).reshape(phases, 1, 1, 1), self.x.dtype))
        own = sum(drive.shape[-1] for drive in drives)
        if self.valid is not None:
            drives.append(self.valid.cast(self.x.dtype).reshape(steps, 1, batch, 1, 1))
        drives = [
            tensors.broadcast_to(d, (steps, phases, batch, units, d.shape[-1])) for d in drives
        ]
        joined, states = tensors.concat(drives, -1), len(self.first_states)

        def step(operands: list[Value]) -> list[Value]:
            old = operands[-states:]
            new = update(operands[:gates], operands[gates : gates + own], old)
            if self.valid is None:
                return new
            return [where(operands[gates + own] > 0, *pair) for pair in zip(new, old)]

        formulas = trace(step, gates + joined.shape[-1] + states, self.x.dtype)
        op = Recurrent(steps * phases, batch, units, gates, joined.shape[-1], formulas, phases)
        history = emit(op, joined, tensors.stack(matrices, 0), tensors.stack(self.first_states, 2))
        history = tensors.select(history, {0: range(phases - 1, op.steps, phases)})
        return pick(history, 3, 0), [pick(pick(history, 0, steps - 1), 2, n) for n in range(states)]


class DynamicDirection(Direction):
    """Quantises the vectors of each product by their own range, as onnxruntime does: the inputs of
    all steps together, and the hidden state in each step."""

    def _products(self, vectors: Value, matrices: Sequence[Value]) -> list[Value]:
        codes, scale, zero = dynamic_quantize_linear(vectors)
        steps = dequantise(codes, Value.of(1.0), zero, vectors.dtype)
        return [matmul(steps, matrix) * scale for matrix in matrices]

    def project(self, bias: Value) -> list[Value]:
        x, gates = self.x if self.valid is None else where(self.valid, self.x, 0), bias.shape[1]
        products = self._products(x, [pick(self.w, 2, n) for n in range(gates)])
        sums = (product + pick(bias, 1, n) for n, product in enumerate(products))
        return [tensors.insert_axis(total, 3, 1) for total in sums]

    def run(self, update: Update, drives: Sequence[Value], matrices: Sequence[Value]) -> States:
        def step(number: Value, old: Sequence[Item]) -> list[Value]:
            def now(x: Value) -> Value:
                return gather(x, number.reshape(1))

            valid = None if self.valid is None else now(self.valid)
            cell = replace(self, first_states=unpacked(old), valid=valid)
            new = cell._one_step(update, [now(x) if x.rank == 4 else x for x in drives], matrices)
            return [pick(state, 0, 0) for state in (*new, new[0])]

        if results := rolled(self.x.shape[0], step, self.first_states):
            return results[-1], results[:-1]
        states, hidden = self.first_states, []
        for number in range(self.x.shape[0]):
            *states, shown = step(Value.of(number), states)
            hidden.append(shown)
        return tensors.stack(hidden, 0), states


def _one_sample(state: Value) -> Value:
    """A constant that every sample starts from is left to broadcast."""
    if state.constant is not None and (state.constant == state.constant[:1]).all():
        return tensors.select(state, {0: range(1)})
    return state


def simple_cell(direction: Direction) -> States:
    def update(products: list[Value], drives: list[Value], _: list[Value]) -> list[Value]:
        return [direction.activations[0](products[0] + drives[0])]

    drive = direction.project(direction.w_bias + direction.r_bias)
    return direction.run(update, drive, [direction.r])


def lstm_cell(direction: Direction, input_forget: int) -> States:
    f, g, h = direction.activations

    def update(products: list[Value], drives: list[Value], states: list[Value]) -> list[Value]:
        admit, expose, keep, candidate = (p + d for p, d in zip(products, drives))
        cell, peepholes = states[1], drives[4:]
        if peepholes:
            admit, keep = admit + peepholes[0] * cell, keep + peepholes[2] * cell
        cell = (1 - f(admit) if input_forget else f(keep)) * cell + f(admit) * g(candidate)
        return [f(expose + peepholes[1] * cell if peepholes else expose) * h(cell), cell]

    drives = direction.project(direction.w_bias + direction.r_bias)
    drives += [] if direction.peepholes is None else [direction.peepholes]
    return direction.run(update, drives, [direction.r])


def gru_cell_reset_last(direction: Direction) -> States:
    f, g = direction.activations

    def update(products: list[Value], drives: list[Value], states: list[Value]) -> list[Value]:
        keep, reset = f(products[0] + drives[0]), f(products[1] + drives[1])
        candidate = g(drives[2] + reset * (products[2] + drives[3]))
        return [candidate + keep * (states[0] - candidate)]

    # The candidate's recurrent bias is scaled by the reset gate, so it cannot join the others.
    bias = direction.w_bias + tensors.take(direction.r_bias, 1, np.array([0, 1, -1]))
    drives = [*direction.project(bias), tensors.select(direction.r_bias, {1: range(2, 3)})]
    return direction.run(update, drives, [direction.r])


def _either(condition: Value, if_true: Value, if_false: Value) -> Value:
    if condition.constant is None:
        return where(condition, if_true, if_false)
    return if_true if condition.constant else if_false


def gru_cell_reset_first(direction: Direction) -> States:
    """The candidate's product needs the reset gate, so a step takes two phases. The states are the
    vector to multiply next, the hidden state, and the update gate."""
    f, g = direction.activations

    def update(products: list[Value], drives: list[Value], states: list[Value]) -> list[Value]:
        second, (_, hidden, keep) = drives[3] > 0, states
        candidate = g(products[0] + drives[2])
        blended = candidate + keep * (hidden - candidate)
        reset = f(products[1] + drives[1]) * hidden
        return [
            _either(second, blended, reset),
            _either(second, blended, hidden),
            f(products[0] + drives[0]),
        ]

    matrices = [tensors.select(direction.r, {2: range(first, first + 2)}) for first in (0, 2)]
    drive = direction.project(direction.w_bias + direction.r_bias)
    return replace(direction, first_states=direction.first_states * 3).run(update, drive, matrices)
