"""The C driver, against the memory-mapped wrapper in simulation."""

import os
import subprocess

import numpy as np
import pytest
from rtl_designs import assert_same, to_verilog
from simulated_boards import OVERRUN, build, odd_ports_frames, odd_ports_model, tfc_and_digits

from onnx_fpga.runtime.rtl.verilator import PROGRAM


def built(design, folder):
    design.export_verilog(folder, bench=False)
    return build(folder, "network_mapped", "driver_bench.cpp") / PROGRAM


def call(program, design, feeds, folder, frames=None, **environment):
    """A plain file stands in for /dev/mem."""
    (folder / "device").write_bytes(bytes(8192))
    for spec in design.inputs:
        in_order = feeds[spec.name].transpose(spec.axes)
        in_order.tofile(folder / f"{spec.name}.bin")
    files = [folder / f"{spec.name}.bin" for spec in design.inputs + design.outputs]
    command = [program, folder / "device", "0x1100", str(frames or len(in_order)), *files]
    return subprocess.run(
        command, cwd=program.parent, capture_output=True, text=True, env=os.environ | environment
    )


def results(design, folder):
    return {
        spec.name: np.fromfile(folder / f"{spec.name}.bin", spec.dtype)
        .reshape(-1, *(spec.shape[axis] for axis in spec.axes[1:]))
        .transpose(np.argsort(spec.axes))
        for spec in design.outputs
    }


@pytest.fixture(scope="module")
def design():
    return to_verilog(odd_ports_model(), board="de10_nano", cycles=20)


@pytest.fixture(scope="module")
def program(design, tmp_path_factory):
    return built(design, tmp_path_factory.mktemp("export"))


@pytest.mark.parametrize("count", [1, 500])
def test_more_frames_than_the_queues_hold_pass_through(design, program, count, tmp_path):
    feeds, answers = odd_ports_frames(count)
    done = call(program, design, feeds, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert_same(results(design, tmp_path), answers)


def test_a_stopped_block_and_a_wrong_file_lose_nothing(design, program, tmp_path):
    feeds, _ = odd_ports_frames(2)
    (tmp_path / "y.bin").write_text("earlier")
    assert "the block stopped" in call(program, design, feeds, tmp_path, HOLD_RESET="1").stderr
    assert "its size is not" in call(program, design, feeds, tmp_path, frames=3).stderr
    assert (tmp_path / "y.bin").read_text() == "earlier"


def test_a_fault_names_its_node_and_loses_nothing(design, program, tmp_path):
    feeds, _ = odd_ports_frames(3)
    feeds["b"][1, 4] = 30001
    (tmp_path / "y.bin").write_text("earlier")
    done = call(program, design, feeds, tmp_path)
    assert (done.returncode, done.stderr) == (1, f"bad input: {OVERRUN}\n")
    assert (tmp_path / "y.bin").read_text() == "earlier"


def test_as_strict_c_it_refuses_memory_that_is_not_its_design(design, tmp_path):
    design.export_verilog(tmp_path / "export", bench=False)
    flags = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-o", tmp_path / "run"
    subprocess.run(["cc", *flags, *tmp_path.glob("export/driver/*.c")], check=True)
    done = call(tmp_path / "run", design, odd_ports_frames(1)[0], tmp_path)
    assert done.returncode == 1 and "not at that address" in done.stderr
    assert (tmp_path / "device").read_bytes() == bytes(8192)


def test_tfc_classifies_digits(tmp_path):
    model, images, labels = tfc_and_digits(20)
    design = to_verilog(model, board="de10_nano", cycles=4000)
    feeds = {design.inputs[0].name: images}
    done = call(built(design, tmp_path / "export"), design, feeds, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert_same(results(design, tmp_path), design.run(feeds, "simulator"))
    (scores,) = results(design, tmp_path).values()
    assert (scores.argmax(1) == labels).sum() >= 19
