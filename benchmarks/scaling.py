"""Compile time on a chain of layers, and on one ten times longer: at most 15 times as long."""

import sys
import time

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import onnx_fpga
from onnx_fpga.reporting.tables import format_table

LENGTH, MAX_GROWTH = 30, 15


def chain(length, kind):
    """Dense layers of random widths, so that few are alike; or elementwise ops, which all fuse."""
    random, nodes, weights = np.random.default_rng(0), [], []
    widths = random.integers(8, 40, length + 1) if kind == "dense" else [16] * (length + 1)
    for n in range(length):
        shape = widths[n : n + 2] if kind == "dense" else [16]
        weights.append(numpy_helper.from_array(random.standard_normal(shape, np.float32), f"w{n}"))
        op = "MatMul" if kind == "dense" else "Add"
        nodes.append(helper.make_node(op, [f"x{n}", f"w{n}"], [f"p{n}"]))
        nodes.append(helper.make_node("Relu", [f"p{n}"], [f"x{n + 1}"]))
    source = helper.make_tensor_value_info("x0", TensorProto.FLOAT, [1, int(widths[0])])
    result = helper.make_empty_tensor_value_info(f"x{length}")
    return helper.make_model(helper.make_graph(nodes, "chain", [source], [result], weights))


def seconds(model):
    start = time.process_time()
    assert onnx_fpga.compile(model).source
    return time.process_time() - start


def main():
    seconds(chain(2, "dense"))  # Imports DaCe.
    rows = []
    for kind in ("dense", "elementwise"):
        short, long = seconds(chain(LENGTH, kind)), seconds(chain(10 * LENGTH, kind))
        rows.append([kind, round(short, 2), round(long, 2), round(long / short, 1)])
    print(format_table(["Chain", f"{LENGTH} layers (s)", f"{10 * LENGTH} (s)", "Growth"], rows))
    return any(row[-1] > MAX_GROWTH for row in rows)


if __name__ == "__main__":
    sys.exit(main())
