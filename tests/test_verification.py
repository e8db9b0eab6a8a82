import pickle
import sys

import numpy as np
import onnx
import pytest
from models import parse_model, seeded

import onnx_fpga
from onnx_fpga import MismatchError, call_op, register_op
from onnx_fpga.cli import main
from onnx_fpga.errors import InputError, ModelError, UnsupportedError
from onnx_fpga.expansions.matvec import MatVec
from onnx_fpga.frontend import registry
from onnx_fpga.verification.bisection import first_difference
from onnx_fpga.verification.comparison import compare

TEXT = """g (float[n, 8] x) => (float[n, 4] y) {
    [first] a = MatMul(x, v)  [act] b = Tanh(a)  [second] c = MatMul(b, w)  [last] y = Neg(c) }"""
MODEL = parse_model(TEXT, v=(8, 6), w=(6, 4))


@pytest.fixture
def wrong_tanh(monkeypatch):
    monkeypatch.setitem(registry.USER_OPS, ("", "Tanh"), None)
    register_op("Tanh")(lambda x: call_op("Tanh", x) + 0.25)


@pytest.fixture(scope="module")
def design():
    return onnx_fpga.compile(MODEL, shapes={"x": [2, 8]})


def test_a_sound_design_agrees_on_seeded_and_given_inputs(design):
    result = design.verify(runner="simulator")
    assert (result.frames, result.outputs[0].values) == (3, 24)
    assert "agrees with onnxruntime" in str(result)
    assert design.verify(seeded((10, 8)), runner="simulator").frames == 5


def test_the_reference_evaluator_stands_in_for_onnxruntime(design, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "reference evaluator" in design.verify(runner="simulator").reference


def test_inputs_narrower_than_a_byte():
    model = parse_model("g (int4[4] x) => (float[4] y) { y = DequantizeLinear(x, s) }", s=())
    assert onnx_fpga.compile(model).verify([-8, -1, 0, 7], runner="simulator").frames == 1


def test_a_wrong_op_is_named(wrong_tanh):
    with pytest.raises(MismatchError, match=r"is 'b', from node 'act' \(Tanh\): 18 of 18") as info:
        onnx_fpga.compile(MODEL).verify(runner="simulator")
    error = pickle.loads(pickle.dumps(info.value))
    assert (error.tensor, error.error) == ("b", pytest.approx(0.25, abs=1e-4))


def test_an_engine_that_fails_only_at_the_designs_lanes_is_named(monkeypatch):
    compute = MatVec.compute

    def faulty(self, kernel, ports):
        if (self.knobs["inputs"], self.knobs["outputs"]) == (1, 3):
            ports.write = lambda word: kernel.send(0, word.map("wrong", lambda x: x + 1))
        compute(self, kernel, ports)

    monkeypatch.setattr(MatVec, "compute", faulty)
    assert onnx_fpga.compile(MODEL).verify(runner="simulator").outputs[0].wrong == 0
    pinned = onnx_fpga.compile(MODEL, schedule={"layers": {"first": {"inputs": 1, "outputs": 3}}})
    with pytest.raises(MismatchError, match="is 'a', from node 'first'"):
        pinned.verify(runner="simulator")


def test_a_loaded_design_needs_its_own_model(design, tmp_path):
    design.save(tmp_path)
    loaded = onnx_fpga.load(tmp_path)
    assert loaded.verify(model=MODEL, runner="simulator").frames == 3
    with pytest.raises(ModelError, match="model="):
        loaded.verify()
    with pytest.raises(ModelError, match="compiled from"):
        loaded.verify(model=parse_model("g (float[2] p) => (float[2] q) { q = Neg(p) }"))
    with pytest.raises(MismatchError, match="A new build of that output alone agrees"):
        loaded.verify(model=parse_model(TEXT, w=(6, 4), v=(8, 6)), runner="simulator")


def test_checks_that_would_prove_nothing_are_refused(design):
    with pytest.raises(InputError, match="at least one frame"):
        design.verify(np.zeros((0, 8)))
    for tolerance in (np.nan, np.inf, -1, "1"):
        with pytest.raises(InputError, match="tolerance"):
            design.verify(tolerance=tolerance)
    with pytest.warns(UserWarning, match="all NaN"):
        design.verify(np.full((2, 8), np.nan), runner="simulator")


def test_an_op_that_no_reference_knows_is_refused(monkeypatch):
    monkeypatch.setitem(registry.USER_OPS, ("own", "Twice"), lambda x: x * 2)
    header = '<ir_version: 10, opset_import: ["" : 21, "own" : 1]>'
    model = parse_model(header + "g (float[2] x) => (float[2] y) { y = own.Twice(x) }")
    with pytest.raises(UnsupportedError, match="nothing to compare"):
        onnx_fpga.compile(model).verify(runner="simulator")


@pytest.mark.parametrize(
    ("got", "want", "wrong"),
    [
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0], 0),
        ([np.nan, 1.0, -np.inf], [1.0, np.nan, np.inf], 3),
        ([2.0, np.inf], [1.0, np.inf], 1),
        ([2**62], [2**62 + 1], 1),
        ([True, False], [True, True], 1),
        ([[1.0, 1.0]], [1.0, 1.0], 2),
    ],
)
def test_comparison(got, want, wrong):
    assert compare("t", np.array(got), np.array(want), None).wrong == wrong


@pytest.mark.parametrize(
    ("verdicts", "first"),
    [({"a": True, "c": True}, "a"), ({"c": True}, "c"), ({"a": True, "c": None}, "a"), ({}, "y")],
)
def test_bisection_sees_past_tensors_that_hide_a_difference(verdicts, first):
    text = "g (float x) => (float y) { a = Neg(x) b = Relu(a) c = Neg(a) y = Add(b, c) }"
    graph = parse_model(text).graph
    assert first_difference(graph, ["x"], "y", lambda name: verdicts.get(name, False)) == first


def test_the_command_fails_on_a_mismatch(wrong_tanh, tmp_path, capsys):
    onnx.save(MODEL, tmp_path / "m.onnx")
    command = ["verify", str(tmp_path / "m.onnx"), "--runner", "simulator"]
    assert main(command) == 1
    assert "first tensor that differs is 'b'" in capsys.readouterr().err
    assert main([*command, "--tolerance", "100"]) == 0
    assert main(["verify", str(tmp_path)]) == 1
    assert "--model" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("dtype", "mode", "old", "new"),
    [
        ("uint8", "linear", [240, 320], [96, 96]),
        ("int8", "linear", [6, 1000], [4, 300]),
        ("float", "linear", [3, 3000], [3, 701]),
        ("float", "cubic", [3, 2000], [3, 2300]),
    ],
)
def test_a_resize_along_a_long_axis_agrees(dtype, mode, old, new):
    model = parse_model(
        f'g ({dtype}{[1, 1, *old]} x) => (y) {{ y = Resize<mode = "{mode}">(x, "", "", sizes) }}',
        sizes=np.array([1, 1, *new]),
    )
    assert onnx_fpga.compile(model).verify(runner="simulator").outputs[0].wrong == 0


def test_seeded_inputs_hold_no_zero_for_a_model_that_divides():
    model = parse_model("g (int32[8] a, int32[8] b) => (y) { y = Div(a, b) }")
    assert onnx_fpga.compile(model).verify(runner="simulator").frames == 3
