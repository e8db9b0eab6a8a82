"""The manual's code runs."""

import re
from pathlib import Path

import numpy as np
from models import parse_model, seeded
from passes import kinds, transformed

import onnx_fpga
from onnx_fpga.frontend.registry import USER_OPS

ROOT = Path(__file__).resolve().parents[1]


def run_examples(page):
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(code, names)
    return names


def test_the_readme(tmp_path, monkeypatch):
    (tmp_path / "demos").symlink_to(ROOT / "demos")
    monkeypatch.chdir(tmp_path)
    names = run_examples("README.md")
    assert (names["scores"].argmax(1) == names["digits"]["labels"]).mean() > 0.9
    assert onnx_fpga.load("build/lenet5").report().dsps <= 512


def test_the_worked_examples(monkeypatch):
    monkeypatch.setitem(USER_OPS, ("com.example", "Snake"), None)
    cancel_negations = run_examples("docs/architecture.md")["cancel_negations"]
    negations = parse_model("g (float[3] x) => (y) { a = Neg(x) b = Neg(a) y = Neg(b) }")
    assert kinds(transformed(negations, cancel_negations)) == ["Map"]
    snake = parse_model("""<ir_version: 10, opset_import: ["" : 21, "com.example" : 1]>
        g (float[5] x) => (y) { y = com.example.Snake<alpha = 2.0>(x) }""")
    design, x = onnx_fpga.compile(snake), seeded((5,))
    assert len(design.report().layers) == 3
    np.testing.assert_allclose(design(x, runner="simulator"), x + np.sin(2 * x) ** 2 / 2, atol=1e-6)


def test_links_lead_to_files():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
