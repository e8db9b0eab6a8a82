"""Weights and spills behind the memory port, against a memory with latency and random waits."""

import json

import pytest
from designs import assert_sound, engines
from joined_rtl import share_one_build
from models import parse_model
from rtl_designs import assert_sound_in_rtl, to_verilog
from saved_designs import reloaded

from onnx_fpga import Board


def tiny(ram_blocks):
    return Board("tiny", 400_000, 256, ram_blocks, 4.0, dram_banks=1, ram_block_bits=10240)


def assert_no_slower_than_estimated(design):
    assert design.simulate("rtl").cycles_per_frame <= 1.02 * design.report().cycles_per_frame


def test_weights_stream_through_one_port(tmp_path):
    model = parse_model(
        "g (float[2, 24] x) => (y) { [a] h = MatMul(x, w) [b] y = MatMul(h, v) }",
        w=(24, 37), v=(37, 9),
    )  # fmt: skip
    pins = {name: {"weights": "dram"} for name in "ab"}
    design = to_verilog(model, board="de10_nano", dsps=8, schedule={"layers": pins})
    assert engines(design).count("Load") == 2
    assert_sound_in_rtl(design, model)
    assert_no_slower_than_estimated(design)
    design.export_verilog(tmp_path)
    memory = json.loads((tmp_path / "ports.json").read_text())["memory"]
    assert (24 * 37 + 37 * 9) * 4 <= (tmp_path / memory["image"]).stat().st_size <= memory["bytes"]
    # A DE10-Nano's port has 128 bits, and moves 10 bytes a cycle.
    assert memory["data_bits"] == 128
    assert design.simulate("rtl").cycles_per_frame > design.report().dram_bytes_per_frame / 10


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("g (int64[2, 5] x) => (y) { y = Gather(t, x) }", {"t": (4000, 20)}),
        ("g (float[100, 3, 120] x) => (y) { y = Transpose(x) }", {}),
        ("g (float[60, 1024] x) => (y) { m = ReduceMax(x) y = Max(x, m) }", {}),
    ],
    ids=["embedding", "transpose", "skip"],
)
def test_what_does_not_fit_goes_to_dram(text, weights):
    model = parse_model(text, **weights)
    design = reloaded(to_verilog(model, board=tiny(120)))
    assert design.report().fits and design.report().dram_bytes_per_frame
    assert_sound_in_rtl(design, model)
    assert_no_slower_than_estimated(design)


def test_a_beat_that_is_too_long_for_one_burst_takes_several(monkeypatch):
    monkeypatch.setattr("onnx_fpga.codegen.verilog.dram.DRAM_BURST", 2)
    model = parse_model("g (int64[3] x) => (y) { [rows] y = Gather(t, x) }", t=(20, 64))
    pins = {"rows/lookup": {"weights": "dram", "lanes": 32}}
    design = to_verilog(model, board="de10_nano", schedule={"layers": pins})
    share_one_build([design])
    assert_sound(design, model, "rtl")
