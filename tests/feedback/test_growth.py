"""State whose output is its input with rows appended."""

import numpy as np
import pytest
from designs import engines
from models import assert_close, parse_model, reference, seeded
from streams import STATE, joined

import onnx_fpga
from onnx_fpga.errors import FaultError, InvalidShapeError, UnsupportedError
from onnx_fpga.frontend import import_model

APPENDED = "hn = Concat<axis = 1>(h, x)"
TRANSPOSED = """a = Transpose(h)  b = Transpose(x)  c = Concat<axis = 1>(a, b)  hn = Transpose(c)"""


def growing(update, step=1, width=3):
    """Rows of zeros do not change its answer, so it needs no mask."""
    return parse_model(
        f"""g (float[2, {step}, {width}] x, float[2, past, {width}] h) => (y, hn) {{
            {update}  keys = Transpose<perm = [0, 2, 1]>(hn)  s = MatMul(x, keys)
            y = MatMul(s, hn) }}"""
    )


@pytest.mark.parametrize(
    ("update", "step", "width", "capacity", "most"),
    [(APPENDED, 1, 3, 1, 2), (TRANSPOSED, 2, 3, 5, 3), (APPENDED, 2, 64, 8, 5)],
    ids=["one row", "transposed", "ring"],
)
def test_it_agrees_with_a_growing_cache_until_that_is_full(
    update, step, width, capacity, most, tmp_path
):
    model, past = growing(update, step, width), np.zeros((2, 0, width), np.float32)
    feeds, answers = [{"x": seeded((2, step, width), seed=n)} for n in range(most)], []
    for frame in feeds:
        answers.append(reference(model, frame | {"h": past}))
        past = answers[-1].pop("hn")
    onnx_fpga.compile(model, shapes={"h": [2, capacity, width]}, state=STATE).save(tmp_path)
    design = onnx_fpga.load(tmp_path)
    assert ("Cache" in engines(design)) == (width == 64)
    assert design.verify(model=model, runner="simulator").frames == min(most, 3)
    for _ in range(2):
        assert_close(design.run(joined(feeds), "simulator"), joined(answers), 1e-4)
        with pytest.raises(FaultError, match=f"'h' has outgrown its capacity of {capacity} rows"):
            design.run(feeds[0], "simulator")


@pytest.mark.parametrize(
    "update",
    [
        "hn = Concat<axis = 1>(x, h)",
        "a = Neg(h)  hn = Concat<axis = 1>(a, x)",
        "hn = Concat<axis = 1>(x, x)",
    ],
)
def test_any_other_change_of_shape_is_refused(update):
    with pytest.raises(InvalidShapeError, match="they need the same shape and type"):
        import_model(growing(update), {"h": [2, 4, 3]}, state=STATE)


def decoder(mask, scores):
    return parse_model(
        f"""g (float[1, 1, 4] x, float[1, past, 4] h {mask}) => (y, hn) <float low = {{-1e30}}> {{
            {APPENDED}  keys = Transpose<perm = [0, 2, 1]>(hn)  s = MatMul(x, keys)
            {scores}  p = Softmax(t)  y = MatMul(p, hn) }}"""
    )


MASKED = "t = Where(m, s, low)"
BY_POSITION = (
    "n = Shape<start = 1, end = 2>(h)  f = Cast<to = 1>(n)  u = Mul(s, f)  t = Where(m, u, low)"
)


@pytest.mark.parametrize(
    ("mask", "scores", "is_right"),
    [
        (", bool[1, n] m", MASKED, True),
        (", bool[1, n] m", "t = Where(m, low, s)", True),
        (", float[1, n] m", "t = Add(s, m)", True),
        ("", "t = Identity(s)", False),
        (", bool[1, n] m", BY_POSITION, False),
    ],
    ids=["mask", "inverted mask", "added mask", "no mask", "position from the shape"],
)
def test_a_model_that_would_see_the_unfilled_rows_is_refused(mask, scores, is_right):
    model, shapes = decoder(mask, scores), {"h": [1, 8, 4]} | ({"m": [1, 9]} if mask else {})
    if is_right:
        assert import_model(model, shapes, state=STATE).state[0].most_frames == 9
    else:
        with pytest.raises(UnsupportedError, match=r"'h' grows, .* unfilled rows"):
            import_model(model, shapes, state=STATE)
