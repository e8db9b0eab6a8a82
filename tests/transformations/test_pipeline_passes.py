"""Forks, gearboxes and FIFO depths."""

import re
from dataclasses import replace

import pytest
from designs import assert_keeps_its_estimate, build, engines, needs_emulator, reference_frames
from models import assert_close, parse_model
from passes import TARGET, ready_to_schedule

import onnx_fpga
from onnx_fpga.errors import DeadlockError
from onnx_fpga.runtime.counting import count_cycles
from onnx_fpga.runtime.emulator import Emulator
from onnx_fpga.schedule.choices import Choices
from onnx_fpga.schedule.goals import Goal
from onnx_fpga.schedule.search import schedule_graph
from onnx_fpga.transformations.pipeline.fork_insertion import insert_forks
from onnx_fpga.transformations.pipeline.gearbox_insertion import insert_gearboxes

SKIP = parse_model(
    """g (float[1, 12, 12, 4] x) => (float[1, 12, 12, 4] y) {
        t = Transpose<perm = [0, 3, 1, 2]>(x)
        a = Conv<pads = [1, 1, 1, 1]>(t, w1)
        b = Conv<pads = [2, 2, 2, 2]>(a, w2)
        c = Add(b, t)
        y = Transpose<perm = [0, 2, 3, 1]>(c) }""",
    w1=(4, 4, 3, 3), w2=(4, 4, 5, 5),
)  # fmt: skip


@pytest.fixture(scope="module")
def skip_design():
    return build(SKIP, dsps=160)


def with_depth(program, channel, depth):
    channels = tuple(replace(c, depth=depth) if c is channel else c for c in program.channels)
    return replace(program, channels=channels)


def longest_fifo(program):
    return max(program.channels, key=lambda channel: channel.depth)


def test_each_channel_gets_one_reader_of_the_right_width():
    planned = []

    def finish(pipeline):
        planned.append(pipeline)
        return replace(pipeline, depths={c: 2 for k in pipeline.instances for c in k.outputs})

    def mismatches(pipeline):
        return sum(
            c.stream != s for k in pipeline.instances for c, s in zip(k.inputs, k.engine.inputs)
        )

    schedule_graph(
        ready_to_schedule(SKIP), TARGET, Goal(), Choices({"read x": {"lanes": 16}}), finish
    )
    forked = insert_forks(planned[0])
    assert max(map(len, planned[0].readers.values())) == 2
    assert max(map(len, forked.readers.values())) == 1
    assert mismatches(forked) > 0
    assert mismatches(insert_gearboxes(forked)) == 0


@pytest.mark.parametrize(("outputs", "lanes"), [(4, 1), (4, 5), (3, 6), (5, 2), (1, 30)])
def test_gearboxes_change_width_and_drop_padding(outputs, lanes):
    model = parse_model("g (float[3, 4] x) => (y) { [dense] y = MatMul(x, w) }", w=(4, 10))
    layers = {"dense": {"outputs": outputs}, "write y": {"lanes": lanes}}
    design = build(model, schedule={"layers": layers})
    assert "Gearbox" in engines(design)
    assert_keeps_its_estimate(design)


def test_depths_neither_throttle_nor_waste(skip_design):
    assert_keeps_its_estimate(skip_design)
    deepest = max(skip_design.simulate().fifos, key=lambda fifo: fifo.depth)
    # The kernels that it bypasses may each be slower than estimated.
    assert deepest.peak >= 0.9 * (deepest.depth - 3 * TARGET.latency_margin)


def test_a_fifo_cut_short_deadlocks_and_is_named(skip_design):
    channel = longest_fifo(skip_design._code.program)
    with pytest.raises(DeadlockError, match=re.escape(f"{channel.name}: full")) as caught:
        count_cycles(
            with_depth(skip_design._code.program, channel, channel.depth // 3),
            skip_design._code.simulator_source,
        )
    assert "empty" in str(caught.value)


def test_the_count_sees_a_fifo_that_only_throttles():
    model = parse_model("g (float[8, 16] x) => (y) { y = Softmax(x) }")
    design = build(model, cycles=128)
    channel = longest_fifo(design._code.program)
    throttled = count_cycles(
        with_depth(design._code.program, channel, 17), design._code.simulator_source
    )
    assert throttled.cycles_per_frame > 1.2 * design.simulate().cycles_per_frame


@needs_emulator
def test_true_depths_on_the_emulator(skip_design):
    program, (feeds, answers) = skip_design._code.program, reference_frames(SKIP)
    assert_close(Emulator(program, skip_design.source, true_depths=True).run(feeds), answers, 1e-4)
    channel = longest_fifo(program)
    with pytest.raises(DeadlockError, match=re.escape(f"{channel.name}: full")):
        Emulator(
            with_depth(program, channel, channel.depth // 3), skip_design.source, true_depths=True
        ).run(feeds)


def test_a_frame_too_long_to_count_gets_its_report():
    model = parse_model("g (float[1000000007] x) => (y) { t = Softmax(x)  y = Add(x, t) }")
    with pytest.warns(UserWarning, match="does not fit"):
        assert onnx_fpga.compile(model).report().cycles_per_frame >= 1000000007
