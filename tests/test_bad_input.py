"""Values that a port cannot hold are refused, and never wrapped or turned into infinity."""

import numpy as np
import pytest
from models import parse_model

import onnx_fpga
from onnx_fpga.errors import InputError
from onnx_fpga.quantisation.formats import FixedPoint

# For each port, values at the edge of its type, and values beyond it.
PORTS = {
    "int4": ([-8, 7], [-9, 8, 100]),
    "uint4": ([0, 15], [16, 255]),
    "int2": ([-2, 1], [-3, 2]),
    "uint2": ([0, 3], [4]),
    "float16": ([-65504, np.inf], [70_000, -1e5]),
    "float": ([2.0**127, np.nan], [1e39, -1e300]),
    "bool": ([0, 1], [2, np.nan]),
}


def test_each_port_takes_the_range_of_its_type_and_no_more(tmp_path):
    inputs = ", ".join(f"{kind}[2] x_{kind}" for kind in PORTS)
    casts = " ".join(f"y_{kind} = Cast<to = 1>(x_{kind})" for kind in PORTS)
    outputs = ", ".join(f"y_{kind}" for kind in PORTS)
    model = parse_model(f"g ({inputs}) => ({outputs}) {{ {casts} }}", opset=25)
    onnx_fpga.compile(model).save(tmp_path / "design")
    design = onnx_fpga.load(tmp_path / "design")
    good = {f"x_{kind}": edges for kind, (edges, _) in PORTS.items()}
    results = design.run(good, "simulator")
    for kind, (edges, beyond) in PORTS.items():
        np.testing.assert_array_equal(results[f"y_{kind}"], edges)
        for value in beyond:
            with pytest.raises(InputError, match=f"input 'x_{kind}' has values"):
                design.run(good | {f"x_{kind}": [0, value]}, "simulator")


@pytest.mark.filterwarnings("error")
def test_encoding_saturates_but_refuses_nan():
    codes = FixedPoint(6, True, 0.25)
    assert codes.encode([1e300, -np.inf, 3e38, 1]).tolist() == [31, -32, 31, 4]
    with pytest.raises(InputError, match="NaN"):
        codes.encode([1, np.nan])
