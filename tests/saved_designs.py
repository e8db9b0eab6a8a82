"""Small designs for the tests of saving and building. As a script, it rewrites the fixture."""

import shutil
from pathlib import Path

from models import parse_model

import onnx_fpga

FORMAT_1 = Path(__file__).with_name("fixtures") / "design_format_1"
TINY_BOARD = onnx_fpga.Board("tiny", alms=400_000, dsps=64, ram_blocks=100, dram_gb_per_s=20)


def dense_model():
    return parse_model(
        "g (float[1, 4] x) => (float[1, 3] y) { h = MatMul(x, w)  y = Relu(h) }", w=(4, 3)
    )


def other_model():
    return parse_model("g (float[1, 4] x) => (float[1, 4] y) { y = Neg(x) }")


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


if __name__ == "__main__":
    # Once format 1 is released, the fixture must stay as it is.
    shutil.rmtree(FORMAT_1, ignore_errors=True)
    onnx_fpga.compile(dense_model(), dsps=4).save(FORMAT_1)
    (FORMAT_1 / ".onnx_fpga-lock").unlink(missing_ok=True)
