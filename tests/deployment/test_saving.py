import errno
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from dace.sdfg.nodes import LibraryNode
from designs import RUNNERS, assert_sound, reference_frames
from models import assert_close
from saved_designs import FIXTURES, contents, dense_model, dram_case, other_model

import onnx_fpga

# Saves the design in argv[1] to argv[2], and is killed at the argv[3]th change to the disk.
KILLED_SAVE = """
import os, signal, sys, onnx_fpga
design, left = onnx_fpga.load(sys.argv[1]), int(sys.argv[3])
def count(event, arguments):
    global left
    if event == "os.rename" or event == "open" and "draft" in str(arguments[0]):
        left -= 1
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
design.save(sys.argv[2])
"""


@pytest.fixture(scope="module")
def other_design():
    return onnx_fpga.compile(other_model())


def test_a_loaded_design_is_the_same_design(dense_design, saved, tmp_path):
    loaded = onnx_fpga.load(saved.rename(tmp_path / "moved"))
    assert loaded.report() == dense_design.report()
    assert str(loaded.report()) == str(dense_design.report())
    assert (loaded.source, loaded.schedule) == (dense_design.source, dense_design.schedule)
    assert loaded.simulate() == dense_design.simulate()
    assert_sound(loaded, dense_model())
    loaded.save(tmp_path / "again")
    assert contents(tmp_path / "again") == contents(tmp_path / "moved")


def test_the_saved_sdfg_prints_the_same_code(dense_design, saved):
    sdfg = onnx_fpga.load(saved).sdfg
    sdfg.validate()
    assert [o.code for o in sdfg.generate_code() if o.language == "cl"] == [dense_design.source]


def test_another_process_saves_the_same_bytes(saved, model_file, tmp_path):
    command = [sys.executable, "-m", "onnx_fpga.cli", "compile", model_file, "--dsps=4", "-o", "d"]
    subprocess.run(command, cwd=tmp_path, check=True, env={**os.environ, "PYTHONHASHSEED": "7"})
    assert contents(tmp_path / "d") == contents(saved)


def test_a_moved_design_runs_in_a_process_that_never_imports_dace(dense_design, saved, tmp_path):
    feeds, _ = reference_frames(dense_model())
    np.save(tmp_path / "x.npy", feeds["x"])
    saved.rename(tmp_path / "moved")
    script = (
        "import sys, numpy, onnx_fpga\n"
        "numpy.save('y', onnx_fpga.load('moved')(numpy.load('x.npy'), runner='simulator'))\n"
        "assert 'dace' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    want = dense_design(feeds["x"], runner="simulator")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), want)


def test_weights_in_dram_are_saved_and_go_with_their_design(other_design, tmp_path):
    design, feeds, answers = dram_case(frames=2, replicas=1)
    design.save(tmp_path)
    assert_close(onnx_fpga.load(tmp_path).run(feeds, "simulator"), answers)
    damaged, _ = sorted(tmp_path.glob("weights-*.npy"))
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:-1] + b"?")
    with pytest.raises(onnx_fpga.Error, match=f"damaged: {damaged.name}"):
        onnx_fpga.load(tmp_path)
    damaged.write_bytes(whole)
    other_design.save(tmp_path)
    assert not list(tmp_path.glob("weights-*"))


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("fixture", FIXTURES.values())
def test_every_released_format_still_works(fixture, runner, tmp_path):
    design = onnx_fpga.load(fixture)
    design.save(tmp_path / "again")
    for each in (design, onnx_fpga.load(tmp_path / "again")):
        assert_sound(each, dense_model(), runner)
        assert each.report().fits and "dense" in str(each.report())
        assert each.simulate().cycles_per_frame == each.report().cycles_per_frame
        each.sdfg.validate()
        assert sum(isinstance(n, LibraryNode) for n, _ in each.sdfg.all_nodes_recursive()) == 4
    design.save_report(tmp_path / "page.html")
    design.export_sycl(tmp_path / "sycl")
    assert "c2_dense::write(" in (tmp_path / "sycl/kernels.cpp").read_text()
    again = onnx_fpga.compile(dense_model(), schedule=fixture / "schedule.json")
    # A later release may have more choices.
    assert again.schedule["layers"].keys() == design.schedule["layers"].keys()
    for name, choices in design.schedule["layers"].items():
        assert choices.items() <= again.schedule["layers"][name].items()
    assert again.report().cycles_per_frame == design.report().cycles_per_frame


@pytest.mark.parametrize(("changes", "is_earlier"), [(3, True), (10, True), (13, False)])
def test_a_killed_save_leaves_a_whole_design(
    dense_design, other_design, saved, tmp_path, changes, is_earlier
):
    other_design.save(other := tmp_path / "other")
    killed = subprocess.run([sys.executable, "-c", KILLED_SAVE, other, saved, str(changes)])
    assert killed.returncode == -signal.SIGKILL
    assert onnx_fpga.load(saved).source == (dense_design if is_earlier else other_design).source
    other_design.save(saved)
    assert contents(saved) == contents(other)


def test_a_full_disk_leaves_the_earlier_design(other_design, saved, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(saved)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(onnx_fpga.Error, match="No space left"):
        other_design.save(saved)
    assert contents(saved) == before


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_folder_that_is_not_a_design_is_left_alone(dense_design, tmp_path, name):
    (tmp_path / name).write_text('{"name": "mine"}')
    for target in (tmp_path, tmp_path / name):
        with pytest.raises(onnx_fpga.Error, match=r"onnx_fpga design|Not a directory"):
            dense_design.save(target)
    assert contents(tmp_path) == {name: b'{"name": "mine"}'}


def test_saving_again_keeps_builds_and_edits(dense_design, other_design, saved):
    (saved / "builds").mkdir()
    (saved / "builds" / "hours.aocx").write_text("bits")
    (saved / "schedule.json").write_text("{}")
    assert onnx_fpga.load(saved).schedule == dense_design.schedule
    with pytest.warns(UserWarning, match="schedule.json was edited"):
        other_design.save(saved)
    assert (saved / "builds" / "hours.aocx").read_text() == "bits"
    assert (saved / "schedule.json.edited-1").read_text() == "{}"
    assert onnx_fpga.load(saved).source == other_design.source


@pytest.mark.parametrize(
    "name",
    ["kernels.cl", "kernels.c", "program.json", "report.json", "kernels.json", "manifest.json"],
)
def test_damage_is_named(saved, name):
    (saved / name).write_bytes((saved / name).read_bytes()[:-20])
    with pytest.raises(onnx_fpga.Error, match=f"damaged: {name}"):
        onnx_fpga.load(saved)
    (saved / name).unlink()
    with pytest.raises(onnx_fpga.Error, match=name):
        onnx_fpga.load(saved)


def test_a_newer_format_is_neither_read_nor_replaced(dense_design, saved):
    manifest = json.loads((saved / "manifest.json").read_text())
    (saved / "manifest.json").write_text(json.dumps(manifest | {"format": 4}))
    for attempt in (onnx_fpga.load, dense_design.save):
        with pytest.raises(onnx_fpga.Error, match=r"has format 4.*upgrade"):
            attempt(saved)


def test_a_name_in_the_manifest_is_never_a_path(other_design, saved, tmp_path):
    manifest = json.loads((saved / "manifest.json").read_text())
    (outside := tmp_path / "outside").write_bytes((saved / "kernels.cl").read_bytes())
    manifest["files"]["../outside"] = manifest["files"]["kernels.cl"]
    (saved / "manifest.json").write_text(json.dumps(manifest))
    other_design.save(saved)
    assert outside.exists()
