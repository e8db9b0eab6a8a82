"""The manual's code runs."""

import re
from pathlib import Path

import numpy as np
import pytest
from models import parse_model, seeded
from passes import kinds, transformed

import onnx_fpga
from onnx_fpga import expansions
from onnx_fpga.frontend.registry import USER_OPS

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(autouse=True)
def in_a_clone(tmp_path, monkeypatch):
    (tmp_path / "demos").symlink_to(ROOT / "demos")
    monkeypatch.chdir(tmp_path)


def run_examples(page):
    """Building Verilog is slow, so the simulator stands in for the rtl runner."""
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(code.replace('runner="rtl"', 'runner="simulator"'), names)
    return names


def test_the_readme():
    names = run_examples("README.md")
    assert (names["scores"].argmax(1) == names["digits"]["labels"]).mean() > 0.9
    assert onnx_fpga.load("build/lenet5").report().dsps <= 512


def test_getting_started():
    names = run_examples("docs/getting-started.md")
    assert names["loaded"].report().dsps <= 128
    assert names["fast"].report().cycles_per_frame <= 211e6 / 200_000


def test_the_board_guide():
    run_examples("docs/first-board.md")
    assert onnx_fpga.load("design").report().target == "verilog"


def test_the_trigger_guide():
    names = run_examples("docs/triggers.md")
    assert (names["measured"].cycles_per_frame, names["timed"].report().dsps) == (1, 0)
    assert Path("trigger/datasheet.md").exists()


def test_the_streaming_guide():
    small = run_examples("docs/streaming.md")["small"]
    assert [port.name for port in (*small.inputs, *small.outputs)] == ["x", "gains"]
    assert small.report().fits and not small.report().dram_bytes_per_frame


def test_the_worked_examples(monkeypatch):
    monkeypatch.setattr(expansions, "ENGINES", expansions.ENGINES)
    monkeypatch.setitem(USER_OPS, ("com.example", "Snake"), None)
    cancel_negations = run_examples("docs/architecture/extending.md")["cancel_negations"]
    negations = parse_model("g (float[3] x) => (y) { a = Neg(x) b = Neg(a) y = Neg(b) }")
    assert kinds(transformed(negations, cancel_negations)) == ["Map"]
    snake = parse_model("""<ir_version: 10, opset_import: ["" : 21, "com.example" : 1]>
        g (float[5] x) => (y) { y = com.example.Snake<alpha = 2.0>(x) }""")
    design, x = onnx_fpga.compile(snake), seeded((5,))
    assert len(design.report().layers) == 3
    np.testing.assert_allclose(design(x, runner="simulator"), x + np.sin(2 * x) ** 2 / 2, atol=1e-6)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {path}#{anchor}"
