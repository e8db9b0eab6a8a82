"""Matrix products."""

from collections import Counter
from collections.abc import Hashable

from onnx_fpga.frontend.algebra.products import Labels, arrange, contract, matmul, without_units
from onnx_fpga.frontend.algebra.tensors import broadcast_to, move_axis, reduce, view
from onnx_fpga.frontend.registry import built_in
from onnx_fpga.frontend.values.builder import require
from onnx_fpga.frontend.values.value import Value, broadcast_shape, widened
from onnx_fpga.ir.shape import Shape
from onnx_fpga.ir.types import FLOAT64
from onnx_fpga.ir.view import Index

built_in("MatMul")(matmul)


@built_in("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Value:
    a = move_axis(a, -1, -2) if transA and a.rank > 1 else a
    b = b.transpose(1, 0) if transB else b
    if a.dtype.kind in "iu" and (alpha % 1 or beta % 1):
        scaled = matmul(a, b).cast(FLOAT64) * alpha
        return (scaled if c is None else scaled + c.cast(FLOAT64) * beta).cast(a.dtype)
    if c is None or beta == 0:
        return _scaled(matmul(a, b), alpha)
    shape = Shape((*a.shape[:-1], b.shape[1]))
    require(broadcast_shape(c.shape, shape) == shape, f"its bias {c.shape} exceeds {shape}")
    c = _scaled(c, beta)
    per_column = c.constant is not None and Shape(c.shape[:-1]).size == 1
    if per_column and alpha == 1 and a.constant is None:
        return matmul(a, b, broadcast_to(c.reshape(-1), shape[-1:]))
    return _scaled(matmul(a, b), alpha) + c


def _scaled(x: Value, factor: float) -> Value:
    return x if factor == 1 else x * factor


def _labels(term: str, rank: int) -> list[Hashable]:
    """Letters, and negative numbers for the axes of an ellipsis."""
    head, dots, tail = term.partition("...")
    hidden = rank - len(head + tail)
    require(hidden >= 0 if dots else hidden == 0, f"{term!r} does not suit rank {rank}")
    return [*head, *range(-hidden, 0), *tail]


def _diagonal(x: Value, labels: Labels) -> tuple[Value, Labels]:
    sizes = dict(zip(labels, x.shape))
    if len(sizes) == len(labels):
        return x, labels
    require(x.shape == tuple(sizes[label] for label in labels), f"{x.shape} has no such diagonal")
    order = list(sizes)
    return view(x, list(sizes.values()), [Index.of({order.index(n): 1}) for n in labels]), order


def _summed(x: Value, labels: Labels, needed: set[Hashable]) -> tuple[Value, Labels]:
    unneeded = [label for label in labels if label not in needed]
    return without_units(reduce("add", x, map(labels.index, unneeded)), labels, unneeded)


@built_in("Einsum")
@widened
def einsum(*inputs: Value, equation: str) -> Value:
    sources, arrow, target = equation.replace(" ", "").partition("->")
    named = [(x, _labels(t, x.rank)) for x, t in zip(inputs, sources.split(","), strict=True)]
    hidden = len({label for _, labels in named for label in labels if isinstance(label, int)})
    if not arrow:
        counts = Counter(filter(str.isalpha, sources))
        target = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    wanted = _labels(target, len(target.replace("...", "")) + hidden * ("..." in target))
    terms = [without_units(x, labels, labels) for x, labels in (_diagonal(*t) for t in named)]

    def needed_after(position: int) -> set[Hashable]:
        return set(wanted).union(*(labels for _, labels in terms[position + 1 :]))

    result, labels = _summed(*terms[0], needed_after(0))
    for position in range(1, len(terms)):
        needed = needed_after(position)
        right = _summed(*terms[position], needed | set(labels))
        kept = [label for label in dict.fromkeys([*labels, *right[1]]) if label in needed]
        result, labels = contract((result, labels), right, kept), kept
    sizes = dict(zip(labels, result.shape))
    result = arrange(result, labels, [label for label in wanted if label in sizes])
    return result.reshape(*(sizes.get(label, 1) for label in wanted))
