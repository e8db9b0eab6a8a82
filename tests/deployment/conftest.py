import os
import sys
from pathlib import Path

import onnx
import pytest
from saved_designs import dense_model

import onnx_fpga


@pytest.fixture(scope="session")
def dense_design():
    return onnx_fpga.compile(dense_model(), dsps=4)


@pytest.fixture
def saved(dense_design, tmp_path):
    dense_design.save(folder := tmp_path / "a design")
    return folder


@pytest.fixture
def model_file(tmp_path):
    onnx.save(dense_model(), path := tmp_path / "model.onnx")
    return path


@pytest.fixture
def fake_aoc(tmp_path_factory, monkeypatch):
    aoc = tmp_path_factory.mktemp("bin") / "aoc"
    aoc.write_text(f"#!{sys.executable}\n" + Path(__file__).with_name("fake_aoc.py").read_text())
    aoc.chmod(0o755)
    monkeypatch.setenv("PATH", str(aoc.parent), prepend=os.pathsep)


@pytest.fixture
def no_aoc(monkeypatch):
    folders = os.environ["PATH"].split(os.pathsep)
    monkeypatch.setenv("PATH", os.pathsep.join(f for f in folders if not Path(f, "aoc").exists()))
