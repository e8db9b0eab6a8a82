"""Schedules that were written for other layers of the same model."""

import pytest
from designs import build
from models import parse_model

import onnx_fpga
from onnx_fpga.errors import ScheduleError

MODEL = parse_model(
    """g (float[1, 4, 6, 6] x) => (y) {
        [conv] c = Conv(x, w) [pool] y = MaxPool<kernel_shape = [2, 2]>(c) }""",
    w=(6, 4, 3, 3),
)
REORDER = {"engine": "Reorder", "lanes": 1, "load": 1}
# From when both ports kept ONNX's order, so the pool had two layers.
EARLIER = {
    "read x": {"engine": "Reader", "lanes": 2},
    "conv/view": REORDER,
    "conv": {"engine": "MatVec", "inputs": 2, "outputs": 3},
    "pool/reduce": {"engine": "Reduce", "lanes": 4},
    "pool/view": REORDER,
    "write y": {"engine": "Writer", "lanes": 1},
}


def test_choices_go_to_the_layers_that_remain():
    with pytest.warns(UserWarning, match="'conv/view', 'pool/view' no longer apply"):
        layers = build(MODEL, schedule={"layers": EARLIER}).schedule["layers"]
    assert list(layers) == ["read x", "conv", "pool", "write y"]
    assert EARLIER["conv"].items() <= layers["conv"].items()
    assert EARLIER["pool/reduce"].items() <= layers["pool"].items()


@pytest.mark.parametrize("name", ["cnov/view", "conv/veiw"])
def test_a_misspelt_layer_is_still_refused(name):
    with pytest.raises(ScheduleError, match="has no layer"):
        onnx_fpga.compile(MODEL, schedule={"layers": {name: REORDER}})


def test_a_choice_that_does_not_apply_is_dropped_only_from_an_earlier_releases_schedule():
    schedule = onnx_fpga.compile(MODEL).schedule
    schedule["layers"]["pool"]["lanes"] = 11
    for mistaken in (schedule, {"replicas": 1, "layers": {"pool": schedule["layers"]["pool"]}}):
        with pytest.raises(ScheduleError, match="cannot have lanes=11"):
            onnx_fpga.compile(MODEL, schedule=mistaken)
    del schedule["version"]
    with pytest.warns(UserWarning, match="'pool' no longer apply") as caught:
        assert build(MODEL, schedule=schedule).schedule["layers"]["pool"]["lanes"] != 11
    assert caught[0].filename.endswith("designs.py")


@pytest.mark.parametrize("version", [0, 3, "2", True, None])
def test_an_unknown_version_is_refused(version):
    with pytest.raises(ScheduleError, match=r'"version" is not one.*upgrade'):
        onnx_fpga.compile(MODEL, schedule={"version": version, "wholly": "new"})


def test_a_node_that_needs_no_primitive_any_more():
    model = parse_model("g (float[4] x) => (y) { [copy] c = Identity(x) [neg] y = Neg(c) }")
    layers = {"copy": REORDER, "neg": {"engine": "Map", "lanes": 2}}
    with pytest.warns(UserWarning, match="'copy' no longer apply"):
        assert build(model, schedule={"layers": layers}).schedule["layers"]["neg"]["lanes"] == 2


def test_a_layer_that_loses_its_entry_keeps_the_pace():
    fast = onnx_fpga.compile(MODEL, cycles=16, schedule={"replicas": 1})
    schedule = fast.schedule
    del schedule["layers"]["pool"]
    schedule["layers"]["pool/view"] = REORDER
    with pytest.warns(UserWarning, match="'pool/view' no longer apply"):
        design = build(MODEL, schedule=schedule)
    assert design.report().cycles_per_frame == fast.report().cycles_per_frame
