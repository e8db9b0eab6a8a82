"""The forms in which a model lies on disk."""

import onnx
import pytest
from evaluation import evaluate
from models import assert_close, parse_model, reference, seeded_feeds

from onnx_fpga.errors import ModelError
from onnx_fpga.frontend import import_model


def dense():
    return parse_model("g (float[2, 3] x) => (float[2, 4] y) { y = MatMul(x, w) }", w=(3, 4))


def assert_is_dense(source):
    feeds = seeded_feeds(dense())
    assert_close(evaluate(import_model(source), feeds), reference(dense(), feeds))


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("form", ["json", "textproto", "onnxtxt"])
def test_text_under_any_name(tmp_path, form):
    onnx.save(dense(), path := tmp_path / "m.onnx", form)
    assert_is_dense(path)
    assert_is_dense(text := path.read_bytes())
    for length in range(1, len(text) - 40, 7):
        with pytest.raises(ModelError):
            import_model(text[:length])


@pytest.mark.parametrize(
    "text", [b"<!DOCTYPE html><html>", b'{"error": 404}', b"error: 404", b"{\xff", b'{"a":' * 10**4]
)
def test_text_that_is_no_model(text):
    with pytest.raises(ModelError, match="not ONNX"):
        import_model(text)


@pytest.fixture
def snapshot(tmp_path):
    """A model in the layout of the Hugging Face cache."""
    blobs, folder = tmp_path / "blobs", tmp_path / "snapshots" / "main" / "onnx"
    blobs.mkdir()
    folder.mkdir(parents=True)
    options = {"save_as_external_data": True, "size_threshold": 0, "location": "m.onnx_data"}
    onnx.save(dense(), folder / "m.onnx", **options)
    for name, blob in ("m.onnx", "1f"), ("m.onnx_data", "2e"):
        (folder / name).rename(blobs / blob)
        (folder / name).symlink_to(f"../../../blobs/{blob}")
    return folder / "m.onnx"


def test_links_into_a_folder_of_blobs(snapshot):
    assert_is_dense(snapshot)


def test_a_link_to_anywhere_else_is_refused(snapshot, tmp_path):
    (tmp_path / "blobs" / "2e").rename(tmp_path / "elsewhere")
    (tmp_path / "blobs" / "2e").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ModelError, match="leads out"):
        import_model(snapshot)


def test_a_constant_node_in_a_side_file(tmp_path):
    model = dense()
    constant = onnx.helper.make_node("Constant", [], ["w"], value=model.graph.initializer.pop())
    model.graph.node.append(constant)
    options = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "m.onnx", **options)
    assert_is_dense(tmp_path / "m.onnx")
