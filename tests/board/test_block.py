"""The block as someone else's project meets it."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from designs import reference_frames
from models import parse_model
from rtl_designs import int8_network, to_verilog
from simulated_boards import odd_ports_frames, odd_ports_model

from onnx_fpga.codegen.integration.block import Block

pytestmark = pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog")


def run_bench(folder):
    """With the command that the bench itself gives."""
    lines = (folder / "bench/network_bench.v").read_text().splitlines()
    (command,) = (line.removeprefix("//") for line in lines if "iverilog" in line)
    return subprocess.check_output(command, shell=True, cwd=folder / "rtl", text=True)


def test_the_bench_passes_and_sees_wrong_weights_and_a_hang(tmp_path):
    design = to_verilog(int8_network(), dsps=16)
    design.export_verilog(tmp_path)
    assert f"| {design.report().latency_cycles} |" in (tmp_path / "datasheet.md").read_text()
    assert "PASS" in run_bench(tmp_path)
    rom = max(tmp_path.glob("rtl/*.mem"), key=lambda path: path.stat().st_size)
    rom.write_text("\n".join(reversed(rom.read_text().split())))
    assert "errors" in (output := run_bench(tmp_path)) and "PASS" not in output
    stream = tmp_path / "rtl/network_stream_out.v"
    stream.write_text(stream.read_text().replace("tvalid <= ready", "tvalid <= 0"))
    assert "FAIL: no word has moved" in run_bench(tmp_path)


@pytest.mark.parametrize(
    ("model", "layers"),
    [
        (odd_ports_model(), {}),
        (parse_model("g (float[1, 9] x, float s) => (y) { y = Mul(x, s) }"), {}),
        (
            parse_model("g (float[2, 6] x) => (y) { [m] y = MatMul(x, w) }", w=(6, 3)),
            {"m": {"weights": "dram"}},
        ),
    ],
    ids=["several ports", "a scalar", "dram"],
)
def test_the_bench_passes(model, layers, tmp_path):
    to_verilog(model, cycles=60, schedule={"layers": layers}).export_verilog(tmp_path)
    assert "PASS" in run_bench(tmp_path)


def test_a_standard_client_drives_two_designs_in_one_project(tmp_path, monkeypatch):
    pytest.importorskip("cocotbext.axi")
    from cocotb_tools.runner import get_results, get_runner

    cases = {
        "one": (int8_network(), *reference_frames(int8_network(), 3)),
        "two": (odd_ports_model(), *odd_ports_frames(3)),
    }
    (project := tmp_path / "project").mkdir()
    wires, instances, frames = ["input clk", "input rst"], [], {}
    for name, (model, feeds, answers) in cases.items():
        to_verilog(model, cycles=200).export_verilog(tmp_path / name, name, bench=False)
        # The Quartus project has copies of the design's own ROM images.
        for path in {*tmp_path.glob(f"{name}/*/*")} - {*tmp_path.glob(f"{name}/quartus/*.mem")}:
            assert not (project / path.name).exists()
            shutil.copy(path, project)
        block = Block.of({"ports.json": (tmp_path / name / "ports.json").read_bytes()})
        for s in block.signals:
            wires.append(f"{'input' if s.is_input else 'output'} [{s.bits - 1}:0] {name}_{s.name}")
        joined = "".join(f", .{s.name}({name}_{s.name})" for s in block.signals)
        instances.append(f"{name} {name}_block (.clk(clk), .rst(rst){joined});")
        for stream in block.streams:
            arrays = (feeds | answers)[stream.name].reshape(-1, *stream.shape)
            frames[f"{name}_{stream.port}"] = [
                array.transpose(stream.axes).tobytes().hex() for array in arrays
            ]
    (project / "both.v").write_text(
        f"module both ({', '.join(wires)});\n{''.join(instances)}\nendmodule\n"
    )
    (project / "frames.json").write_text(json.dumps(frames))
    monkeypatch.syspath_prepend(Path(__file__).parent)
    runner, sources = get_runner("icarus"), sorted(project.glob("*.v"))
    runner.build(sources=sources, hdl_toplevel="both", build_dir=project, timescale=("1ns", "1ps"))
    results = runner.test("axi_client", "both", extra_env={"FRAMES": str(project / "frames.json")})
    assert get_results(results) == (1, 0)
