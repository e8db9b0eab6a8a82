import pytest


@pytest.fixture(autouse=True, scope="session")
def private_build_cache(tmp_path_factory):
    """Tests neither fill the user's cache nor depend on what is in it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNX_FPGA_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
