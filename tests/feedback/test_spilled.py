"""State, and a loop's FIFOs, on boards whose RAM cannot hold them."""

from dataclasses import replace

import numpy as np
import pytest
from designs import RUNNERS, assert_keeps_its_estimate, assert_sound, build, engines
from models import parse_model, seeded
from streams import STATE, assert_streams, streamed_frames, streaming

import onnx_fpga
from onnx_fpga.hardware.boards import BOARDS


def with_ram(blocks, like="pac_s10"):
    return replace(BOARDS[like], ram_blocks=blocks, shell_ram_blocks=0, shell_aluts=0)


def fading_model():
    return parse_model(
        """g (float[1, 64] x, float[1024, 64] h) => (y, hn) {
            old = Mul(h, by)  hn = Add(old, x)  y = ReduceMax(old, first) }""",
        by=seeded((1024, 1)) / 3,
        first=np.array([0]),
    )


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_large_state_goes_round_through_dram(runner):
    design = streaming(fading_model(), STATE, runner=runner, board=with_ram(150), cycles=20_000)
    assert design.report().fits and "Store" in engines(design)


def test_state_in_dram_keeps_its_estimate_and_is_saved_and_verified(tmp_path):
    model, options = fading_model(), {"state": STATE, "board": with_ram(150)}
    design = onnx_fpga.compile(model, **options)
    assert_keeps_its_estimate(design)
    assert onnx_fpga.compile(model, schedule=design.schedule, **options).source == design.source
    design.save(tmp_path / "saved")
    loaded = onnx_fpga.load(tmp_path / "saved")
    assert_streams(loaded, streamed_frames(model, STATE, 6))
    loaded.verify(model=model, runner="simulator")


def test_a_line_of_frames_in_dram_as_verilog():
    model = parse_model(
        """g (int16[1, 8192] x, int16[3, 8192] h) => (y, hn) {
            all = Concat<axis = 0>(h, x)  hn = Slice(all, one, far)
            old = Slice(all, zero, one)  y = Sub(x, old) }""",
        zero=np.array([0]),
        one=np.array([1]),
        far=np.array([9]),
    )
    board = with_ram(32, "de10_nano")
    design = streaming(model, STATE, 9, "rtl", target="verilog", board=board)
    assert design.report().fits and "Store" in engines(design)


def test_what_waits_in_a_loop_spills():
    model = parse_model(
        """g (float[2048, 32] x) => (y) {
            y = Loop(three, "", x) <body = b (int64 n, bool go, float[2048, 32] a) => (on, b) {
                on = Identity(go)  top = ReduceMax(a, first)  less = Sub(a, top)  b = Tanh(less) }>
        }""",
        three=np.array(3),
        first=np.array([0]),
    )
    design = onnx_fpga.compile(model, board=with_ram(270), cycles=200_000)
    assert design.report().fits and "Store" in engines(design)
    assert_sound(design, model, "simulator")
    assert design.simulate().cycles_per_frame <= design.report().cycles_per_frame <= 200_000


def attention(length, blocks=1):
    block = """k{n} = Mul(x{n}, by)  turned{n} = Transpose<perm = [0, 2, 1]>(k{n})
        s{n} = MatMul(x{n}, turned{n})  p{n} = Softmax(s{n})  x{m} = MatMul(p{n}, x{n})"""
    body = " ".join(block.format(n=n, m=n + 1) for n in range(blocks))
    text = f"g (float[2, {length}, 32] x0) => (x{blocks}) {{ {body} }}"
    return parse_model(text, by=seeded((32,)) / 4)


@pytest.mark.parametrize("runner", RUNNERS)
def test_long_attention_replays_its_keys_and_values_from_dram(runner):
    pins = {name: {"buffer": "dram", "rows": 4} for name in ("MatMul_s0", "MatMul_x1")}
    design = build(attention(48), runner, dsps=64, schedule={"layers": pins})
    replays = [x for x in design.report().layers if x.engine == "Load"]
    assert [x.dram_bytes for x in replays] == [12 * 2 * 48 * 32 * 4] * 2
    assert_keeps_its_estimate(design)


def test_attention_fits_a_board_that_could_not_hold_one_heads_keys():
    board = with_ram(800)
    assert board.ram_blocks * board.ram_block_bits < 16384 * 32 * 32
    assert onnx_fpga.compile(attention(16384), board=board).report().fits


def test_a_large_elementwise_constant_streams():
    model = parse_model("g (float[256, 256] x) => (y) { y = Sub(places, x) }", places=(256, 256))
    design = build(model, board=with_ram(140))
    assert design.report().fits and "Load" in engines(design)
