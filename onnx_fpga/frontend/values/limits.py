"""How large a model may be. Each limit is checked before the memory is asked for.

For scale: VGG-19's largest weight has 2**26.6 elements, and BERT-large has about 3,000 nodes.
"""

import math
from collections.abc import Sequence

from onnx_fpga.errors import InvalidShapeError, LimitError

# Protobuf cannot parse more. Larger models keep their weights in side files.
FILE_BYTES = 2**31 - 1
# Kernels count and address elements in 32-bit integers.
TENSOR_ELEMENTS = 2**30 - 1
CONSTANT_ELEMENTS = 2**28
# The sum over all the constants that folding makes.
FOLDED_BYTES = 2**32
# Positions along one axis that are listed one by one, as for a Resize or a Gather.
TABLE_ENTRIES = 2**22
# numpy's limit.
RANK = 32
# ONNX nodes, once functions are expanded and loops unrolled.
NODES = 100_000
# Rounds of a Loop or a Scan, times those of the loops around it.
ROUNDS = 2**22
# Rounds of a Loop whose condition is worked out anew in each.
UNDECIDED_ROUNDS = 4096
PRIMITIVES = 500_000
# Of one ensemble of decision trees. With these, the fields of a branch fit one 63-bit word.
TREE_BRANCHES = 2**21
TREE_FEATURES = 2**16
# Each level of a tree is a few stages of a pipeline.
TREE_DEPTH = 1024
# Functions and subgraphs within one another.
NESTING = 50


def check(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise LimitError(
            f"{what} is {amount:,}, and the limit is {limit:,}; use a smaller model or shapes"
        )


def check_shape(shape: Sequence[int], limit: int, what: str) -> None:
    check(len(shape), RANK, f"the rank of {what}")
    if any(size < 0 for size in shape):
        raise InvalidShapeError(f"{what} has a negative dimension: {list(shape)}")
    check(math.prod(shape), limit, f"the number of elements in {what} of shape {list(shape)}")


def check_constant(shape: Sequence[int]) -> None:
    check_shape(shape, CONSTANT_ELEMENTS, "a constant")


def check_table(entries: int) -> None:
    check(entries, TABLE_ENTRIES, "the length of a table of positions")


def check_nodes(count: int) -> None:
    check(count, NODES, "the number of nodes, with functions expanded and loops unrolled,")


def check_nesting(depth: int) -> None:
    check(depth, NESTING, "the depth of functions and subgraphs within one another")
