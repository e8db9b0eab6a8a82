import dataclasses
import json
import subprocess

import pytest
from models import SHARED
from saved_designs import TINY_BOARD, dense_model, other_model

import onnx_fpga

REPORTS = SHARED / "aoc_reports"
needs_reports = pytest.mark.skipif(not REPORTS.exists(), reason="the real aoc reports are absent")


def aoc_arguments(folder):
    (path,) = folder.glob("builds/*/arguments.json")
    return json.loads(path.read_text())


@needs_reports
def test_every_real_build_is_read():
    builds = {path.parent for path in REPORTS.rglob("acl_quartus_report.txt")}
    builds |= {path.parent for path in REPORTS.rglob("reports")}
    assert len(builds) >= 11
    for build in builds:
        result = onnx_fpga.read_synthesis(build)
        assert min(result.dsps, result.ram_blocks, result.aluts) > 0
        assert (result.clock_mhz is None) != (build / "acl_quartus_report.txt").exists()
        assert bool(result.loops) == (build / "reports").exists()
        assert json.loads(json.dumps(result.to_dict()))["dsps"] == result.dsps
        assert f"{result.dsps:,}" in str(result)


@needs_reports
def test_real_figures():
    gemm = onnx_fpga.read_synthesis(REPORTS / "IntelLabs+t2sp/performance/gemm/bitstream/a10")
    assert (gemm.dsps, gemm.clock_mhz, gemm.ram_blocks) == (1305, 244, 2075)
    assert (gemm.aoc_estimate.ram_blocks, gemm.aoc_version) == (2198, "19.4.0 Build 64")
    gridding = onnx_fpga.read_synthesis(REPORTS / "OxfordSKA+FPGA_Gridding")
    assert (gridding.dsps, gridding.clock_mhz) == (57, None)
    assert "n/a" in {loop.ii for loop in gridding.slow_loops}


@pytest.mark.parametrize(
    ("version", "flags"),
    [
        ("17.1.1", {"-c", "-fp-relaxed"}),
        ("19.4.0", {"-rtl", "-fp-relaxed"}),
        ("21.2.0", {"-rtl", "-ffp-reassociate"}),
    ],
)
def test_flags_suit_the_version(saved, fake_aoc, monkeypatch, version, flags):
    monkeypatch.setenv("FAKE_AOC_VERSION", version)
    result = onnx_fpga.load(saved).synthesise(report_only=True)
    given = {argument for argument in aoc_arguments(saved) if not argument.startswith("-D")}
    assert given == {"-board=pac_s10_dc", "-v", "-report", "kernels.cl", *flags}
    assert (result.dsps, result.clock_mhz) == (4.5, None)


def test_a_build_is_set_beside_the_estimate(dense_design, saved, fake_aoc):
    design = onnx_fpga.load(saved)
    result = design.synthesise(seed=3)
    assert (result.dsps, result.ram_blocks, result.clock_mhz) == (5, 1000, 253)
    assert result.our_estimate.ram_blocks == dense_design.report().ram_blocks + 467
    assert [(loop.name, loop.ii) for loop in result.slow_loops] == [("k1.B2", "~4")]
    assert "Memory dependency" in str(result)
    design.synthesise(report_only=True)
    assert onnx_fpga.read_synthesis(saved) == result


def test_a_finished_build_is_never_replaced(saved, fake_aoc):
    onnx_fpga.load(saved).synthesise()
    (bitstream,) = saved.glob("builds/*/kernels.aocx")
    bitstream.write_text("hours of work")
    onnx_fpga.load(saved).synthesise()
    stale, other = onnx_fpga.load(saved), onnx_fpga.compile(other_model())
    other.save(saved)
    with pytest.raises(onnx_fpga.Error, match="only builds of other source"):
        onnx_fpga.read_synthesis(saved)
    with pytest.raises(onnx_fpga.Error, match="another design"):
        stale.synthesise()
    other.synthesise()
    assert bitstream.read_text() == "hours of work"


def test_the_saved_script_builds_alone_and_a_board_name_stays_text(tmp_path, fake_aoc):
    name = "it's $(touch made) @KERNEL@"
    board = dataclasses.replace(TINY_BOARD, name=name)
    onnx_fpga.compile(dense_model(), board, dsps=4).save(tmp_path)
    subprocess.run([tmp_path / "build.sh", "2"], check=True)
    assert f"-board={name}" in aoc_arguments(tmp_path)
    assert not list(tmp_path.rglob("made"))
    assert onnx_fpga.read_synthesis(tmp_path).clock_mhz == 252


def test_a_failed_build_shows_its_log(saved, fake_aoc):
    with pytest.raises(onnx_fpga.Error, match=r"aoc.log:\n(.*\n)*Error: the fitter gave up"):
        onnx_fpga.load(saved).synthesise(seed=13)


def test_a_cut_report_is_named(saved, fake_aoc):
    onnx_fpga.load(saved).synthesise()
    next(saved.rglob("loops.json")).write_text('{"columns": [')
    with pytest.raises(onnx_fpga.Error, match=r"cannot read .*loops.json"):
        onnx_fpga.read_synthesis(saved)


def test_what_is_missing_is_named(saved, no_aoc):
    with pytest.raises(onnx_fpga.Error, match="aoc, is not on PATH"):
        onnx_fpga.load(saved).synthesise()
    with pytest.raises(onnx_fpga.Error, match=r"design\.save"):
        onnx_fpga.compile(other_model()).synthesise()
