"""Damaged files and odd settings around a model."""

import csv
import io
import struct

import numpy as np
import pytest
from designs import assert_sound
from saved_designs import dense_model

import onnx_fpga
from onnx_fpga.cli.arrays import read_inputs
from onnx_fpga.errors import FolderError, InputError, RunnerError, ScheduleError
from onnx_fpga.runtime.cache import cached_build
from onnx_fpga.sweeps.point import Result
from onnx_fpga.sweeps.sweep import Sweep


def test_a_simulator_build_that_was_cut_short_is_made_again(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_FPGA_CACHE", str(whole := tmp_path / "whole"))
    assert_sound(onnx_fpga.load(saved), dense_model())
    # A library that this process has loaded cannot be cut, so a copy of the cache is.
    (cut := tmp_path / "cut").mkdir()
    for file in whole.iterdir():
        content = file.read_bytes()
        (cut / file.name).write_bytes(content[:2000] if file.suffix in (".so", ".o") else content)
    monkeypatch.setenv("ONNX_FPGA_CACHE", str(cut))
    assert_sound(onnx_fpga.load(saved), dense_model())


@pytest.mark.parametrize("damage", [lambda file: file.write_text("w"), lambda file: file.unlink()])
def test_a_damaged_folder_is_made_again_and_a_whole_one_is_not(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_FPGA_CACHE", str(tmp_path))
    builds = []

    def build(target):
        builds.append(target.mkdir())
        (target / "program").write_text("whole")

    damage(cached_build(".rtl", "recipe", build) / "program")
    for _ in range(2):
        assert (cached_build(".rtl", "recipe", build) / "program").read_text() == "whole"
    assert len(builds) == 2


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", "\t=1"])
def test_text_is_never_a_formula_in_a_sweep(text):
    sweep = Sweep((Result(text, 4, None, -1, error=text),))
    (row,) = csv.DictReader(io.StringIO(sweep.to_csv()))
    assert (row["board"], row["error"], row["seed"]) == (f"'{text}", f"'{text}", "-1")


@pytest.mark.parametrize(("offset", "value"), [(10, 9), (10, 14), (8, 1)])
def test_an_npz_that_cannot_be_unpacked(offset, value, tmp_path):
    """Its member claims to be Deflate64, LZMA or encrypted."""
    np.savez(path := tmp_path / "x.npz", x=np.zeros(4))
    content = bytearray(path.read_bytes())
    struct.pack_into("<H", content, content.rindex(b"PK\x01\x02") + offset, value)
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"numpy\.savez"):
        read_inputs([str(path)], ["x"])


@pytest.mark.parametrize(
    "value", ["[" * 10**5 + "]" * 10**5, "[" * 900 + "]" * 900, "9" * 5000, "9" * 400], ids=len
)
@pytest.mark.parametrize("form", ['{"replicas": %s}', '{"layers": {"read x": {"lanes": %s}}}'])
def test_a_schedule_too_deep_or_too_long(form, value, tmp_path):
    (path := tmp_path / "schedule.json").write_text(form % value)
    with pytest.raises(ScheduleError):
        onnx_fpga.compile(dense_model(), schedule=path)


def test_a_manifest_too_deep(saved):
    (saved / "manifest.json").write_text("[" * 10**5)
    with pytest.raises(FolderError, match="is damaged"):
        onnx_fpga.load(saved)


@pytest.mark.parametrize("budget", ["cycles", "dsps"])
def test_a_budget_of_400_digits(budget):
    with pytest.raises(ScheduleError, match="too large"):
        onnx_fpga.compile(dense_model(), **{budget: 10**400})


def test_a_lone_quote_in_cc(saved, monkeypatch):
    monkeypatch.setenv("CC", "gcc '")
    with pytest.raises(RunnerError, match="CC is now"):
        assert_sound(onnx_fpga.load(saved), dense_model())
