"""Unrolled: a product that takes whole rows in each step, so that its weights are wires."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from onnx_fpga.expansions.engine import Knobs
from onnx_fpga.expansions.feeding import Ports
from onnx_fpga.expansions.node_engine import NodeEngine, TiledEngine
from onnx_fpga.hardware.blocks.constant_product import ConstantProduct
from onnx_fpga.hardware.blocks.space import MAX_PRODUCT_LANES, Space, tiles
from onnx_fpga.hardware.targets import Target
from onnx_fpga.ir import ops
from onnx_fpga.ir.graph import Node
from onnx_fpga.ir.shape import axis_runs
from onnx_fpga.ir.stream import Walk
from onnx_fpga.kernel.builder import KernelBuilder
from onnx_fpga.kernel.cost import Resources
from onnx_fpga.kernel.words import lanes

# More weights than this, zeros aside, would take minutes to share out and to build.
MAX_WEIGHTS = 2**15
# The steps in which the products that suit DSPs are handed to them.
_SHARES = 8
_PRODUCTS: WeakKeyDictionary[Node, ConstantProduct] = WeakKeyDictionary()


def _wired_weights(node: Node) -> int | None:
    """How many of a node's weights are not zero, if it is a product that can be unrolled."""
    if not isinstance(op := node.op, ops.MatMul) or op.batch > 1 or node.in_dram:
        return None
    if op.tile or op.block:
        return None
    left, weights, *others = (tensor.value for tensor in node.inputs)
    if left is not None or weights is None or any(value is None for value in others):
        return None
    if any(tensor.versions > 1 for tensor in node.inputs):
        return None
    if op.groups * max(op.depth, op.columns) > MAX_PRODUCT_LANES:
        return None
    return count if (count := int(np.count_nonzero(weights))) <= MAX_WEIGHTS else None


def zeros(node: Node) -> int | None:
    """Tells apart products whose zero weights make them cost differently. Each float takes a DSP,
    while the price of integers is only rough."""
    if (count := _wired_weights(node)) is None:
        return None
    weights = node.inputs[1]
    return count if weights.dtype.kind == "f" else round(_SHARES * count / weights.shape.size)


def _product(target: Target, node: Node, op: ops.MatMul) -> ConstantProduct:
    if node not in _PRODUCTS:
        _PRODUCTS[node] = ConstantProduct.of(target, node, op)
    return _PRODUCTS[node]


@dataclass(frozen=True, eq=False)
class Unrolled(TiledEngine):
    """The space's first axes are the `rows`, and its last the columns. Of each row's integer
    products, `multipliers` are in DSPs. The others are shifts and additions.

    A sketch has the engine's feed but no arithmetic.
    """

    op: ops.MatMul
    rows: range
    depth: range
    multipliers: int = 0
    is_sketch: bool = False

    @classmethod
    def candidates(cls, target: Target, node: Node) -> Iterator[NodeEngine]:
        if not isinstance(op := node.op, ops.MatMul) or (weights := _wired_weights(node)) is None:
            return
        if not (product := _product(target, node, op)).is_useful:
            return
        shape = node.windows[0].result if 0 in node.windows else op.input_shapes[0]
        sizes = tuple(size for size in shape if size > 1)
        _, rows, _, depth = axis_runs(sizes, op.input_shapes[0])
        widest = MAX_PRODUCT_LANES // (op.groups * max(op.depth, op.columns))
        pairs = product.most_multipliers // 2
        shares = sorted({2 * (pairs * share // _SHARES) for share in range(_SHARES + 1)})
        for tile in tiles(sizes[: rows.stop], limit=min(widest, MAX_WEIGHTS // max(weights, 1))):
            space = Space((*sizes, op.columns), (*tile, *sizes[rows.stop :], op.columns))
            yield from (cls(target, node, space, op, rows, depth, share) for share in shares)

    @property
    def _pixels(self) -> int:
        return self.space.lanes(self.rows)

    @property
    def parallelism(self) -> Knobs:
        return {"pixels": self._pixels, "dsp_products": self.multipliers}

    @property
    def family(self) -> int:
        return 1 + self.multipliers

    @property
    def least_dsps(self) -> float:
        return 0

    @property
    def can_use_logic(self) -> bool:
        return False

    @cached_property
    def walks(self) -> Sequence[Walk | None]:
        return [self.space.walk(range(self.depth.stop)), *[None] * (len(self.node.inputs) - 1)]

    @cached_property
    def result_walk(self) -> Walk:
        return self.space.walk([*range(self.depth.start), self.depth.stop])

    @cached_property
    def footprint(self) -> tuple[Resources, float]:
        """Sharing the sums takes too long to do for each layer that the search only weighs."""
        row = _product(self.target, self.node, self.op).price(self.multipliers)
        used = replace(self, is_sketch=True).resources() + row * self._pixels
        return used._replace(dsps=math.ceil(used.dsps)), 0

    def compute(self, kernel: KernelBuilder, ports: Ports) -> None:
        x, product = ports.read(0), _product(self.target, self.node, self.op)
        if self.is_sketch:
            kernel.put(x)
            return
        inputs = x.lanes // self._pixels
        ports.write(
            lanes(
                "y",
                {"pixel": self._pixels},
                lambda pixel: product.row(x.run(pixel * inputs, inputs), self.multipliers),
            )
        )
