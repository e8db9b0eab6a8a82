"""Models from real exporters import, and give their stored answers."""

import json

import numpy as np
import pytest
from evaluation import check_graph, evaluate
from models import SHARED, assert_close

from onnx_fpga.frontend import import_model

GROUPS = ("core", "edges", "models", "quantised", "sequence")
CASES = [path.parent for g in GROUPS for path in sorted(SHARED.glob(f"cases/{g}/*/case.json"))]


@pytest.mark.skipif(not CASES, reason=f"no exported models in {SHARED}")
@pytest.mark.parametrize("folder", CASES, ids=[folder.name for folder in CASES])
def test_gives_the_stored_answers(folder):
    case = json.loads((folder / "case.json").read_text(encoding="utf-8"))
    stored = np.load(folder / "frames.npz")
    graph = import_model(folder / "model.onnx", case.get("shapes"))
    check_graph(graph)
    feeds = {name: stored[f"in{n}"] for n, name in enumerate(case["inputs"])}
    count = max(len(feeds[port.name]) // port.shape[0] for port in graph.inputs if port.shape)
    frames = [
        evaluate(graph, {name: np.split(x, count)[n] if x.ndim else x for name, x in feeds.items()})
        for n in range(count)
    ]
    want = {name: stored[f"out{n}"] for n, name in enumerate(case["outputs"])}
    got = {name: np.concatenate([np.atleast_1d(frame[name]) for frame in frames]) for name in want}
    assert_close(got, want, case["tolerance"])
