"""Bad input is refused with a message that names the file, node or input."""

import numpy as np
import onnx
import pytest
from models import make_model, parse_model
from onnx.helper import make_function, make_node, make_opsetid

import onnx_fpga
from onnx_fpga.errors import InvalidShapeError, LimitError, ModelError, UnsupportedError
from onnx_fpga.frontend import import_model


def model_of(body, x="float[2, 3]", **weights):
    return parse_model(f"g ({x} x) => (float[] y) {{ {body} }}", **weights)


def dense():
    return model_of("y = MatMul(x, w)", w=(3, 4))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (dense().SerializeToString()[:60], "cut short"),
        (dense().SerializeToString().replace(b"MatMul", b"Mat\xfful"), "damaged name"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
    ],
)
def test_unreadable_files(tmp_path, content, cause):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=rf"bad\.onnx.*{cause}"):
        import_model(tmp_path / "bad.onnx")


def test_every_cut_of_a_model_is_refused():
    data = dense().SerializeToString()
    for length in range(len(data)):
        with pytest.raises(ModelError):
            import_model(data[:length])


def test_no_file_and_no_model(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.onnx"):
        import_model(tmp_path / "absent.onnx")
    with pytest.raises(ModelError, match="not dict"):
        import_model({})


@pytest.mark.parametrize("location", ["absent.bin", "../outside.bin", "short.bin"])
def test_bad_side_files(tmp_path, location):
    model, path = dense(), tmp_path / "inner" / "m.onnx"
    (weights,) = model.graph.initializer
    path.parent.mkdir()
    (tmp_path / "outside.bin").write_bytes(weights.raw_data)
    (path.parent / "short.bin").write_bytes(weights.raw_data[:8])
    onnx.external_data_helper.set_external_data(weights, location, length=len(weights.raw_data))
    weights.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match=r"m\.onnx.*side file"):
        import_model(path)
    with pytest.raises(ModelError, match=r"'w'.*pass the model's path"):
        import_model(model)


def test_all_unsupported_ops_in_one_message():
    body = "c = Det(w)  [a] d = Det(x)  [b] n = NonZero(d)  [c] m = own.Magic(n)  y = Mul(m, c)"
    with pytest.raises(UnsupportedError) as refusal:
        import_model(model_of(body, "float[2, 3, 3]", w=(2, 2)))
    assert (
        "Det (node 'a'); NonZero (node 'b'), whose output shape depends on the data; "
        "own.Magic (node 'c')"
    ) in str(refusal.value)
    assert str(refusal.value).endswith(" onnx_fpga.register_op")


def test_ops_for_one_kind_of_cpu_get_their_own_advice():
    with pytest.raises(UnsupportedError, match="ORT_ENABLE_EXTENDED"):
        import_model(model_of("y = com.microsoft.nchwc.ReorderInput(x)"))


@pytest.mark.parametrize(
    ("body", "error", "cause"),
    [
        ("y = Relu <slope = 1> (x)", ModelError, "slope"),
        ("y = Relu(absent)", ModelError, "'absent'"),
        ("y = Add(x, y)", ModelError, "cycle"),
        ("y = MatMul(x, x)", InvalidShapeError, r"\[2, 3\]"),
        ("y = Reshape(x, seven)", InvalidShapeError, r"\[2, 3\] to \[7\]"),
        ("y = Gather(x, seven)", InvalidShapeError, "outside"),
        ("y = Add(x, seven)", ModelError, "int64"),
        ("y = Cast <to = 16> (x)", UnsupportedError, "bfloat16"),
        ('y = Gelu <approximate = "fast"> (x)', UnsupportedError, "approximate='fast'"),
        ("y = RandomNormal <shape = [2]> ()", UnsupportedError, "RandomNormal"),
        ("y = Expand(x, huge)", LimitError, "limit"),
        ("y = ConstantOfShape(huge)", LimitError, "limit"),
        ("y = HannWindow(many)", LimitError, "limit"),
        ("y = Resize(x, , , long)", LimitError, "limit"),
    ],
)
def test_the_node_is_named(body, error, cause):
    weights = {"seven": [7], "huge": [2**40, 2, 3], "many": 2**40, "long": [2, 2**40]}
    with pytest.raises(error, match=cause) as refusal:
        import_model(model_of(f"[culprit] {body}", **weights))
    assert "node 'culprit'" in str(refusal.value)


@pytest.mark.parametrize("shape", [[0, 3], [2, -3], [2], [2, None], [2, 1.5], 6, "23"])
def test_invalid_shapes(shape):
    with pytest.raises(InvalidShapeError, match="input 'x'"):
        import_model(dense(), {"x": shape})


@pytest.mark.parametrize(
    ("declared", "error", "cause"),
    [
        ("float[1, length]", InvalidShapeError, "unbound dimension 'length'"),
        ("float[1, 0]", InvalidShapeError, "dimension 0"),
        ("float[]", InvalidShapeError, "no shape"),
        ("float[65536, 16384]", LimitError, "limit"),
        ("string[2]", UnsupportedError, "strings"),
        ("seq(float[2])", UnsupportedError, "not a tensor"),
    ],
)
def test_bad_inputs(declared, error, cause):
    with pytest.raises(error, match=f"input 'x'.*{cause}"):
        import_model(model_of("y = Identity(x)", declared))


def test_a_misspelt_input():
    with pytest.raises(InvalidShapeError, match=r"'X'.*inputs are 'x'"):
        import_model(dense(), {"X": [2, 3]})


def test_an_opset_from_the_future():
    with pytest.raises(UnsupportedError, match="opset 99"):
        import_model(model_of("y = Relu(x)", opset=99))


@pytest.mark.parametrize(("dims", "error"), [([3, 5], ModelError), ([2**20, 2**20], LimitError)])
def test_a_constant_that_claims_more_than_it_holds(dims, error):
    model = dense()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(error, match="'w'"):
        import_model(model)


@pytest.mark.parametrize("step", [0, 1], ids=["recursive", "doubling"])
def test_functions_that_expand_without_end(step):
    def twice(level):
        calls = [make_node(f"F{level + step}", [a], [b], domain="own") for a, b in ("xt", "ty")]
        return make_function("own", f"F{level}", ["x"], ["y"], calls, [make_opsetid("own", 1)])

    model = make_model([make_node("F0", ["x"], ["y"], domain="own")], {"x": (2,)})
    model.functions.extend(map(twice, range(40)))
    with pytest.raises(LimitError):
        import_model(model)


def test_a_loop_of_too_many_trips():
    body = """[culprit] y = Loop
        <body = b (int64 i, bool c, float[2, 3] s) => (bool c, float[2, 3] t)
        { t = Neg(s) }> (trips, go, x)"""
    with pytest.raises(LimitError, match="node 'culprit'"):
        import_model(model_of(body, trips=np.int64(10**12), go=True))


def test_an_op_that_an_older_onnx_defines_wrongly_is_refused(monkeypatch):
    model = parse_model("g (float[1, 2, 3, 4] q) => (y) { [look] y = Attention(q, q, q) }", 23)
    monkeypatch.setattr(onnx, "__version__", "1.22.0")
    with pytest.raises(onnx_fpga.Error, match=r"'look'.*onnx>=1\.23"):
        onnx_fpga.compile(model)


def test_an_opset_that_only_a_later_onnx_knows_is_refused(monkeypatch):
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: 99)
    with pytest.raises(onnx_fpga.Error, match="opset 99; export it with opset"):
        onnx_fpga.compile(parse_model("g (float[2] x) => (y) { y = Neg(x) }", 99))
