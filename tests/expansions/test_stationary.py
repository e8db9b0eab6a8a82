"""Products that hold their weights while a tile passes, and tensors that travel in tiles."""

import random

import numpy as np
import pytest
from designs import RUNNERS, assert_keeps_its_estimate, build
from models import parse_model, seeded
from passes import transformed

import onnx_fpga
from onnx_fpga import Board
from onnx_fpga.compiler import graph_passes
from onnx_fpga.frontend import import_model
from onnx_fpga.hardware.targets import find_target
from onnx_fpga.ir.shape import divisors
from onnx_fpga.schedule import forms
from onnx_fpga.transformations.graph.forms import tiling

CONVOLUTION = parse_model(
    """g (float[1, 6, 8, 24] x) => (y) {
        t = Transpose<perm = [0, 3, 1, 2]>(x)
        [conv] c = Conv<pads = [1, 1, 1, 1]>(t, w, b)
        r = Relu(c)
        y = Transpose<perm = [0, 2, 3, 1]>(r) }""",
    w=(22, 24, 3, 3), b=(22,),
)  # fmt: skip
SMALL_CHIP = Board("small", 400_000, 256, 360, 20.0)


def pinned(**knobs):
    return {"replicas": 1, "layers": {"conv": {"engine": "Stationary", **knobs}}}


@pytest.mark.parametrize("seed", range(6))
def test_any_shape_gives_the_same_result(seed):
    chance = random.Random(seed)
    knobs = {"inputs": chance.choice([1, 3, 8, 24]), "outputs": chance.choice([1, 3, 6, 8, 22])}
    knobs |= {"weights": "dram", "rows": chance.choice([16, 24, 48])} if seed % 3 else {}
    assert_keeps_its_estimate(build(CONVOLUTION, schedule=pinned(**knobs)))


def two_streams(chance, dtype="float", op="MatMul"):
    """A product of batches, either of whose operands may arrive transposed."""
    sizes = ([1, 3], [2, 6, 20], [2, 7, 12], [1, 5, 8])
    batch, rows, depth, columns = map(chance.choice, sizes)
    inputs, nodes = [], []
    for name, shape in {"a": [batch, rows, depth], "b": [batch, depth, columns]}.items():
        order = chance.choice([[0, 1, 2], [0, 2, 1], [1, 0, 2]])
        inputs.append(f"{dtype}{[shape[axis] for axis in order]} {name}")
        # A CumSum holds the operand to ONNX's order, which the port would otherwise change.
        source = f"CumSum({name}, last)" if dtype == "float" else f"Identity({name})"
        nodes.append(f"{name}1 = {source} {name}2 = Transpose<perm = {order}>({name}1)")
    text = f"g ({', '.join(inputs)}) => (y) {{ {' '.join(nodes)} [conv] y = {op}(a2, b2) }}"
    knobs = {"rows": rows, "inputs": depth, "outputs": columns}
    knobs = {key: chance.choice(divisors(n)[key == "rows" :]) for key, n in knobs.items()}
    return parse_model(text, last=np.array(2)), pinned(**knobs)


@pytest.mark.parametrize("seed", range(6))
def test_batches_of_two_streams(seed):
    model, schedule = two_streams(random.Random(seed))
    assert_keeps_its_estimate(build(model, schedule=schedule))


def test_two_streams_of_integers_in_rtl():
    model, schedule = two_streams(random.Random(5), "int8", "MatMulInteger")
    build(model, "rtl", target="verilog", schedule=schedule)


@pytest.mark.parametrize("rows", [2, 16])
def test_multipliers_never_wait_for_prefetched_weights(rows):
    schedule = pinned(weights="dram", rows=rows, inputs=8, outputs=11, prefetch=True, load=8)
    design = build(CONVOLUTION, schedule=schedule)
    layer = next(layer for layer in design.report().layers if layer.name == "conv")
    assert layer.cycles == layer.macs / (8 * 11)
    assert_keeps_its_estimate(design)


def test_few_multipliers_still_read_each_weight_once_a_tile():
    design = build(CONVOLUTION, schedule=pinned(weights="dram", rows=48, inputs=8, outputs=2))
    layers = {layer.name: layer for layer in design.report().layers}
    assert layers["conv/weights"].dram_bytes == 22 * 24 * 9 * 4
    assert layers["conv"].dsps == 8 * 2 + 1


