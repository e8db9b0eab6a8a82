"""The board runner, with Intel's emulator as the board and the source's plain channel calls."""

import pytest
from designs import needs_emulator, reference_frames
from models import assert_close
from saved_designs import dense_model, dram_case

import onnx_fpga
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
    run = ["submit", "submit", "submit", "collect", "submit", "collect", "collect", "collect"]
    assert requests == ["load", *["allocate"] * len(design._code.program.memories), *run, *run]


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
