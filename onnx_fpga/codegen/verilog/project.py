"""The files of an exported design: `rtl/`, and beside it what a user of the block needs."""

import json
import re
from collections.abc import Mapping
from typing import Any

from onnx_fpga.codegen.blueprint import NAME
from onnx_fpga.codegen.code import Code
from onnx_fpga.codegen.program import Program, TensorSpec
from onnx_fpga.codegen.verilog.kernel import FAULT_BITS
from onnx_fpga.codegen.verilog.language import LAYOUT
from onnx_fpga.codegen.verilog.names import KEYWORDS
from onnx_fpga.errors import FolderError

RTL, PORTS, MEMORY_IMAGE = "rtl", "ports.json", "memory.bin"


def project_files(code: Code, name: str, dram_port_bits: int) -> dict[str, bytes]:
    if (
        not isinstance(name, str)
        or not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII)
        or name in KEYWORDS
    ):
        raise FolderError(
            f"{name!r} cannot name a Verilog module: start with a letter, use up to 64 letters, "
            "digits and underscores, and avoid keywords"
        )
    printed, program = _renamed(code.files("verilog"), name), code.program
    layout = json.loads(printed.pop(LAYOUT))

    def described(kind: str, specs: tuple[TensorSpec, ...]) -> list[dict[str, Any]]:
        return [
            {
                "name": spec.name,
                "port": f"{kind}{number}",
                "dtype": spec.dtype,
                "shape": list(spec.shape),
                "axes": list(spec.axes),
                "lanes": layout[f"{kind}{number}"]["lanes"],
            }
            for number, spec in enumerate(specs)
        ]

    ports: dict[str, Any] = {
        "top": name,
        "inputs": described("in", program.inputs),
        "outputs": described("out", program.outputs),
    }
    files = {f"{RTL}/{file}": text.encode() for file, text in printed.items()}
    if program.faults:
        codes = dict(enumerate(program.faults, 1))
        ports["fault"] = {"port": "fault", "bits": FAULT_BITS, "codes": codes}
    if program.memories:
        size = max(memory.base + memory.beats * memory.beat_bytes for memory in program.memories)
        ports["memory"] = {
            "interface": "avalon",
            "data_bits": dram_port_bits,
            "bytes": size,
            "image": MEMORY_IMAGE,
        }
        files[MEMORY_IMAGE] = _memory_image(program)
    return files | {PORTS: json.dumps(ports, indent=1).encode() + b"\n"}


def _renamed(files: Mapping[str, str], name: str) -> dict[str, str]:
    """Every module and memory image is named as its file, which starts with the top module's name.
    Comments, which hold names from the model, stay as they are."""
    stems = {file.partition(".")[0] for file in files}

    def renamed(text: str) -> str:
        return re.sub(
            rf"//.*|\b{NAME}\w*",
            lambda found: name + found[0].removeprefix(NAME) if found[0] in stems else found[0],
            text,
        )

    return {renamed(file): renamed(x) if file.endswith(".v") else x for file, x in files.items()}


def rtl_files(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """Those of an export's files that lie in `rtl/`, by their names there."""
    folder = f"{RTL}/"
    return {n.removeprefix(folder): data for n, data in files.items() if n.startswith(folder)}


def _memory_image(program: Program) -> bytes:
    """What DRAM must hold from address 0 on: the weights. Spills need no first value."""
    image = bytearray()
    for memory in program.memories:
        if memory.data is not None:
            image += bytes(memory.base - len(image)) + memory.data.tobytes()
    return bytes(image)
