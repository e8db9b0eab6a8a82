import pytest

from onnx_fpga.check import check_source
from onnx_fpga.codegen.opencl import generate_opencl


@pytest.fixture(autouse=True, scope="session")
def private_build_cache(tmp_path_factory):
    """Tests neither fill the user's cache nor depend on what is in it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONNX_FPGA_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def every_design_obeys_the_hardware_rules():
    def checked(netlist):
        source = generate_opencl(netlist)
        assert check_source(source) == []
        return source

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("onnx_fpga.codegen.program.generate_opencl", checked)
        yield
