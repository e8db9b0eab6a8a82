"""Each graph pass alone, or after only the passes that it needs, against onnxruntime."""

import numpy as np
import pytest
from designs import assert_sound, build, engines
from models import parse_model
from passes import TARGET, kinds, transformed
from random_graphs import RandomGraph

import onnx_fpga
from onnx_fpga import Board
from onnx_fpga.compiler import graph_passes
from onnx_fpga.frontend import import_model
from onnx_fpga.hardware.targets import find_target
from onnx_fpga.ir.ops import Map
from onnx_fpga.ir.view import View
from onnx_fpga.transformations.graph.fusion.affine_folding import fold_affine
from onnx_fpga.transformations.graph.fusion.elementwise_fusion import fuse_elementwise
from onnx_fpga.transformations.graph.fusion.epilogue_fusion import fuse_epilogues
from onnx_fpga.transformations.graph.fusion.window_fusion import fuse_windows
from onnx_fpga.transformations.graph.layout.on_chip_constants import constants_to_chip
from onnx_fpga.transformations.graph.layout.reshape_elimination import eliminate_reshapes
from onnx_fpga.transformations.graph.layout.stream_order import choose_stream_order
from onnx_fpga.transformations.graph.layout.view_merging import merge_views

ORDERED = eliminate_reshapes, choose_stream_order
SHARED_RESHAPE = parse_model(
    """g (float[2, 12] x) => (float[4, 6] flat, float[4, 6] a, float[4, 3] b) {
        r = Relu(x)
        once = Reshape(r, s1)
        flat = Reshape(once, s2)
        a = Neg(flat)
        b = MatMul(flat, w) }""",
    s1=np.array([24]), s2=np.array([4, 6]), w=(6, 3),
)  # fmt: skip


def test_reshapes_go_even_with_several_readers_or_as_an_output():
    assert "Reshape" in kinds(transformed(SHARED_RESHAPE))
    assert "Reshape" not in kinds(transformed(SHARED_RESHAPE, eliminate_reshapes))


def test_without_elimination_a_reshape_is_a_kernel():
    def others(passes):
        return [step for step in passes if step.__name__ != "eliminate_reshapes"]

    kept = onnx_fpga.compile(SHARED_RESHAPE, passes=others)
    assert_sound(kept, SHARED_RESHAPE)
    assert "Reorder" in engines(kept)
    assert "Reorder" not in engines(onnx_fpga.compile(SHARED_RESHAPE))


def test_a_convolutional_network_is_never_reordered():
    model = parse_model(
        """g (float[1, 3, 8, 8] x) => (float[1, 5] y) {
            a = Conv(x, w1)
            b = Add(a, offset)
            c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
            d = Flatten(c)
            y = MatMul(d, w2) }""",
        w1=(4, 3, 3, 3), offset=(1, 4, 6, 1), w2=(36, 5),
    )  # fmt: skip
    graph = transformed(model, *ORDERED)
    moves = [n.op for n in graph.nodes if type(n.op).__name__ == "View" and not n.op.is_window]
    assert not moves and graph.inputs[0].axes == (0, 2, 3, 1)


def test_the_transposes_of_a_channels_last_export_cancel():
    model = parse_model(
        """g (float[1, 6, 7, 3] x) => (float[1, 4, 5, 2] y) {
            a = Transpose<perm = [0, 3, 1, 2]>(x)
            b = Conv(a, w)
            y = Transpose<perm = [0, 2, 3, 1]>(b) }""",
        w=(2, 3, 3, 3),
    )
    assert kinds(transformed(model, *ORDERED)) == ["View", "MatMul"]


def test_constants_become_literals_or_lose_their_repeats():
    model = parse_model(
        """g (float[3, 4] x) => (float[3, 4] y, float[2] c) {
            a = Mul(x, same)
            y = Add(a, rows)
            c = Identity(fixed) }""",
        same=np.full((3, 4), 2, np.float32),
        rows=np.tile(np.arange(4, dtype=np.float32), (3, 1)),
        fixed=(2,),
    )
    graph = transformed(model, constants_to_chip)
    stored = [t.shape.size for node in graph.nodes for t in node.inputs if t.value is not None]
    assert sorted(stored) == [2, 4]
    assert all(port.tensor.value is None for port in graph.outputs)


def test_elementwise_ops_fuse_around_a_diamond():
    model = parse_model("""g (float[3, 4] x, float[4] b) => (float[3, 4] y) {
        a = Add(x, b)
        s = Sigmoid(a)
        y = Mul(a, s) }""")
    assert kinds(transformed(model, eliminate_reshapes, fuse_elementwise)) == ["Map"]


