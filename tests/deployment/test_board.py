"""The board runner, with Intel's emulator as the board and the source's plain channel calls."""

import os
import signal

import pytest
from designs import needs_emulator, reference_frames
from models import assert_close, parse_model
from saved_designs import dense_model, dram_case
from streams import STATE, assert_streams, cell_model, streamed_frames

import onnx_fpga
from onnx_fpga.errors import FaultError
from onnx_fpga.runtime import board, emulator, runner
from onnx_fpga.runtime.worker import Worker

pytestmark = needs_emulator


@pytest.fixture
def emulated_board(fake_aoc, monkeypatch):
    monkeypatch.setenv("FAKE_AOC_EMULATES", "1")
    for name, value in emulator.emulator_environment(32).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(board, "PLATFORM", emulator.PLATFORM)


@pytest.fixture
def requests(monkeypatch):
    """The commands that workers are sent."""
    sent, call = [], Worker.call

    def record(worker, command, *arguments, **keywords):
        sent.append(command)
        return call(worker, command, *arguments, **keywords)

    monkeypatch.setattr(Worker, "call", record)
    return sent


def test_weights_go_up_once_and_launches_are_queued_ahead(
    emulated_board, requests, tmp_path, monkeypatch
):
    monkeypatch.setattr(runner.Runner, "frames_per_launch", 1)
    design, feeds, answers = dram_case(frames=4, replicas=1)
    design.save(tmp_path)
    design.synthesise()
    for _ in range(2):
        assert_close(design.run(feeds, "board"), answers)
    run = ["submit", "submit", "collect", "submit", "collect", "submit", "collect", "collect"]
    assert requests == ["load", *["allocate"] * len(design._code.program.memories), *run, *run]


# Makes the worker's OpenCL refuse what the 18.1 runtime does.
LIMITS = """
import pyopencl as cl

pending = []

def limited(enqueue):
    def call(*arguments, wait_for=(), **keywords):
        pending[:] = [(event, n) for event, n in pending if event.command_execution_status > 0]
        if len(wait_for) > 20 or len(wait_for) + sum(n + 1 for _, n in pending) >= 1000:
            raise LookupError("too many dependencies")
        pending.append((enqueue(*arguments, wait_for=wait_for, **keywords), len(wait_for)))
        return pending[-1][0]

    return call

cl.enqueue_copy = limited(cl.enqueue_copy)
cl.enqueue_nd_range_kernel = limited(cl.enqueue_nd_range_kernel)
open(__file__ + ".used", "w").close()
"""


def test_many_kernels_stay_within_the_runtimes_event_limits(emulated_board, tmp_path, monkeypatch):
    monkeypatch.setattr(runner.Runner, "frames_per_launch", 1)
    design = onnx_fpga.compile(dense_model(), schedule={"replicas": 8})
    assert len(design._code.program.kernels) > 20
    design.save(tmp_path / "design")
    design.synthesise()
    (tmp_path / "sitecustomize.py").write_text(LIMITS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    feeds, answers = reference_frames(dense_model(), frames=30)
    assert_close(design.run(feeds, "board"), answers)
    assert (tmp_path / "sitecustomize.py.used").exists()


def test_a_silent_board_is_given_up_and_the_next_run_works(saved, emulated_board, monkeypatch):
    design, (feeds, answers) = onnx_fpga.load(saved), reference_frames(dense_model())
    design.synthesise()
    design.run(feeds, "board")
    design._runners._started["board"]._worker._process.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(board, "_PATIENCE_SECONDS", 1)
        with pytest.raises(onnx_fpga.Error, match=r"gave no answer in 1 s.*aocl diagnose"):
            design.run(feeds, "board")
    assert_close(design.run(feeds, "board"), answers)


def test_a_bitstream_of_other_source_is_refused(saved, emulated_board, tmp_path):
    # Other weights change nothing in the kernels' names or arguments.
    model = dense_model()
    model.graph.initializer[0].raw_data = bytes(range(1, 49))
    (other := onnx_fpga.compile(model, dsps=4)).save(tmp_path / "other")
    other.synthesise()
    (bitstream,) = tmp_path.glob("other/builds/*/kernels.aocx")
    feeds, _ = reference_frames(model)
    with pytest.raises(onnx_fpga.Error, match="built from other source"):
        onnx_fpga.load(saved, bitstream).run(feeds, "board")
    bitstream.write_bytes(b"not a bitstream")
    with pytest.raises(onnx_fpga.Error, match="board's OpenCL runtime"):
        onnx_fpga.load(saved, bitstream).run(feeds, "board")


def test_a_missing_bitstream_or_board_is_named(saved, fake_aoc, monkeypatch):
    design, (feeds, _) = onnx_fpga.load(saved), reference_frames(dense_model())
    with pytest.raises(onnx_fpga.Error, match="no bitstream has been built"):
        design.run(feeds, "board")
    design.synthesise()
    monkeypatch.setattr(board, "PLATFORM", "An absent platform")
    with pytest.raises(onnx_fpga.Error, match="no device on the platform"):
        design.run(feeds, "board")


def test_a_board_keeps_its_state_over_launches_and_calls(emulated_board, tmp_path, monkeypatch):
    monkeypatch.setattr(runner.Runner, "frames_per_launch", 2)
    design = onnx_fpga.compile(cell_model(), state=STATE, dsps=40)
    design.save(tmp_path / "design")
    design.synthesise()
    assert_streams(design, streamed_frames(cell_model(), STATE, 8), "board")


def test_a_fault_in_any_launch_names_its_node(emulated_board, requests, tmp_path, monkeypatch):
    monkeypatch.setattr(runner.Runner, "frames_per_launch", 1)
    model = parse_model("g (int8[1] a, int8[1] b) => (y) { [share] y = Div(a, b) }")
    (design := onnx_fpga.compile(model, schedule={"replicas": 1})).save(tmp_path)
    design.synthesise()
    with pytest.raises(FaultError, match="'share'"):
        design([8, 8, 8], [0, 2, 4], runner="board")
    assert design([8, 8, 8], [1, 2, 4], runner="board").tolist() == [8, 4, 2]
    assert requests.count("load") == 1
