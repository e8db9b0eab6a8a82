"""What a host does at a design's ports: axis order, single frames and fixed inputs."""

import json

import numpy as np
import onnx
import pytest
from designs import RUNNERS, assert_sound, build, engines
from models import assert_close, parse_model, reference, seeded
from passes import transformed

import onnx_fpga
from onnx_fpga.cli import main
from onnx_fpga.errors import InputError, ModelError
from onnx_fpga.transformations.graph.layout.stream_order import choose_stream_order

CHANNELS_LAST = (0, 2, 3, 1)
MEAN_OF_BATCH = parse_model(
    "g (float[n, 3] x) => (y) { m = ReduceMean<axes = [0]>(x) y = Sub(x, m) }", opset=13
)
SETTING = parse_model(
    """g (float[2, 6] x, int64[2] shape, float gain) => (y) {
        r = Reshape(x, shape) s = Softmax(r) y = Mul(s, gain) }"""
)
SETTINGS = {"shape": [3, 4], "gain": 0.1}


def image(body, batch=1):
    return parse_model(
        f"g (float[{batch}, 3, 6, 5] x) => (y) {{ {body} }}",
        w=(3, 3, 3, 3), point=(4, 3, 1, 1), mean=(3, 1, 1), pads=np.array([0, 0, 1, 2, 0, 0, 0, 1]),
    )  # fmt: skip


@pytest.mark.parametrize(
    "body",
    [
        "y = Conv(x, w)",
        "y = Conv(x, point)",
        "s = Sub(x, mean) y = Conv(s, w)",
        "p = Pad(x, pads) y = MaxPool<kernel_shape = [2, 2]>(p)",
        "c = Conv<pads = [1, 1, 1, 1]>(x, w) y = Add(x, c)",
    ],
)
def test_an_image_needs_no_reorder(body):
    design = build(model := image(body, batch=2))
    assert "Reorder" not in engines(design)
    assert [spec.axes for spec in (*design.inputs, *design.outputs)] == [CHANNELS_LAST] * 2
    assert design.inputs[0].shape == (2, 3, 6, 5)
    transformed(model, choose_stream_order, choose_stream_order)


@pytest.mark.parametrize("runner", RUNNERS)
def test_the_order_survives_saving_and_replicas(runner, tmp_path):
    model = image("y = Conv(x, w)")
    onnx_fpga.compile(model, schedule={"replicas": 2}).save(tmp_path)
    assert_sound(onnx_fpga.load(tmp_path), model, runner)


def test_a_transpose_alone_stays_a_kernel():
    assert "Reorder" in engines(build(image("y = Transpose<perm = [0, 2, 3, 1]>(x)")))


def test_ports_json_gives_the_axes(tmp_path):
    design = onnx_fpga.compile(image("y = MaxPool<kernel_shape = [2, 2]>(x)"), target="verilog")
    design.export_verilog(tmp_path)
    ports = json.loads((tmp_path / "ports.json").read_text())
    described = [
        (port["shape"], tuple(port["axes"])) for port in ports["inputs"] + ports["outputs"]
    ]
    assert described == [([1, 3, 6, 5], CHANNELS_LAST), ([1, 3, 5, 4], CHANNELS_LAST)]


@pytest.mark.parametrize("runner", RUNNERS)
def test_samples_that_mix_are_taken_one_a_call(runner, tmp_path):
    (design := onnx_fpga.compile(MEAN_OF_BATCH)).save(tmp_path)
    one = {"x": seeded((1, 3))}
    for own in (design, onnx_fpga.load(tmp_path)):
        assert_close(own.run(one, runner), reference(MEAN_OF_BATCH, one))
        assert own.verify(model=MEAN_OF_BATCH, runner=runner).frames == 1
        with pytest.raises(InputError, match="shapes="):
            own(seeded((2, 3)), runner=runner)
        with pytest.raises(InputError, match="shapes="):
            own.verify(seeded((2, 3)), model=MEAN_OF_BATCH, runner=runner)


def test_verify_knows_the_constants(tmp_path):
    (design := onnx_fpga.compile(SETTING, constants=SETTINGS)).save(tmp_path)
    assert design.verify(runner="simulator").outputs[0].values == 36
    loaded = onnx_fpga.load(tmp_path)
    assert loaded.verify(model=SETTING, runner="simulator").frames == 3
    with pytest.raises(ModelError, match="compiled from"):
        loaded.verify(model=parse_model("g (float[2, 6] x) => (y) { y = Neg(x) }"))


def test_a_constant_replaces_a_weight_that_is_an_input():
    model = parse_model("g (float[3] x, float[3] w) => (y) { y = Mul(x, w) }", w=(3,))
    design = onnx_fpga.compile(model, constants={"w": [1, 2, np.inf]})
    assert design.verify(runner="simulator").frames == 3
    np.testing.assert_array_equal(design([2, 2, 2], runner="simulator"), [2, 4, np.inf])


def test_constants_on_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(SETTING, "m.onnx")
    np.save("shape.npy", SETTINGS["shape"])
    np.save("x.npy", x := seeded((2, 6)))
    want = reference(SETTING, {"x": x, "shape": np.array([3, 4]), "gain": np.array(0.1, "f4")})
    for shape in ("shape.npy", "[3,4]"):
        given = f"m.onnx --constant shape={shape} --constant gain=0.1"
        assert main(f"run {given} x.npy -o y.npz --runner simulator".split()) == 0
        assert_close(dict(np.load("y.npz")), want)
    assert main(f"explore {given} --dsps 64 -o sweep".split()) == 0
    assert main(f"compile {given} -o d".split()) == 0
    for line, problem in {
        "report d --constant gain=1": "already compiled",
        f"report {given} --constant gain=2": "two values",
        "report m.onnx --constant gain=loud": "must be a number",
        "report m.onnx --constant bass=1": "not an input",
    }.items():
        assert main(line.split()) == 1
        assert problem in capsys.readouterr().err