def test_a_result_that_is_broadcast_or_is_an_output_is_not_fused():
    model = parse_model("""g (float[3, 4] x, float[4] b) => (float[3, 4] y, float[3, 4] a) {
        e = Exp(b)
        a = Add(x, e)
        y = Neg(a) }""")
    assert kinds(transformed(model, eliminate_reshapes, fuse_elementwise)) == ["Map"] * 3


def test_batch_normalisation_folds_and_the_activation_joins_the_product():
    model = parse_model(
        """g (float[1, 1, 5, 5] x) => (float[1, 3, 3, 4] y) {
            a = Conv(x, w)
            b = BatchNormalization(a, scale, shift, mean, variance)
            c = PRelu(b, slope)
            y = Transpose<perm = [0, 2, 3, 1]>(c) }""",
        w=(4, 1, 3, 3), scale=(4,), shift=(4,), mean=(4,), slope=(4, 1, 1),
        variance=np.arange(1, 5, dtype=np.float32),
    )  # fmt: skip
    folded = transformed(model, *ORDERED, constants_to_chip, fold_affine, fuse_elementwise)
    assert kinds(folded) == ["View", "MatMul", "Map"]
    assert folded.nodes[1].op.has_bias
    assert kinds(transformed(model, lambda _: folded, fuse_epilogues)) == ["View", "MatMul"]


def test_padding_merges_into_the_window_and_the_window_into_the_product():
    model = parse_model(
        """g (float[1, 1, 5, 5] x) => (float[1, 1, 5, 5] y) {
            a = Pad(x, pads, fill)
            y = Conv(a, w) }""",
        pads=np.array([0, 0, 1, 1, 0, 0, 1, 1]), fill=np.float32(1.5), w=(1, 1, 3, 3),
    )  # fmt: skip
    assert kinds(transformed(model, *ORDERED, merge_views)) == ["View", "MatMul"]
    assert kinds(transformed(model, *ORDERED, merge_views, fuse_windows)) == ["MatMul"]


@pytest.mark.parametrize("seed", range(150))
def test_every_pass_keeps_the_results_of_a_random_graph(seed):
    model, target = RandomGraph(seed).model, find_target("opencl", Board("tiny", 10**5, 10, 2, 10))
    passes = graph_passes(import_model(model), target)
    transformed(model, *passes[: 1 + seed % len(passes)])
    assert not {"Reshape", "Transpose"} & set(kinds(transformed(model, *passes)))


def moves_whole_frames(graph):
    """The transposes, but for those at the ports."""
    ports = {port.tensor for port in (*graph.inputs, *graph.outputs)}
    views = [node for node in graph.nodes if ports.isdisjoint([node.inputs[0], node.output])]
    return [n for n in views if isinstance(n.op, View) and n.op.permuted_axes is not None]


@pytest.mark.parametrize("entries", [200, 20_000])
def test_a_table_between_convolutions_keeps_the_stream_order(entries):
    model = parse_model(
        """g (float[1, 2, 6, 7] x) => (float[] y) {
            c = Conv(x, a)  s = Mul(c, gain)  i = Cast <to = 7> (s)  t = Gather(table, i)
            y = Conv(t, b) }""",
        a=(5, 2, 2, 2), b=(3, 5, 2, 2), gain=np.float32(9), table=(entries,),
    )  # fmt: skip
    graph = transformed(model, *graph_passes(import_model(model), TARGET))
    assert not moves_whole_frames(graph)
    assert ("Lookup" in kinds(graph)) == (entries > 200)
    build(model)


@pytest.mark.parametrize("source", ["Identity(x)", "Conv(x, first)"])
@pytest.mark.parametrize("stride", [1, 2])
def test_distances_over_unfolded_windows_hold_no_frame(source, stride):
    stops = np.arange(0, 8, stride)
    model = parse_model(
        f"""g (float[1, 4, 8, 8] x) => (float[] y) {{
            s = {source}  p = Pad(s, pads)
            r = Gather <axis = 2> (p, taps)  c = Gather <axis = 4> (r, taps)
            t = Transpose <perm = [0, 1, 2, 4, 3, 5]> (c)  u = Reshape(t, columns)
            d = Sub(w, u)  a = Abs(d)  y = ReduceSum <keepdims = 0> (a, one) }}""",
        first=(4, 4, 1, 1), pads=[0, 0, 1, 1] * 2, taps=np.arange(3)[:, None] + stops,
        columns=[1, 36, -1], w=(5, 36, 1), one=[1],
    )  # fmt: skip
    graph = transformed(model, *graph_passes(import_model(model), TARGET))
    assert not moves_whole_frames(graph)
    (distance,) = (node.op.collapsed() for node in graph.nodes if isinstance(node.op, Map))
    # Each element of a window meets all five filters before the next arrives.
    assert sorted(shape[-1] for shape in distance.operands) == [1, 5]
    build(model, dsps=32)
