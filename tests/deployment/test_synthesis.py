import dataclasses
import json
import subprocess

import pytest
from models import SHARED
from saved_designs import FIXTURES, TINY_BOARD, dense_model, other_model, save_as_format_1

import onnx_fpga
from onnx_fpga.hardware.boards import BOARDS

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
        ("20.4.0", {"-rtl", "-fp-relaxed"}),
        ("21.1.0", {"-rtl", "-fp-relaxed"}),
        ("21.2.0", {"-rtl", "-ffp-reassociate"}),
        ("22.1.0", {"-rtl", "-ffp-reassociate"}),
    ],
)
def test_flags_suit_the_version(saved, fake_aoc, monkeypatch, version, flags):
    monkeypatch.setenv("FAKE_AOC_VERSION", version)
    result = onnx_fpga.load(saved).synthesise(report_only=True)
    given = {argument for argument in aoc_arguments(saved) if not argument.startswith("-D")}
    assert given == {"-board=pac_s10_dc", "-v", "-report", "kernels.cl", *flags}
    assert (result.dsps, result.clock_mhz) == (4.5, None)


@pytest.mark.parametrize(
    ("board", "aoc_name"),
    [
        (BOARDS["de10_nano"], "de10_nano_sharedonly"),
        (dataclasses.replace(BOARDS["de10_nano"], aoc_name=None), "de10_nano_sharedonly"),
        (dataclasses.replace(BOARDS["de10_nano"], aoc_name="mine"), "mine"),
        (dataclasses.replace(TINY_BOARD, name="de10_nano"), "de10_nano"),
    ],
)
def test_a_de10_nano_has_aocs_name_in_format_1_too(tmp_path, fake_aoc, board, aoc_name):
    onnx_fpga.load(save_as_format_1(tmp_path, board)).synthesise()
    assert f"-board={aoc_name}" in aoc_arguments(tmp_path)


@pytest.mark.parametrize("edition", ["Standard", "Pro"])
def test_only_the_pro_edition_gets_fpga_reg(tmp_path, fake_aoc, monkeypatch, edition):
    monkeypatch.setenv("FAKE_AOC_VERSION", f"18.1.0 Build 625 {edition} Edition")
    onnx_fpga.compile(other_model(), "de10_nano", target="opencl").save(tmp_path)
    subprocess.run([tmp_path / "build.sh"], check=True)
    assert "-board=de10_nano_sharedonly" in aoc_arguments(tmp_path)
    assert ("-D__fpga_reg=" in aoc_arguments(tmp_path)) == (edition == "Standard")


@pytest.fixture
def signer(tmp_path_factory, monkeypatch):
    """The place of sign_aocx.sh in a support package, which is empty so far."""
    monkeypatch.setenv("AOCL_BOARD_PACKAGE_ROOT", str(root := tmp_path_factory.mktemp("a bsp")))
    (folder := root / "linux64/libexec").mkdir(parents=True)
    return folder / "sign_aocx.sh"


SIGNER = """
while getopts H:r:k:i:o: option; do declare "$option=$OPTARG"; done
read first && read second && [[ $first$second == YY ]] || exit 1
{ echo -n "$H $r $k: "; cat "$i"; } > "$o"
"""
SIGNED = "openssl_manager NULL NULL: a bitstream"


@pytest.mark.parametrize(("board", "wanted"), [("pac_a10", SIGNED), ("pac_s10", "a bitstream")])
def test_a_bitstream_for_pac_a10_is_signed_once(tmp_path, fake_aoc, signer, board, wanted):
    signer.write_text(SIGNER)
    design = onnx_fpga.load(save_as_format_1(tmp_path, BOARDS[board]))
    for report_only in (True, False, False):
        design.synthesise(report_only)
    assert design._builds.latest_bitstream().read_text() == wanted


def test_signing_can_follow_a_build_without_repeating_it(tmp_path, fake_aoc, signer):
    (design := onnx_fpga.compile(other_model(), "pac_a10")).save(tmp_path)
    with pytest.warns(UserWarning, match="not signed"):
        design.synthesise()
    (bitstream := design._builds.latest_bitstream()).write_text("hours of work")
    for script in ("echo no PACSign; exit 1", "echo no PACSign"):
        signer.write_text(script)
        with pytest.raises(onnx_fpga.Error, match=r"sign_aocx.sh failed.*\nno PACSign"):
            design.synthesise()
    signer.write_text(SIGNER)
    design.synthesise()
    assert bitstream.read_text() == "openssl_manager NULL NULL: hours of work"


def test_reports_of_version_20_4_are_read(saved, fake_aoc):
    earlier = onnx_fpga.load(saved).synthesise()
    (reports,) = saved.glob("builds/*/kernels/reports/lib/json")
    nodes = [{"id": 1, "name": "kernels", "version": "20.4.0 Build 72"}]
    (reports / "info.json").write_text(json.dumps({"compileInfo": {"nodes": nodes}}))
    place = b'"debug": [[{"filename": "\xb0\xff\x01\x7f", "line": 0}]], "name": "Total"'
    summary = reports / "summary.json"
    summary.write_bytes(summary.read_bytes().replace(b'"name": "Total"', place))
    result = onnx_fpga.read_synthesis(saved)
    assert result == dataclasses.replace(earlier, aoc_version="20.4.0 Build 72")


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


@pytest.mark.parametrize("text", ['{"columns": [', "[" * 10**5], ids=len)
def test_a_cut_report_is_named(saved, fake_aoc, text):
    onnx_fpga.load(saved).synthesise()
    next(saved.rglob("loops.json")).write_text(text)
    with pytest.raises(onnx_fpga.Error, match=r"cannot read .*loops.json"):
        onnx_fpga.read_synthesis(saved)


def test_what_is_missing_is_named(saved, no_aoc):
    with pytest.raises(onnx_fpga.Error, match="aoc, is not on PATH"):
        onnx_fpga.load(saved).synthesise()
    with pytest.raises(onnx_fpga.Error, match=r"design\.save"):
        onnx_fpga.compile(other_model()).synthesise()


def without_unrolling(source, folder):
    design = onnx_fpga.load(source)
    design._code.files("opencl")["kernels.cl"] = design.source.replace("#pragma unroll", "")
    design.save(folder)
    return design


def test_a_design_of_format_1_that_breaks_a_rule_is_built_with_a_warning(tmp_path, fake_aoc):
    with pytest.warns(UserWarning, match="breaks rules"):
        assert without_unrolling(FIXTURES[1], tmp_path).synthesise().clock_mhz == 251


def test_opencl_that_breaks_a_hardware_rule_is_not_built(saved, fake_aoc):
    design = without_unrolling(saved, saved)
    with pytest.raises(onnx_fpga.Error, match=r"(?s)line \d+.*rule \d.*aoc was not started"):
        design.synthesise()
    assert not (saved / "builds").exists()
    assert design.synthesise(report_only=True).dsps == 4.5