def test_results_drain_in_wide_words_if_there_are_few_rounds():
    model = parse_model("g (float[32, 16] x) => (y) { [conv] y = MatMul(x, w) }", w=(16, 259))
    assert_keeps_its_estimate(build(model, schedule=pinned(inputs=8, outputs=10)))


@pytest.mark.parametrize(("runner", "target"), [("simulator", "opencl"), ("rtl", "verilog")])
def test_integers(runner, target):
    model = parse_model(
        "g (int8[32, 64] x) => (y) { [conv] y = MatMulInteger(x, w) }", w=seeded((64, 70), np.int8)
    )
    schedule = pinned(weights="dram", rows=16, inputs=4, outputs=3)
    build(model, runner, target=target, schedule=schedule)


def residual_network(side, ending, activation="Relu"):
    """Two blocks, whose wide tensors meet in sums."""
    shapes = {"up": (256, 32, 1, 1), "down": (32, 256, 1, 1), "b": (256,)}
    weights = {
        f"{name}{n}": seeded(shape, seed=n) / 8 for name, shape in shapes.items() for n in (1, 2)
    }
    return parse_model(
        f"""g (float[1, 32, {side}, {side}] x) => (y) {{
            [up] a = Conv(x, up1, b1)
            r = {activation}(a)
            [down] c = Conv(r, down1)
            d = Conv(c, up2, b2)
            e = Add(d, r)
            f = Relu(e)
            y = {ending} }}""",
        **weights,
    )


ENDINGS = ["GlobalAveragePool(f)", "Conv(f, down2)", "MaxPool<kernel_shape = [2, 2]>(f)"]


@pytest.fixture
def far_too_large(monkeypatch):
    monkeypatch.setattr(tiling, "_LEAST_LOAD", 0)
    monkeypatch.setattr(tiling, "MANY_WEIGHTS", 2**12)
    monkeypatch.setattr(forms, "_BUSY_ENOUGH", 0)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("side", [5, 16])
def test_tiles_keep_the_results(side, ending, far_too_large):
    model, target = residual_network(side, ending), find_target("opencl", SMALL_CHIP)
    passes = graph_passes(import_model(model), target)
    graph = transformed(model, *passes, lambda graph: tiling.tile_wide_tensors(graph, target))
    tiles = [node.op.tile for node in graph.nodes if getattr(node.op, "tile", None)]
    assert len(tiles) == 2 and (tiles[0].rows < side * side) == (side == 16)


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_tiled_design_is_right_and_its_schedule_gives_it_again(runner, far_too_large):
    model = residual_network(16, ENDINGS[1])
    design = build(model, runner, board=SMALL_CHIP, dsps=80)
    # Tiles of 16 rows and 4 columns: that many rows keep all of this chip's DSPs busy.
    assert next(x for x in design.report().layers if x.name == "up").shape == (16, 64, 16, 4)
    assert_keeps_its_estimate(design)
    assert onnx_fpga.compile(model, SMALL_CHIP, schedule=design.schedule).source == design.source


def test_a_costly_epilogue_is_built_once(far_too_large):
    model = residual_network(5, ENDINGS[0], "HardSwish")
    design = build(model, schedule={"replicas": 1, "layers": {"up": {"weights": "dram"}}}, dsps=60)
    assert next(x for x in design.report().layers if x.name == "up").shape == (256, 25)


def test_a_schedule_that_tiles_cannot_keep_gets_rows(far_too_large):
    schedule = {"layers": {"up": {"engine": "MatVec"}}}
    report = onnx_fpga.compile(residual_network(8, ENDINGS[0]), schedule=schedule).report()
    assert next(layer for layer in report.layers if layer.name == "up").shape == (64, 256)


def test_tiles_save_the_buffers_of_a_wide_tensor(far_too_large, monkeypatch):
    def buffers():
        knobs = {"engine": "Stationary", "weights": "dram", "rows": 64, "inputs": 4, "outputs": 4}
        schedule = {"replicas": 1, "layers": {"up": knobs, "down": knobs}}
        report = onnx_fpga.compile(residual_network(8, ENDINGS[0]), schedule=schedule).report()
        return sum(layer.ram_blocks for layer in report.layers if layer.name in ("up", "down"))

    tiled = buffers()
    monkeypatch.setattr(tiling, "_LEAST_LOAD", 2)
    assert tiled < buffers() / 2
