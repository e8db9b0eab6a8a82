"""One function per ONNX op, by family. Importing a module registers its ops.

A function takes the node's inputs by position and its attributes by keyword. A parameter that can
be given either way was an attribute in older opsets.
"""

from onnx_fpga.frontend.ops import (
    activations,
    classical,
    constants,
    control,
    convolution,
    elementwise,
    indexing,
    linear,
    logarithms,
    movement,
    normalisation,
    pooling,
    qonnx,
    qoperator,
    quantisation,
    recurrent,
    reductions,
    resize,
    sampling,
    sequences,
    spectral,
)

__all__ = [
    "activations",
    "classical",
    "constants",
    "control",
    "convolution",
    "elementwise",
    "indexing",
    "linear",
    "logarithms",
    "movement",
    "normalisation",
    "pooling",
    "qonnx",
    "qoperator",
    "quantisation",
    "recurrent",
    "reductions",
    "resize",
    "sampling",
    "sequences",
    "spectral",
]
