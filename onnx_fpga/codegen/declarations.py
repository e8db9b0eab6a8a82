"""What stands before the kernels: word types, helper functions and ROMs."""

import re
from pathlib import Path

import numpy as np

from onnx_fpga import hardware
from onnx_fpga.codegen.netlist import Netlist
from onnx_fpga.hardware.builder import Rom
from onnx_fpga.hardware.syntax import literal


def support_functions(netlist: Netlist) -> list[str]:
    """The helper functions that the kernels call, directly or not."""
    text = Path(hardware.__file__).with_name("support.cl").read_text("utf-8")
    callers, needed = "".join(instance.body.code for instance in netlist.instances), []
    for function in reversed(text.strip().split("\n\n")):
        (name,) = re.findall(r"^static \w+ (\w+\()", function, re.MULTILINE)
        if name in callers:
            needed.append(function)
            callers += function
    return needed[::-1]


def rom_initialiser(rom: Rom) -> str:
    """One word to a line. DaCe would print infinity and NaN as invalid code."""
    values = rom.values()
    # Weights repeat, above all quantised ones. Bits tell -0.0 from 0.0.
    bits, places = np.unique(values.reshape(-1).view(f"u{values.itemsize}"), return_inverse=True)
    texts = np.array([literal(v, values.dtype) for v in bits.view(values.dtype).tolist()], object)
    words = texts[places].reshape(rom.depth, rom.word.lanes).tolist()
    return "{\n" + ",\n".join("    {{" + ", ".join(word) + "}}" for word in words) + "\n}"
