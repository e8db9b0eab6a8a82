"""Exports are built and run for real, by the compiler in ICPX or the icpx on PATH."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from designs import reference_frames
from models import SHARED, assert_close, parse_model
from saved_designs import (
    FIXTURES,
    TINY_BOARD,
    contents,
    dense_model,
    dram_case,
    other_model,
    save_as_format_1,
)
from streams import STATE, cell_model, joined, streamed_frames

import onnx_fpga
from onnx_fpga.codegen.program import Program
from onnx_fpga.hardware.boards import BOARDS
from onnx_fpga.migrations.respelling import as_sycl
from onnx_fpga.runtime.emulator import find_emulator

ICPX = shutil.which(os.environ.get("ICPX") or "icpx")
needs_icpx = pytest.mark.skipif(not ICPX, reason="no icpx on PATH or in ICPX: see .ci/install-sycl")
TOOLCHAIN = "--gcc-toolchain=/usr"


def run_with_sycl(command, folder):
    environment = {
        **os.environ,
        # This OpenCL loader takes one library, and ignores OCL_ICD_FILENAMES.
        "OCL_ICD_VENDORS": str(find_emulator()),
        "LD_LIBRARY_PATH": str(Path(ICPX).parents[1] / "lib"),
    }
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900
    )


def run_export(design, feeds, folder):
    """The results of the export's own host, flat."""
    design.export_sycl(folder)
    built = run_with_sycl(["make", f"ICPX={ICPX}", f"CXXFLAGS={TOOLCHAIN}"], folder)
    assert built.returncode == 0, built.stderr[:3000]
    files = [folder / f"{n}.bin" for n in range(len(design.inputs) + len(design.outputs))]
    for spec, file in zip(design.inputs, files):
        feeds[spec.name].astype(spec.dtype).tofile(file)
    ran = run_with_sycl(["./design.emu", *files], folder)
    assert ran.returncode == 0, ran.stderr
    outputs = zip(design.outputs, files[len(design.inputs) :])
    return {spec.name: np.fromfile(file, spec.dtype) for spec, file in outputs}


def flat(arrays):
    return {name: values.ravel() for name, values in arrays.items()}


def test_a_loaded_design_exports_the_same_project(dense_design, saved, tmp_path):
    dense_design.export_sycl(tmp_path / "compiled")
    onnx_fpga.load(saved).export_sycl(tmp_path / "loaded")
    assert contents(tmp_path / "loaded") == contents(tmp_path / "compiled")


@pytest.fixture(scope="module")
def spilling_design():
    return dram_case(frames=1, replicas=1)[0]


def test_no_opencl_is_left_and_every_hint_is_kept(spilling_design, tmp_path):
    (design := spilling_design).export_sycl(tmp_path)
    code = (tmp_path / "kernels.cpp").read_text() + (tmp_path / "constants.hpp").read_text()
    assert not re.search(r"\b__\w+|_intel\b|#pragma (?!unroll)|CLK_", code)
    spellings = {
        "#pragma ivdep": "[[intel::ivdep",
        "((register))": "[[intel::fpga_register]]",
        "((memory": "[[intel::fpga_memory",
        "bankwidth(": "intel::bankwidth(",
        "mem_fence(CLK_CHANNEL": "memory_scope::work_group",
        "mem_fence(CLK_GLOBAL": "memory_scope::device",
        "volatile": "Uncached<",
        "\nchannel ": "= Pipe<",
    }
    for opencl, sycl in spellings.items():
        assert design.source.count(opencl) == code.count(sycl) > 0, opencl


def test_format_1_gets_the_same_fences_and_spills():
    source = """// The preamble.

__kernel void k(__global volatile float_x16* restrict dram, int steps, int words) {
    mem_fence(CLK_CHANNEL_MEM_FENCE);
    mem_fence(CLK_GLOBAL_MEM_FENCE | CLK_CHANNEL_MEM_FENCE);
}"""
    code = as_sycl(source, {"channels": []})["kernels.cpp"]
    assert re.findall(r"memory_scope::(\w+)", code) == ["work_group", "device"]
    assert "(Uncached<float_x16> dram," in code


def targets(folder, *settings):
    """What `make report` and `make hardware` would build for, or make's complaint."""
    command = ["make", "--dry-run", "report", "hardware", *settings]
    made = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return re.findall(r'"-Xstarget=(.*?)"', made.stdout) or made.stderr


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
@pytest.mark.parametrize(
    ("board", "wanted"),
    [
        ("pac_s10", ["Stratix10", "intel_s10sx_pac:pac_s10"]),
        ("pac_a10", ["Arria10", "intel_a10gx_pac:pac_a10"]),
        ("agilex7", ["Agilex7", "Agilex7"]),
        ("de10_nano", ["CycloneV", "CycloneV"]),
    ],
)
def test_the_makefile_builds_for_the_designs_board(tmp_path, board, wanted):
    old = onnx_fpga.load(save_as_format_1(tmp_path / "old", BOARDS[board]))
    for design in (onnx_fpga.compile(other_model(), board), old):
        design.export_sycl(tmp_path / "project")
        assert targets(tmp_path / "project") == wanted


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_a_board_with_no_family_needs_a_target(tmp_path):
    onnx_fpga.compile(other_model(), TINY_BOARD).export_sycl(tmp_path)
    assert "set TARGET" in targets(tmp_path)
    assert targets(tmp_path, "TARGET=bsp:card") == ["bsp:card", "bsp:card"]


