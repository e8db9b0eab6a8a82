"""NonMaxSuppression: its rows, their padding, and the runners' trimming."""

import numpy as np
import pytest
from evaluation import check_graph, evaluate
from models import assert_close, parse_model, reference

import onnx_fpga
from onnx_fpga import backend
from onnx_fpga.cli import main
from onnx_fpga.errors import InvalidShapeError
from onnx_fpga.frontend import import_model


def detector(most, iou=0.3, score=0.5, centred=0, outputs="rows", after=""):
    given = {"most": most, "iou": iou, "score": score}
    names = ", ".join('""' if x is None else name for name, x in given.items())
    weights = {
        name: np.array([x], np.int64 if name == "most" else np.float32)
        for name, x in given.items()
        if x is not None
    }
    return parse_model(
        f"""g (float[B, N, 4] boxes, float[B, C, N] scores) => ({outputs}) {{
            rows = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, {names})
            {after} }}""",
        **weights,
    )


def scene(batches, classes, count, seed=0):
    """On a coarse grid, so that scores tie, and boxes are equal, flipped or without area."""
    random = np.random.default_rng(seed)
    boxes = random.integers(-1, 5, (batches, count, 4))
    scores = random.choice([-np.inf, -1, 0, 0.5, 0.75, 1, np.inf], (batches, classes, count))
    return {"boxes": boxes.astype(np.float32), "scores": scores.astype(np.float32)}


def shapes_of(feeds):
    return {name: x.shape for name, x in feeds.items()}


@pytest.mark.parametrize("seed", range(40))
def test_the_rows_are_onnxruntimes_and_then_padding(seed):
    random = np.random.default_rng(seed)
    choices = [None, -1, 1, 2, 5, 5, 2**63 - 1], [None, 0, 0.25, 0.5, 1], [None, 0.5, 0.8], [0, 1]
    model = detector(*(own[random.integers(len(own))] for own in choices))
    feeds = scene(*random.integers(1, [3, 4, 30]), seed)
    check_graph(graph := import_model(model, shapes_of(feeds)))
    want, got = reference(model, feeds)["rows"], evaluate(graph, feeds)["rows"]
    assert got.tolist() == want.tolist() + [[0, 0, -1]] * (len(got) - len(want))


def test_frames_give_the_rows_of_their_joined_batches(tmp_path, monkeypatch):
    # PyTorch writes boxes[batch, box] with one flat index.
    after = """batch, class, box = Split<axis = 1, num_outputs = 3>(rows)
        count = Constant<value_int = 7>()  start = Mul(batch, count)  index = Add(start, box)
        flat = Flatten<axis = 2>(boxes)  kept = Gather(flat, index)"""
    model, feeds = detector(3, outputs="rows, kept", after=after), scene(6, 2, 7)
    feeds["scores"][2:4] = 0
    design = onnx_fpga.compile(model, shapes=shapes_of(scene(2, 2, 7)), target="verilog")
    want = reference(model, feeds)["rows"]
    np.testing.assert_array_equal(design.run(feeds, "simulator")["rows"], want)
    assert design.verify(feeds, runner="simulator").outputs[0].values == want.size
    monkeypatch.chdir(tmp_path)
    design.export_verilog("export")
    design.save("design")
    np.savez("in.npz", **feeds)
    assert main(["run", "design", "in.npz", "--runner", "simulator", "-o", "out.npz"]) == 0
    np.testing.assert_array_equal(np.load("out.npz")["rows"], want)


@pytest.mark.parametrize("most", [0, 2**63 - 1])
def test_the_backend_gives_onnxruntimes_rows(most):
    model, feeds = detector(most, centred=1), scene(1, 1, 100)
    (rows,) = backend.run_model(model, feeds, runner="simulator")
    assert_close({"rows": rows}, reference(model, feeds))


def test_an_unbound_batch_takes_one_sample_a_call():
    model = parse_model(
        "g (float[B, 900, 4] b, float[B, 1, 900] s) => (y) { y = NonMaxSuppression(b, s, most) }",
        most=np.array([900]),
    )
    assert "boxes of all samples" in import_model(model).single_frame


def test_a_threshold_outside_its_range_is_refused():
    with pytest.raises(InvalidShapeError, match=r"NonMaxSuppression.*iou_threshold is outside"):
        import_model(detector(3, iou=1.5), shapes_of(scene(1, 1, 5)))
