"""Class probabilities from those of pairs, by the second method of Wu, Lin and Weng.

It minimises p.Q.p one class at a time. libsvm and onnxruntime stop once the gradient is nearly
even, which is far from the true minimum in float32's terms, so this stops just where they do.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.values.tracing import trace
from onnx_fpga.frontend.values.value import Value, clamp, emit, equal, where
from onnx_fpga.ir.ops import Recurrent
from onnx_fpga.ir.types import FLOAT32

_LEAST_SHARE, _ALLOWED_ERROR = 1e-7, 0.005
# On seeded pairs of every sharpness, 2 classes took at most 2 rounds, and up to 20 classes 5.
_ROUNDS_FOR_TWO, _ROUNDS = 3, 8
# Each round starts with a step that decides whether to go on.
_TEST = -1


class _State(NamedTuple):
    """What a class holds. `weight` is its part of p before that is divided by its `total`,
    `product` its part of Q.p, and `form` is p.Q.p. A step gives every class the sum of all the
    messages."""

    message: Value
    weight: Value
    product: Value
    total: Value
    form: Value
    is_running: Value
    turn: Value
    position: Value


def coupled(shares: Value, classes: int) -> Value:
    """`shares` is [samples, pairs]: the probability of the first class of each pair."""
    rows, matrix = shares.shape[0], _matrix(shares, classes)
    turns, own = np.arange(_TEST, classes).clip(0)[:, None], np.arange(classes)
    places = np.stack(np.broadcast_arrays(turns * classes + own, turns * (classes + 1)), axis=-1)
    drives = tensors.take(matrix.reshape(rows, -1), 1, places.ravel()).reshape(rows, *places.shape)
    rounds = _ROUNDS_FOR_TWO if classes == 2 else _ROUNDS
    drives = tensors.insert_axis(drives.transpose(1, 0, 2, 3), 0, rounds)
    product = tensors.reduce("add", matrix, [2])
    form = tensors.reduce("add", product, [1])
    one, total, turn, position = (Value.of(x, FLOAT32) for x in (1, classes, _TEST, own[:, None]))
    message = _is_unsettled(product, total, form, classes)
    first = _State(message, one, product, total, form, one, turn, position)
    states, slots = message, tensors.iota([len(first)], 0)
    for slot, state in list(enumerate(first))[1:]:
        states = where(equal(slots, slot), state, states)
    updates = trace(partial(_step, classes), 3 + len(first), FLOAT32)
    op = Recurrent(rounds * len(turns), rows, classes, 1, 2, updates)
    ones = tensors.full(op.input_shapes[1], 1, FLOAT32)
    last = tensors.pick(
        emit(op, drives.reshape(*op.input_shapes[0]), ones, states), 0, op.steps - 1
    )
    weights = tensors.pick(last, 2, _State._fields.index("weight"))
    return weights / tensors.reduce("add", weights, [1])


def _matrix(shares: Value, classes: int) -> Value:
    """Q, as [samples, classes, classes]."""
    pairs, (first, second) = np.zeros((classes, classes), int), np.triu_indices(classes, 1)
    pairs[first, second] = pairs[second, first] = np.arange(len(first))
    shares = clamp(shares, _LEAST_SHARE, 1 - _LEAST_SHARE)
    spread = tensors.take(shares, 1, pairs.ravel()).reshape(-1, classes, classes)
    is_diagonal = Value.of(np.eye(classes, dtype=bool))
    lost = where(Value.of(np.tri(classes, dtype=bool)), spread, 1 - spread)
    diagonal = tensors.reduce("add", where(is_diagonal, 0, lost * lost), [2])
    return where(is_diagonal, diagonal, spread * (spread - 1))


def _is_unsettled(product: Value, total: Value, form: Value, classes: int) -> Value:
    error = abs(product * total - form)
    return (error >= total * total * (_ALLOWED_ERROR / classes)).cast(FLOAT32)


def _step(classes: int, operands: list[Value]) -> _State:
    """The drives are this class's element in the row of Q whose turn it is, and that row's own."""
    (received, element, diagonal), old = operands[:3], _State(*operands[3:])
    is_test = equal(old.turn, _TEST)
    change = (old.form - received * old.total) / (diagonal * old.total)
    change = where(~is_test & (old.is_running > 0), change, 0)
    weight = old.weight + where(equal(old.position, old.turn), change, 0)
    product, total = old.product + change * element, old.total + change
    form = old.form + change * (change * diagonal + received * 2)
    turn = where(equal(old.turn, classes - 1), _TEST, old.turn + 1)
    message = where(
        equal(turn, _TEST),
        _is_unsettled(product, total, form, classes),
        where(equal(old.position, turn), product, 0),
    )
    is_running = where(is_test, received, old.is_running)
    return _State(message, weight, product, total, form, is_running, turn, old.position)
