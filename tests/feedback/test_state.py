"""`state=`: values that last from one frame to the next."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import onnx
import pytest
from designs import RUNNERS, assert_keeps_its_estimate, engines
from models import assert_close, parse_model
from rtl_designs import assert_keeps_its_estimate_in_rtl, assert_same
from simulated_boards import SimulatedBoard
from streams import (
    STATE,
    assert_streams,
    cell_model,
    counter_model,
    joined,
    streamed_frames,
    streaming,
)

import onnx_fpga
from onnx_fpga.cli import main
from onnx_fpga.errors import InputError, InvalidShapeError, MismatchError, ScheduleError
from onnx_fpga.runtime.rtl.runner import Conditions


def whole(*numbers):
    return np.array(numbers, np.int64)


@pytest.fixture(scope="module")
def cell():
    return onnx_fpga.compile(cell_model(), state=STATE, dsps=40)


@pytest.mark.parametrize("runner", RUNNERS)
def test_state_lasts_from_call_to_call_until_a_reset(cell, runner):
    assert [spec.name for spec in (*cell.inputs, *cell.outputs)] == ["x", "y"]
    assert_streams(cell, streamed_frames(cell_model(), STATE, 7), runner)


def test_the_frame_time_is_that_of_the_way_round(cell):
    report = cell.report()
    assert report.cycles_per_frame > report.bottleneck.cycles
    assert any("feedback through 'h'" in note for note in report.notes)
    assert_keeps_its_estimate(cell)


def test_cycles_covers_the_way_round():
    design = streaming(cell_model(), STATE, cycles=170)
    assert design.simulate().cycles_per_frame <= 170
    with pytest.raises(ScheduleError, match="cycles=30 is out of reach"):
        onnx_fpga.compile(cell_model(), state=STATE, cycles=30)


def test_a_saved_design_starts_from_zero_and_keeps_its_state(cell, tmp_path):
    cell.save(tmp_path / "design")
    loaded = onnx_fpga.load(tmp_path / "design")
    assert_streams(loaded, streamed_frames(cell_model(), STATE, 5))
    assert loaded.verify(model=cell_model(), runner="simulator").frames > 1
    again = onnx_fpga.compile(cell_model(), state=STATE, schedule=loaded.schedule)
    assert again.source == cell.source


def test_verify_carries_the_state_and_finds_a_fault_in_it(cell):
    cell.run(joined(streamed_frames(cell_model(), STATE, 2)[0]), "simulator")
    cell.verify(runner="simulator")
    with pytest.raises(MismatchError):
        cell.verify(model=cell_model(carried="Neg(t)"), runner="simulator")


def test_the_command_line_takes_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    feeds, answers = streamed_frames(cell_model(), STATE, 4)
    onnx.save(cell_model(), "cell.onnx")
    np.savez("in.npz", **joined(feeds))
    options = ["--state", "h=hn", "--dsps", "40", "--runner", "simulator", "-o", "out.npz"]
    assert main(["run", "cell.onnx", "in.npz", *options]) == 0
    assert_close(dict(np.load("out.npz")), joined(answers), 1e-4)


@pytest.mark.parametrize(
    ("state", "error", "message"),
    [
        ({"x": "hn"}, InvalidShapeError, r"'x', which is float32\[1, 4\], with output 'hn'"),
        ({"h": "flag"}, InvalidShapeError, r"'h', which is float32.*'flag', which is bool"),
        ({"g": "hn"}, InputError, "'g', which is no run-time input"),
        ({"h": "t"}, InputError, "'t', which is no output"),
        (["h", "hn"], InputError, "must map input names to output names"),
    ],
)
def test_a_pair_that_does_not_suit_is_refused_by_name(state, error, message):
    model = parse_model(
        """g (float[1, 4] x, float[1, 6] h) => (hn, flag) {
            t = MatMul(x, w)  hn = Add(t, h)  flag = Less(t, h) }""",
        w=(4, 6),
    )
    with pytest.raises(error, match=message):
        onnx_fpga.compile(model, state=state)


def test_replicas_are_refused():
    with pytest.raises(ScheduleError, match="with state"):
        onnx_fpga.compile(cell_model(), state=STATE, schedule={"replicas": 2})


@pytest.mark.parametrize(
    "body",
    [
        "hn = Identity(x)  y = Sub(x, h)",
        "hn = Add(x, h)  y = Identity(h)",
        "hn = Identity(h)  y = Add(x, h)",
        "hn = Identity(k)  y = Add(x, h)",
        "hn = Add(x, h)  y = Relu(x)",
        "t = Transpose<perm = [0, 1, 3, 2]>(h)  hn = Add(t, x)  y = Mul(h, hn)",
        "c = Conv<pads = [1, 1, 1, 1]>(h, w)  s = Add(c, x)  hn = Tanh(s)  y = Relu(c)",
    ],
)
def test_state_of_any_make(body):
    text = f"g (float[1, 3, 4, 4] x, float[1, 3, 4, 4] h) => (y, hn) {{ {body} }}"
    model = parse_model(text, k=(1, 3, 4, 4), w=(3, 3, 3, 3))
    assert_keeps_its_estimate(streaming(model, STATE, dsps=48))


def causal_model(step, dilation, taps=3):
    length = (taps - 1) * dilation
    text = f"""g (float[1, 4, {step}] x, float[1, 4, {length}] h) => (y, hn) {{
        all = Concat<axis = 2>(h, x)  hn = Slice(all, start, end, axes)
        y = Conv<dilations = [{dilation}]>(all, w) }}"""
    return parse_model(text, w=(5, 4, taps), start=whole(step), end=whole(2**31), axes=whole(2))


@pytest.mark.parametrize(("step", "dilation"), [(1, 16), (2, 8)])
def test_history_that_only_shifts_is_not_moved(step, dilation):
    design = streaming(causal_model(step, dilation), STATE, frames=40, cycles=12)
    assert engines(design).count("Delay") == 2
    assert design.simulate().cycles_per_frame <= 12


@pytest.mark.parametrize(("step", "dilation", "taps"), [(3, 4, 3), (1, 1, 24)])
def test_other_history_goes_round_whole(step, dilation, taps):
    streaming(causal_model(step, dilation, taps), STATE, frames=30, dsps=16)


def test_a_packed_state_gives_each_layer_its_own_way_round():
    model = parse_model(
        """g (float[1, 1, 4] x, float[2, 1, 4] h) => (y, hn) {
            h0, h1 = Split<num_outputs = 2>(h)
            all0, n0 = GRU<hidden_size = 4>(x, w, r, "", "", h0)
            all1, n1 = GRU<hidden_size = 4, linear_before_reset = 1>(n0, w, r, "", "", h1)
            hn = Concat<axis = 0>(n0, n1)  y = Relu(n1) }""",
        w=(1, 12, 4),
        r=(1, 12, 4),
    )
    design = streaming(model, STATE, dsps=160)
    assert sum("feedback" in note for note in design.report().notes) == 2
    assert_keeps_its_estimate(design)


@pytest.fixture(scope="module")
def counter():
    options = {"target": "verilog", "board": "de10_nano", "dsps": 2}
    return onnx_fpga.compile(counter_model(), state=STATE, **options)


def test_the_verilog_keeps_its_state_whatever_the_world_does(counter, tmp_path):
    feeds, answers = frames = streamed_frames(counter_model(), STATE, 9)
    assert_streams(counter, frames, "rtl")
    world = Conditions(seed=1, gaps=0.5, stalls=0.6, reset_at=70)
    assert_same(counter._runners.rtl(world).run(joined(feeds)), joined(answers))
    assert_keeps_its_estimate_in_rtl(counter)


def test_a_board_on_the_serial_line_is_reset_only_when_asked(counter, tmp_path, monkeypatch):
    with closing(SimulatedBoard(counter, tmp_path)) as board:
        monkeypatch.setenv("ONNX_FPGA_SERIAL", board.device)
        assert_streams(counter, streamed_frames(counter_model(), STATE, 5), "board")
    driver = (tmp_path / "driver/network_driver.c").read_text()
    assert "network_reset(" not in driver[driver.index("network_run(") :]


@pytest.mark.parametrize(
    "packing",
    [
        "hn = Concat<axis = 0>(a, b, c, d)",
        "u = Concat<axis = 0>(a, b)  v = Concat<axis = 0>(c, d)  hn = Concat<axis = 0>(u, v)",
        """t = ScatterND(h, at2, c)  u = ScatterND(t, at0, a)  v = ScatterND(u, at3, d)
        hn = ScatterND(v, at1, b)""",
    ],
)
def test_a_stack_of_states_is_split_however_it_is_packed(packing):
    model = parse_model(
        f"""g (float[1, 6] x, float[4, 6] h) => (y, hn) {{
            front, back = Split<num_outputs = 2>(h)  p, q = Split<num_outputs = 2>(front)
            r, s = Split<num_outputs = 2>(back)  a = Add(x, p)  b = Sub(a, q)  c = Max(b, r)
            d = Sub(s, c)  y = Neg(d)  {packing} }}""",
        **{f"at{n}": np.array([[n]]) for n in range(4)},
    )
    assert engines(streaming(model, STATE)).count("Delay") == 4


@pytest.mark.parametrize(
    ("op", "gates", "steps", "direction"),
    [("RNN", 1, 2, "forward"), ("GRU", 3, 1, "forward"), ("LSTM", 4, 3, "reverse")],
)
def test_an_empty_sequence_clears_the_state(op, gates, steps, direction):
    state = {"h": "hn", "c": "cn"} if op == "LSTM" else {"h": "hn"}
    declared = ", ".join(f"float[1, 2, 4] {name}" for name in state)
    old, new = ", ".join(state), ", ".join(state.values())
    model = parse_model(
        f"""g (float[{steps}, 2, 3] x, int32[2] n, {declared}) => (y, {new}) {{
            y, {new} = {op}<hidden_size = 4, direction = "{direction}">(x, w, r, "", n, {old})
        }}""",
        w=(1, 4 * gates, 3),
        r=(1, 4 * gates, 4),
    )
    lengths = np.int32([[steps, 1], [0, steps], [1, 1], [0, 0], [steps, steps]])
    streaming(model, state, len(lengths), inputs=lambda frame: {"n": lengths[frame]})


def echo_model(length, taps, width):
    """y[t] = tanh(x[t] + the sum of some earlier y)."""
    return parse_model(
        f"""g (float[1, 1, {width}] x, float[1, {length}, {width}] h) => (y, hn) {{
            old = Gather<axis = 1>(h, taps)  echo = ReduceSum(old, one)  s = Add(x, echo)
            y = Tanh(s)  rest = Slice(h, one, far, one)  hn = Concat<axis = 1>(rest, y) }}""",
        taps=np.array(taps),
        one=whole(1),
        far=whole(10**6),
    )


@pytest.mark.parametrize(
    ("length", "taps", "width"),
    [(3, [0], 2), (5, [0, 2, 4], 3), (9, [3, 4], 1), (20, range(20), 1), (512, range(512), 64)],
)
def test_a_history_may_feed_itself(length, taps, width):
    streaming(echo_model(length, taps, width), STATE, min(length, 20) + 4, board="de10_nano")


def test_a_long_echo_moves_only_its_taps():
    design = onnx_fpga.compile(echo_model(4000, [0], 1), state=STATE, dsps=20)
    assert design.simulate().cycles_per_frame < 400


@pytest.mark.parametrize("runner", RUNNERS)
def test_threads_take_turns_at_the_state(runner):
    model = parse_model("g (int32[1] x, int32[1] h) => (y, hn) { hn = Add(h, x)  y = Neg(hn) }")
    design, ones = onnx_fpga.compile(model, state=STATE), np.ones(500, np.int32)
    with ThreadPoolExecutor(4) as pool:
        calls = list(pool.map(lambda _: -design(ones, runner=runner), range(24)))
    in_order = np.concatenate(sorted(calls, key=min))
    np.testing.assert_array_equal(in_order, np.arange(1, len(in_order) + 1))