def test_a_name_stays_text(tmp_path):
    model = dense_model()
    model.graph.input[0].name = model.graph.node[0].input[0] = 'x"}; *oops*/\\\n\n#error'
    onnx_fpga.compile(model, dsps=4).export_sycl(tmp_path)
    code = (tmp_path / "kernels.cpp").read_text()
    assert '{"x%22%7d%3b %2aoops%2a/%5c%0a%0a%23error: float32[1, 4]"' in code
    assert "#error" not in code


@needs_icpx
def test_a_design_of_format_1_builds_and_runs(tmp_path):
    feeds, answers = reference_frames(dense_model())
    assert_close(run_export(onnx_fpga.load(FIXTURES[1]), feeds, tmp_path), flat(answers))


@needs_icpx
def test_replicas_weights_in_dram_and_a_spill_run(tmp_path):
    design, feeds, answers = dram_case(frames=3, replicas=2)
    assert_close(run_export(design, feeds, tmp_path), flat(answers))
    (tmp_path / "1.bin").write_bytes(b"cut")
    refused = run_with_sycl(["./design.emu", *(f"{n}.bin" for n in range(5))], tmp_path)
    assert refused.returncode == 1 and "input h: float16[1, 3] has 3 bytes" in refused.stderr


@needs_icpx
def test_in_hardware_a_spills_beat_is_one_access(spilling_design, tmp_path):
    # With no synthesis here, the hardware's side of support.hpp can only be compiled.
    spilling_design.export_sycl(tmp_path)
    flags = ["-fsycl", "-fintelfpga", "-fsycl-device-only", "-fsycl-device-obj=spirv", TOOLCHAIN]
    compiled = run_with_sycl([ICPX, *flags, "kernels.cpp", "-o", "kernels.spv"], tmp_path)
    assert compiled.returncode == 0, compiled.stderr[:3000]
    translator = Path(ICPX).resolve().with_name("compiler") / "llvm-spirv"
    run_with_sycl([translator, "--to-text", "kernels.spv", "-o", "kernels.spt"], tmp_path)
    code = (tmp_path / "kernels.spt").read_text()
    # One burst unit with no cache stores, and one loads. Each copies an aligned beat of 64 bytes.
    assert code.count("{params:1}{cache-size:0}") == 2
    sizes = re.findall(r"CopyMemorySized \d+ \d+ (\d+) 2 64 ", code)
    assert [re.search(rf" Constant \d+ {size} (\d+)", code)[1] for size in sizes] == ["64", "64"]


@needs_icpx
def test_the_host_permutes_axes(tmp_path):
    model = parse_model("g (float[2, 3, 4, 5] x) => (y) { y = MaxPool<kernel_shape = [2, 2]>(x) }")
    (feeds, answers), design = reference_frames(model), onnx_fpga.compile(model)
    assert design.inputs[0].axes == design.outputs[0].axes == (0, 2, 3, 1)
    assert_close(run_export(design, feeds, tmp_path), flat(answers))


@needs_icpx
def test_doubles_round_and_only_real_frames_can_fault(tmp_path):
    """One build serves both. The second replica has no frame of its own."""
    model = parse_model(
        "g (double[4] x, int8[1] n) => (y, z) { y = Round(x)  [share] z = Div(n, n) }"
    )
    design = onnx_fpga.compile(model, schedule={"replicas": 2})
    results = run_export(design, {"x": np.array([0.5, 1.5, -2.5, 2.6]), "n": np.ones(1)}, tmp_path)
    assert results["y"].tolist() == [0, 2, -2, 3]
    (tmp_path / "1.bin").write_bytes(bytes(1))
    refused = run_with_sycl(["./design.emu", *(f"{n}.bin" for n in range(4))], tmp_path)
    assert refused.returncode == 1 and "node 'share' (Div): an integer is div" in refused.stderr


@needs_icpx
def test_the_host_refuses_samples_that_mix(tmp_path):
    model = parse_model("g (float[n, 3] x) => (y) { y = Softmax<axis = 0>(x) }")
    feeds, answers = reference_frames(model, frames=1)
    assert_close(run_export(onnx_fpga.compile(model), feeds, tmp_path), flat(answers))
    np.zeros((2, 3), np.float32).tofile(tmp_path / "0.bin")
    refused = run_with_sycl(["./design.emu", "0.bin", "1.bin"], tmp_path)
    assert refused.returncode == 1 and "shapes={'x': [...]}" in refused.stderr


@needs_icpx
@pytest.mark.skipif(not SHARED.exists(), reason="the acceptance cases are absent")
@pytest.mark.skipif(not os.environ.get("CI"), reason="each build takes a minute: set CI=true")
@pytest.mark.parametrize(
    "name", ["core/lenet5", "core/skip_connection", "core/attention", "quantised/tiny_kws_qdq"]
)
def test_acceptance_case(name, tmp_path):
    folder = SHARED / "cases" / name
    case, frames = json.loads((folder / "case.json").read_text()), np.load(folder / "frames.npz")
    feeds = {key: frames[f"in{n}"] for n, key in enumerate(case["inputs"])}
    answers = {key: frames[f"out{n}"] for n, key in enumerate(case["outputs"])}
    design = onnx_fpga.compile(folder / "model.onnx", shapes=case.get("shapes"))
    assert_close(run_export(design, feeds, tmp_path), flat(answers), case["tolerance"])


@needs_icpx
def test_state_lasts_from_one_launch_to_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(Program, "frames_per_launch", 2)
    feeds, answers = map(joined, streamed_frames(cell_model(), STATE, 5))
    design = onnx_fpga.compile(cell_model(), state=STATE, dsps=40)
    assert_close(run_export(design, feeds, tmp_path), flat(answers), 1e-4)
