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


def test_a_choice_that_only_the_earlier_port_order_allows_is_dropped():
    model = parse_model(
        """g (float[1, 2, 7, 5] x) => (y) {
            c = Conv(x, w) [shuffle] y = DepthToSpace<blocksize = 2>(c) }""",
        w=(12, 2, 1, 1),
    )
    name = next(name for name in onnx_fpga.compile(model).schedule["layers"] if "shuffle" in name)
    with pytest.warns(UserWarning, match="no longer apply"):
        build(model, schedule={"layers": {name: {"engine": "Reorder", "lanes": 10}}})
    with pytest.raises(ScheduleError, match="cannot have lanes=11"):
        onnx_fpga.compile(model, schedule={"layers": {name: {"engine": "Reorder", "lanes": 11}}})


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
