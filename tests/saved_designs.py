"""Small designs for the tests of saving and building."""

import dataclasses
import hashlib
import json
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
from models import parse_model, reference, seeded_feeds

import onnx_fpga
from onnx_fpga.codegen.sdfg.generator import generate

FIXTURES = {n: Path(__file__).with_name("fixtures") / f"design_format_{n}" for n in (1, 2)}
TINY_BOARD = onnx_fpga.Board("tiny", alms=400_000, dsps=64, ram_blocks=100, dram_gb_per_s=20)


def dense_model():
    return parse_model(
        "g (float[1, 4] x) => (float[1, 3] y) { [dense] h = MatMul(x, w)  y = Relu(h) }", w=(4, 3)
    )


def other_model():
    return parse_model("g (float[1, 4] x) => (float[1, 4] y) { y = Neg(x) }")


def dram_case(frames, replicas):
    """A design with a table and weights in DRAM, a spill, and inputs of several kinds; its feeds;
    and onnxruntime's answers."""
    model = parse_model(
        """g (int64[512] ids, float16[1, 3] h, float s) => (float[512, 64] y, float16[1, 3] z) {
            [embed] e = Gather(table, ids)
            [dense] m = MatMul(e, w)
            top = ReduceMax(m)
            d = Sub(m, top)
            y = Mul(d, s)
            z = Abs(h) }""",
        table=(64, 64),
        w=(64, 64),
    )
    layers = {name: {"weights": "dram"} for name in ("embed/lookup", "dense")}
    with warnings.catch_warnings(action="ignore"):  # It spills, and still does not fit.
        design = onnx_fpga.compile(
            model, TINY_BOARD, dsps=64, schedule={"replicas": replicas, "layers": layers}
        )
    assert [memory.data is None for memory in design._code.program.memories].count(False) == 2
    assert "Store" in [layer.engine for layer in design.report().layers]
    scale = {"s": np.array(0.5, np.float32)}
    parts = [seeded_feeds(model, seed) | scale for seed in range(frames)]
    answers = [reference(model, part) for part in parts]
    feeds = {name: np.concatenate([part[name] for part in parts]) for name in ("ids", "h")}
    return design, feeds | scale, {n: np.concatenate([a[n] for a in answers]) for n in ("y", "z")}


def save_as_format_1(folder, board):
    """The fixture of format 1, with the fields of another board that it would have held."""
    shutil.copytree(FIXTURES[1], folder, dirs_exist_ok=True)
    report, manifest = (
        json.loads((folder / f"{n}.json").read_text()) for n in ("report", "manifest")
    )
    report["board"] = {key: dataclasses.asdict(board)[key] for key in report["board"]}
    (folder / "report.json").write_bytes(data := json.dumps(report).encode())
    manifest["files"]["report.json"] = hashlib.sha256(data).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def reloaded(design):
    """The design as a user gets it back from a folder."""
    with tempfile.TemporaryDirectory() as folder:
        design.save(folder)
        return onnx_fpga.load(folder)


def assert_prints_the_same_again(loaded):
    """The saved kernels give the very code that was saved beside them."""
    language = loaded.report().target
    assert generate(loaded._code.new_sdfg(), language) == loaded._code.files(language)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}
