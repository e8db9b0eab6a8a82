"""Matrix products and contractions, on the MatMul primitive."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

from onnx_fpga.frontend.algebra.integer_products import scaled_product
from onnx_fpga.frontend.algebra.tensors import full
from onnx_fpga.frontend.values.builder import require
from onnx_fpga.frontend.values.value import Value, broadcast_shape, emit
from onnx_fpga.ir.ops import MatMul
from onnx_fpga.ir.shape import Shape

# A name for each axis of a tensor, as in Einstein notation.
Labels: TypeAlias = Sequence[Hashable]


def grouped_product(left: Value, right: Value, bias: Value | None = None) -> Value:
    """[batch, rows, groups, depth] times [batch, groups, depth, columns], plus a bias per group
    and column."""
    batch, rows, groups, depth = left.shape
    columns = right.shape[-1]
    op = MatMul(batch, rows, groups, depth, columns, left.dtype, bias is not None)
    biases = [] if bias is None else [bias.reshape(groups, columns)]
    if depth == 0:
        return sum(biases, full(op.shape, 0, op.dtype))
    if (product := scaled_product(op, left, right)) is not None:
        return sum(biases, product)
    return emit(op, left, right, *biases)


def arrange(x: Value, labels: Labels, order: Labels) -> Value:
    return x.transpose(*map(labels.index, order))


def contract(
    left: tuple[Value, Labels], right: tuple[Value, Labels], kept: Labels, bias: Value | None = None
) -> Value:
    """Multiplies, and sums over the shared labels that are not `kept`. `kept` lists the result's
    axes, and holds every label that only one operand has. `bias` runs along `right`'s own axes."""
    if left[0].constant is not None and right[0].constant is None and bias is None:
        # The engines keep weights on the right.
        left, right = right, left
    (a, a_labels), (b, b_labels) = left, right
    a_sizes, b_sizes = dict(zip(a_labels, a.shape)), dict(zip(b_labels, b.shape))
    shared = [label for label in a_labels if label in b_sizes]
    require(
        all(a_sizes[label] == b_sizes[label] for label in shared),
        f"cannot multiply {a.shape} by {b.shape}",
    )
    batch = [label for label in shared if label in kept]
    summed = [label for label in shared if label not in kept]
    rows = [label for label in a_labels if label not in shared]
    columns = [label for label in b_labels if label not in shared]
    sizes = a_sizes | b_sizes

    def count(labels: Labels) -> int:
        return Shape(sizes[label] for label in labels).size

    a = arrange(a, a_labels, batch + rows + summed)
    b = arrange(b, b_labels, batch + summed + columns)
    a = a.reshape(count(batch), count(rows), 1, count(summed))
    b = b.reshape(count(batch), 1, count(summed), count(columns))
    labels = batch + rows + columns
    result = grouped_product(a, b, bias).reshape(*(sizes[label] for label in labels))
    return arrange(result, labels, kept)


def without_units(x: Value, labels: Labels, droppable: Labels) -> tuple[Value, Labels]:
    """Removes the `droppable` axes of size 1. An axis that broadcasts then belongs to the other
    operand alone, so it joins that operand's rows or columns and nothing is repeated."""
    axes = [n for n, label in enumerate(labels) if x.shape[n] != 1 or label not in droppable]
    return x.reshape(*(x.shape[n] for n in axes)), [labels[n] for n in axes]


def matmul(a: Value, b: Value, bias: Value | None = None) -> Value:
    """As numpy's `matmul`, plus a bias per column."""
    require(a.rank and b.rank, f"cannot multiply {a.shape} by {b.shape}")
    leading = broadcast_shape(a.shape[:-2], b.shape[:-2])
    batch = range(-len(leading), 0)
    rows, columns = ["row"] * (a.rank > 1), ["column"] * (b.rank > 1)
    left = without_units(a, [*range(2 - a.rank, 0), *rows, "depth"], batch)
    right = without_units(b, [*range(2 - b.rank, 0), "depth", *columns], batch)
    kept = [*(label for label in batch if leading[label] != 1), *rows, *columns]
    result = contract(left, right, kept, bias)
    return result.reshape(*leading, *result.shape[result.rank - len(rows + columns) :])
