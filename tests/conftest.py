import pytest

from onnx_fpga.check import check_source
from onnx_fpga.codegen.code import PipelineCode
from onnx_fpga.runtime.rtl.verilator import fetched_folder


@pytest.fixture(autouse=True, scope="session")
def private_build_cache(tmp_path_factory):
    """Tests neither fill the user's cache nor depend on what is in it. Only the Verilator that
    is fetched lies there, so that it is fetched once."""
    lasting = fetched_folder().resolve()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNX_FPGA_CACHE", str(tmp_path_factory.mktemp("cache")))
        fetched_folder().symlink_to(lasting)
        yield


@pytest.fixture(autouse=True, scope="session")
def every_design_obeys_the_hardware_rules():
    generate = PipelineCode._generate

    def checked(code, language):
        files = generate(code, language)
        if language == "opencl":
            assert check_source(files["kernels.cl"]) == []
        else:
            code.files("opencl")
        return files

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PipelineCode, "_generate", checked)
        yield
