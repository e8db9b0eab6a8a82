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
from saved_designs import FIXTURES, contents, dense_model, dram_case

import onnx_fpga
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


def test_no_opencl_is_left_and_every_hint_is_kept(tmp_path):
    design, _, _ = dram_case(frames=1, replicas=1)
    design.export_sycl(tmp_path)
    code = (tmp_path / "kernels.cpp").read_text()
    assert not re.search(r"\b__\w+|_intel\b|#pragma (?!unroll)|CLK_", code)
    spellings = {
        "#pragma ivdep": "[[intel::ivdep",
        "((register))": "[[intel::fpga_register]]",
        "((memory))": "[[intel::fpga_memory]]",
        "mem_fence": "atomic_fence",
        "volatile": "Volatile<",
        "\nchannel ": "= Pipe<",
    }
    for opencl, sycl in spellings.items():
        assert design.source.count(opencl) == code.count(sycl) > 0, opencl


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
    # With no synthesis here, the hardware's side of support.hpp can only be compiled.
    flags = ["-fsycl", "-fintelfpga", "-fsycl-device-only", "-fsyntax-only", TOOLCHAIN]
    checked = run_with_sycl([ICPX, *flags, "kernels.cpp"], tmp_path)
    assert checked.returncode == 0, checked.stderr[:3000]


@needs_icpx
def test_the_host_permutes_axes(tmp_path):
    model = parse_model("g (float[2, 3, 4, 5] x) => (y) { y = MaxPool<kernel_shape = [2, 2]>(x) }")
    (feeds, answers), design = reference_frames(model), onnx_fpga.compile(model)
    assert design.inputs[0].axes == design.outputs[0].axes == (0, 2, 3, 1)
    assert_close(run_export(design, feeds, tmp_path), flat(answers))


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
