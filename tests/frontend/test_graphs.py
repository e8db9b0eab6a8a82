"""Graph structure: names, functions, control flow, batches, and ops from outside."""

import numpy as np
import onnx
import pytest
from evaluation import check_graph, evaluate
from models import assert_close, make_model, parse_model, reference, seeded, seeded_feeds
from onnx.helper import make_node

from onnx_fpga.errors import UnsupportedError
from onnx_fpga.frontend import NeedsConstant, call_op, import_model, register_op, registry

HEADER = '<ir_version: 10, opset_import: ["" : 21, "own" : 1]>'


def check(model):
    before, feeds = model.SerializeToString(), seeded_feeds(model)
    graph = import_model(model)
    check_graph(graph)
    assert model.SerializeToString() == before
    assert_close(evaluate(graph, feeds), reference(model, feeds))
    return graph


def layers(graph):
    return list(dict.fromkeys(node.origin.layer for node in graph.nodes))


def test_unsorted_nodes_with_equal_or_no_names():
    nodes = [
        make_node("Neg", ["b"], ["y"], name="same"),
        make_node("Abs", ["a"], ["b"], name="same"),
        make_node("Exp", ["x"], ["a"]),
        make_node("NonZero", ["x"], ["dead"]),
    ]
    graph = import_model(make_model(nodes, {"x": (3,)}))
    assert layers(graph) == ["Exp_a", "same", "same_2"]
    assert evaluate(graph, {"x": np.zeros(3, np.float32)})["y"].tolist() == [-1, -1, -1]


def test_outputs_may_be_inputs_constants_or_equal():
    text = """g (float[2] x, float[3] unused, float[2] w) => (float[2] x, float[2] c, float[2] y)
        { c = Neg(w)  y = Identity(x) }"""
    graph = check(parse_model(text, w=(2,)))
    assert [port.name for port in graph.inputs] == ["x", "unused"]
    assert not graph.nodes


def test_intermediate_tensors_as_outputs():
    model = parse_model("g (float[2] x) => (float[2] y) { a = Neg(x)  y = Exp(a) }")
    graph = import_model(model, outputs=["a"])
    assert evaluate(graph, {"x": np.ones(2, np.float32)})["a"].tolist() == [-1, -1]
    assert len(graph.nodes) == 1


def test_local_functions_with_attributes_and_omitted_inputs():
    text = """g (float[2, 3] x) => (float[2, 3] y) {
            [first] a = own.Block <slope = 0.5> (x)
            [second] y = own.Block (a, top)
        }
        <domain: "own", opset_import: ["" : 21]>
        Block <slope: float = 0.25> (x, top) => (y) {
            [leak] a = LeakyRelu <alpha: float = @slope> (x)
            y = Clip(a, , top)
        }"""
    graph = check(parse_model(HEADER + text, top=np.float32(0.1)))
    assert layers(graph) == ["first/leak", "second/leak", "second/Clip_y"]


def test_a_standard_body_is_one_layer():
    assert layers(check(parse_model("g (float[4] x) => (float[4] y) { [m] y = Mish(x) }"))) == ["m"]


def test_constant_inputs_fold_through_the_reference():
    text = "g (float[2] x) => (float[2] y) { d = Det(w)  y = Mul(x, d) }"
    check(parse_model(text, w=(3, 3)))


@pytest.mark.parametrize("flag", [False, True])
def test_if(flag):
    text = """g (float[3] x) => (float[3] y) {
        y = If <then_branch = t () => (float[3] a) { a = Neg(n) },
                else_branch = e () => (float[3] b) { b = Exp(x) }> (flag)
        n = Abs(x) }"""
    check(parse_model(text, flag=flag))


def test_loop_and_scan_unroll():
    loop = """g (float[3] x) => (float[3] y, float[4, 3] all) {
        y, all = Loop <body = b (int64 i, bool c, float[3] s) => (bool d, float[3] t, float[3] u)
            { d = Identity(c)  t = Add(s, x)  u = Neg(t) }> (trips, go, x) }"""
    check(parse_model(loop, trips=4, go=True))
    scan = """g (float[3] x, float[3, 4] z) => (float[3] y, float[4, 3] all) {
        y, all = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            body = b (float[3] s, float[3] v) => (float[3] t, float[3] u)
            { t = Add(s, v)  u = Neg(t) }> (x, z) }"""
    check(parse_model(scan))


def test_an_input_that_sets_a_shape_can_be_bound():
    text = "g (float[6] x, int64[2] s) => (float[2, 3] y) { t = Abs(s)  [r] y = Reshape(x, t) }"
    with pytest.raises(NeedsConstant, match=r"node 'r' \(Reshape\).*the data in 's'\."):
        import_model(parse_model(text))
    graph = import_model(parse_model(text), constants={"s": np.array([2, -3])})
    assert [port.name for port in graph.inputs] == ["x"]
    assert graph.outputs[0].shape == (2, 3)


def test_a_given_shape_binds_its_names_in_other_inputs():
    text = "g (float[N, T] a, float[N, T] b) => (float[N, T] y) { y = Add(a, b) }"
    graph = import_model(parse_model(text), {"a": [2, 5]})
    assert [port.shape for port in graph.inputs] == [(2, 5), (2, 5)]


@pytest.fixture
def own_ops():
    yield
    registry.USER_OPS.clear()


def test_an_op_from_outside(own_ops):
    @register_op("Snake", domain="own")
    def snake(x, *, alpha=1.0):
        wave = call_op("Sin", x * alpha)
        return x + wave * wave / alpha

    text = HEADER + "g (float[5] x) => (float[5] y) { [s] y = own.Snake <%s = 2.0> (x) }"
    x = seeded((5,))
    got = evaluate(import_model(parse_model(text % "alpha")), {"x": x})
    assert_close(got, {"y": x + np.sin(2 * x) ** 2 / 2})
    with pytest.raises(UnsupportedError, match=r"node 's' \(Snake\).*'beta'"):
        import_model(parse_model(text % "beta"))


def test_a_replacement_can_call_the_op_it_replaces(own_ops):
    register_op("Relu")(lambda x: call_op("Relu", x) + 1)
    graph = import_model(parse_model("g (float[2] x) => (float[2] y) { y = Relu(x) }"))
    assert evaluate(graph, {"x": np.array([-1, 1], np.float32)})["y"].tolist() == [1, 2]


def test_a_chain_far_deeper_than_the_stack():
    nodes = [make_node("Neg", [f"t{n}"], [f"t{n + 1}"], name="same") for n in range(5000)]
    graph = import_model(make_model(nodes[::-1], {"t0": (2,)}, ["t5000"]))
    assert len(layers(graph)) == 5000


def test_weights_in_a_side_file(tmp_path):
    model = parse_model("g (float[2, 3] x) => (float[2, 4] y) { y = MatMul(x, w) }", w=(3, 4))
    feeds = seeded_feeds(model)
    want = reference(model, feeds)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert_close(evaluate(import_model(tmp_path / "m.onnx"), feeds), want)
