"""Products whose weights are small integers, with a scale for each block of the summed axis."""

from dataclasses import replace

from onnx_fpga.ir.ops import MatMul
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.stream import Loop, Walk
from onnx_fpga.ir.types import FLOAT32, INT32, narrowest_integer
from onnx_fpga.kernel.functions.float_bits import SINGLE
from onnx_fpga.kernel.nodes import Place
from onnx_fpga.kernel.scalars import Scalar
from onnx_fpga.kernel.types import Type, exact_span
from onnx_fpga.kernel.words import Word, dot, join, lanes, tree

_FLOAT = Type.of(FLOAT32)
_FRACTION_BITS = 23
# Converting a weight to a float takes hundreds of ALUTs. A wider engine does without, at the price
# of a sum of the inputs, which all of its outputs share.
_MOST_CONVERTERS = 63


def multipliers(op: MatMul, inputs: int) -> int:
    """Those of one output, if it takes this many inputs in a step."""
    return inputs + (op.block and max(inputs // op.block, 1) * op.scales_per_block)


def scales_walk(op: MatMul, weights: Walk) -> Walk:
    """The scales that go with each word of weights. The walk's last axes are the depth, which may
    be several, and the columns."""
    matrix = op.depth * op.columns
    outer = [size for size, stride in zip(weights.shape, weights.shape.strides) if stride >= matrix]
    inner = len(outer) + 1
    walk = weights.over(Shape((*outer, op.blocks, op.block, op.columns)))
    assert walk is not None
    loops = [replace(loop, axis=None) if loop.axis == inner else loop for loop in walk.loops]
    # An output's scales lie side by side, however its weights do.
    kept = [loop for loop in walk.lanes if loop.axis != inner]
    kept.sort(key=lambda loop: loop.axis == len(outer))
    shape = (*outer, op.blocks, 1, op.columns, op.scales_per_block)
    return Walk.of(shape, loops, [*kept, Loop(op.scales_per_block, inner + 2)], walk.start)


def scaled_dot(
    op: MatMul, x: Word, weights: Word, scales: Word, output: Place, in_logic: bool
) -> Scalar:
    """What one step adds to the total of an `output`, from that output's `weights`."""
    size = min(x.lanes, op.block)
    blocks = x.lanes // size
    own_scales = blocks * op.scales_per_block
    weights_a_step = scales.lanes // own_scales * x.lanes

    def sums(block: Place) -> Word:
        left, right = x.run(block * size, size), weights.run(block * size, size)
        inputs = tree("add", left)
        if not left.type.is_float:
            total = dot(left, right, _integer_sum(left, right), None, in_logic)
        elif right.type.is_float or weights_a_step <= _MOST_CONVERTERS:
            total = dot(left, right, _FLOAT)
        else:
            raised, excess = _as_floats(right)
            total = dot(left, raised, _FLOAT, inputs * -excess)
        return join("sums", [term.cast(FLOAT32) for term in (total, inputs)[: op.scales_per_block]])

    terms = lanes("blocks", {"block": blocks}, sums)
    return dot(terms, scales.run(output * own_scales, own_scales), _FLOAT)


def _integer_sum(left: Word, right: Word) -> Type:
    low, high = (end * left.lanes for end in exact_span("mul", [left.type, right.type]))
    span = min(low, 0), max(high, 0)
    return Type.of(narrowest_integer(span, signed=True), span)


def _as_floats(weights: Word) -> tuple[Word, int]:
    """Each weight plus a constant, and that constant. A weight's bits lead the fraction of a float
    with a fixed exponent, which takes only wires."""
    bits, low = weights.type.bits, weights.type.low
    exponent, shift = SINGLE.bias + bits << _FRACTION_BITS, _FRACTION_BITS - bits
    floats = weights.map(
        "raised", lambda weight: (weight - low << shift | exponent).cast(INT32).bitcast(FLOAT32)
    )
    return floats, (1 << bits) - low
