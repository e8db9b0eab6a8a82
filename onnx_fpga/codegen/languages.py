"""The back ends, under the names of their implementations in the SDFG."""

from onnx_fpga.codegen.language import Language
from onnx_fpga.codegen.opencl.language import OpenCl
from onnx_fpga.codegen.simulator.language import SimulatorC
from onnx_fpga.codegen.sycl.language import Sycl
from onnx_fpga.codegen.verilog.language import Verilog

LANGUAGES: dict[str, Language] = {
    "opencl": OpenCl(),
    "sycl": Sycl(),
    "simulator": SimulatorC(),
    "verilog": Verilog(),
}
