"""RNN, GRU and LSTM: their directions, activations and sequence lengths."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_fpga.frontend.algebra import tensors
from onnx_fpga.frontend.algebra.cells import (
    Activation,
    Direction,
    DynamicDirection,
    States,
    gru_cell_reset_first,
    gru_cell_reset_last,
    lstm_cell,
    simple_cell,
)
from onnx_fpga.frontend.algebra.integers import dequantise
from onnx_fpga.frontend.algebra.tensors import move_axis, pick
from onnx_fpga.frontend.ops.activations import PARAMETERS, named
from onnx_fpga.frontend.registry import MICROSOFT, built_in
from onnx_fpga.frontend.values import checks
from onnx_fpga.frontend.values.builder import require, require_choice
from onnx_fpga.frontend.values.value import Value, clamp, where, widened

_LSTM_GATES, _LSTM_ACTIVATIONS = 4, ("Sigmoid", "Tanh", "Tanh")
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activation(name: str, parameters: dict[str, float], clip: float | None) -> Activation:
    return lambda x: named(name, x if clip is None else clamp(x, -clip, clip), parameters)


def _activations(
    names: Sequence[str],
    alphas: Sequence[float],
    betas: Sequence[float],
    clips: Sequence[float | None],
) -> Iterator[Activation]:
    unused = {"alpha": list(alphas), "beta": list(betas)}
    spellings = {name.lower(): name for name, keys in PARAMETERS.items() if {*keys} <= {*unused}}
    for given, clip in zip(names, clips):
        name = spellings.get(given.lower(), given)
        require_choice("activations", name, list(spellings.values()))
        parameters = {key: unused[key].pop(0) for key in PARAMETERS[name] if unused[key]}
        yield _activation(name, parameters, clip)


def _direction(
    index: int,
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    valid: Value | None,
    first_states: Sequence[Value | None],
    peepholes: Value | None,
    activations: Sequence[Activation],
) -> Direction:
    """Takes one direction's share of ONNX's inputs, whose gates lie one after another."""
    units = r.shape[2]
    gates = r.shape[1] // units
    biases = tensors.full([2 * gates * units], 0, x.dtype) if b is None else pick(b, 0, index)
    biases = biases.reshape(2, gates, units).transpose(0, 2, 1)
    zeros = tensors.full((x.shape[1], units), 0, x.dtype)
    return Direction(
        x,
        pick(w, 0, index).reshape(gates, units, x.shape[2]).transpose(2, 1, 0),
        pick(r, 0, index).reshape(gates, units, units).transpose(2, 1, 0),
        pick(biases, 0, 0),
        pick(biases, 0, 1),
        [zeros if s is None else pick(s, 0, index).reshape(*zeros.shape) for s in first_states],
        valid,
        None if peepholes is None else pick(peepholes, 0, index).reshape(3, units).transpose(1, 0),
        activations,
    )


def _layer(
    cell: Callable[[Direction], States],
    gates: int,
    default_activations: Sequence[str],
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Value]:
    """The hidden states of all steps, and each state after the last step. From `x` on, the
    parameters are ONNX's inputs and attributes."""
    require_choice("direction", direction, list(_BACKWARDS))
    backwards = _BACKWARDS[direction]
    first_states = [initial_h, initial_c] if gates == _LSTM_GATES else [initial_h]
    units, each = hidden_size or r.shape[-1], len(default_activations)
    require(r.shape == (len(backwards), gates * units, units), f"its R {r.shape} does not suit it")
    names = activations or [*default_activations] * len(backwards)
    require(len(names) >= each * len(backwards), f"activations={names} has too few entries")
    # `clip` bounds the gates. An LSTM's third activation takes the cell state, which is no gate.
    clips = [clip, clip, None][:each] * len(backwards)
    functions = list(_activations(names, activation_alpha, activation_beta, clips))
    x = move_axis(x, layout, 0)
    starts = [None if state is None else move_axis(state, layout, 0) for state in first_states]
    valid = _within(lengths, x.shape[0])
    results = []
    for n, backward in enumerate(backwards):
        own = functions[n * each : (n + 1) * each]
        results.append(
            _run(cell, _direction(n, x, w, r, b, valid, starts, peepholes, own), backward)
        )
    sequence, *lasts = zip(*results)
    y = tensors.stack(sequence, 1)
    return [y.transpose(2, 0, 1, 3) if layout else y, *(tensors.stack(s, layout) for s in lasts)]


def _within(lengths: Value | None, steps: int) -> Value | None:
    if lengths is None or (lengths.constant is not None and np.all(lengths.constant == steps)):
        return None
    lengths = checks.within(lengths, 0, steps, "a sequence's length")
    return tensors.iota((steps, 1, 1), 0) < lengths.reshape(1, -1, 1)


def _run(cell: Callable[[Direction], States], direction: Direction, backward: bool) -> list[Value]:
    valid = direction.valid
    if backward:
        flipped = None if valid is None else tensors.flip(valid, 0)
        direction = replace(direction, x=tensors.flip(direction.x, 0), valid=flipped)
    hidden, lasts = cell(direction)
    hidden = tensors.flip(hidden, 0) if backward else hidden
    lasts = lasts[: len(direction.first_states)]
    if valid is None:
        return [hidden, *lasts]
    # As in onnxruntime, an empty sequence ends in zeros, and not in its first states.
    has_steps = pick(valid, 0, 0)
    return [where(valid, hidden, 0), *(where(has_steps, last, 0) for last in lasts)]


@built_in("RNN")
@widened
def rnn(*inputs: Any, **shared: Any) -> list[Value]:
    return _layer(simple_cell, 1, ["Tanh"], *inputs, **shared)


@built_in("GRU")
@widened
def gru(*inputs: Any, linear_before_reset: int = 0, **shared: Any) -> list[Value]:
    cell = gru_cell_reset_last if linear_before_reset else gru_cell_reset_first
    return _layer(cell, 3, ["Sigmoid", "Tanh"], *inputs, **shared)


@built_in("LSTM")
@widened
def lstm(*inputs: Any, input_forget: int = 0, **shared: Any) -> list[Value]:
    cell = functools.partial(lstm_cell, input_forget=input_forget)
    return _layer(cell, _LSTM_GATES, _LSTM_ACTIVATIONS, *inputs, **shared)


@built_in("DynamicQuantizeLSTM", MICROSOFT)
def dynamic_quantize_lstm(
    x: Value, w: Value, r: Value, b: Value | None, sequence_lens: Value | None,
    initial_h: Value | None, initial_c: Value | None, p: Value | None,
    w_scale: Value, w_zero: Value, r_scale: Value, r_zero: Value,
    *, input_forget: int = 0, **shared: Any,
) -> list[Value]:  # fmt: skip
    require(
        x.shape[1] == 1,
        f"its batch is {x.shape[1]}, and above 1 its answer depends on how onnxruntime shares the "
        "batch among threads; compile it for a batch of 1",
    )

    def weights(codes: Value, scale: Value, zero: Value) -> Value:
        scale, zero = (each.reshape(codes.shape[0], 1, -1) for each in (scale, zero))
        return dequantise(codes, scale, zero, x.dtype).transpose(0, 2, 1)

    def cell(direction: Direction) -> States:
        return lstm_cell(DynamicDirection(**vars(direction)), input_forget)

    w, r = weights(w, w_scale, w_zero), weights(r, r_scale, r_zero)
    inputs = x, w, r, b, sequence_lens, initial_h, initial_c, p
    return _layer(cell, _LSTM_GATES, _LSTM_ACTIVATIONS, *inputs, **shared)
