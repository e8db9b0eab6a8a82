"""The files of a saved design."""

import io
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from onnx_fpga.codegen.blueprint import Blueprint
from onnx_fpga.codegen.code import Code
from onnx_fpga.codegen.opencl.language import SOURCE
from onnx_fpga.codegen.opencl.script import build_script
from onnx_fpga.codegen.program import Program
from onnx_fpga.codegen.simulator.language import SOURCE as C_SOURCE
from onnx_fpga.compiler import Compiled
from onnx_fpga.errors import UnsupportedError
from onnx_fpga.kernel.records import kernel_from_json, kernel_to_json
from onnx_fpga.kernel.rules import BrokenPromise
from onnx_fpga.migrations.designs import upgrade
from onnx_fpga.reporting.report import Report
from onnx_fpga.saving.folder import Folder
from onnx_fpga.saving.records import json_bytes, restore

FORMAT = 3
REPORT, _PROGRAM, _KERNELS = "report.json", "program.json", "kernels.json"
_WEIGHTS = "weights-{}.npy"
# These are for people and their tools. A design never reads them back.
_SCHEDULE, _SCRIPT = "schedule.json", "build.sh"
# Code is saved as it was printed, since the report and any bitstream hold for that very text.
# A language has either one file or a folder.
_PLACES = {"opencl": SOURCE, "simulator": C_SOURCE, "verilog": "rtl/", "sycl": "oneapi/"}


class SavedCode(Code):
    """A language that the folder lacks is printed from the saved kernels."""

    def __init__(self, program: Program, files: Mapping[str, Any]) -> None:
        super().__init__()
        self._program, self._blueprint = program, files[_KERNELS]
        for language, place in _PLACES.items():
            own = {Path(n).name: data.decode() for n, data in files.items() if _is_in(n, place)}
            if own:
                self._files[language] = own

    @property
    def program(self) -> Program:
        return self._program

    @cached_property
    def blueprint(self) -> Blueprint:
        records = self._blueprint["kernels"]
        kernels = {family: kernel_from_json(nodes) for family, nodes in records.items()}
        return replace(restore(Blueprint, self._blueprint | {"kernels": {}}), kernels=kernels)

    def _generate(self, language: str) -> dict[str, str]:
        try:
            return super()._generate(language)
        except BrokenPromise as error:
            raise UnsupportedError(
                f"this design was saved by an earlier release, and its {language} would give wrong "
                "answers; compile the model again"
            ) from error


def _is_in(name: str, place: str) -> bool:
    return name.startswith(place) if place.endswith("/") else name == place


def design_folder(path: Path) -> Folder:
    return Folder(path, "onnx_fpga design", FORMAT)


def write_design(path: Path, design: Compiled) -> None:
    from onnx_fpga.codegen.sdfg.files import sdfg_file

    code, program, blueprint = design.code, design.code.program, design.code.blueprint
    files: dict[str, bytes] = {}
    languages = {"opencl", "simulator", design.report.target}
    # Without typed kernels, no language can be printed again.
    for language in languages if blueprint.kernels else {*languages, "sycl"}:
        folder = "".join(_PLACES[language].rpartition("/")[:2])
        files |= {folder + name: text.encode() for name, text in code.files(language).items()}
    for number, memory in enumerate(program.memories):
        if memory.data is not None:
            np.save(stream := io.BytesIO(), memory.data, allow_pickle=False)
            files[_WEIGHTS.format(number)] = stream.getvalue()
    memories = tuple(replace(memory, data=None) for memory in program.memories)
    layout = asdict(replace(program, memories=memories))
    records = {family: kernel_to_json(kernel) for family, kernel in blueprint.kernels.items()}
    files |= {
        # schedule.json is the user's to edit, so the design keeps its own copy.
        _PROGRAM: json_bytes({**layout, "schedule": design.schedule}),
        _KERNELS: json_bytes(vars(blueprint) | {"kernels": records}, indent=None),
        REPORT: json_bytes(design.report.to_dict()),
        _SCHEDULE: json_bytes(design.schedule),
        _SCRIPT: build_script(program, design.report.board).encode(),
        "design.sdfg": sdfg_file(blueprint),
    }
    design_folder(path).write(dict(sorted(files.items())))


def read_design(path: Path) -> Compiled:
    folder = design_folder(path)
    version, files = folder.read(but=(_SCHEDULE, _SCRIPT))
    try:
        content: dict[str, Any] = dict(files)
        content |= {n: json.loads(files[n]) for n in (_PROGRAM, _KERNELS, REPORT) if n in files}
        upgrade(content, version)
        layout = content[_PROGRAM]
        for number, memory in enumerate(layout["memories"]):
            if data := content.get(_WEIGHTS.format(number)):
                memory["data"] = np.load(io.BytesIO(data), allow_pickle=False)
        code = SavedCode(restore(Program, layout), content)
        return Compiled(restore(Report, content[REPORT]), layout["schedule"], code)
    except (ValueError, LookupError, TypeError) as error:
        raise folder.damaged(f"its files do not describe a design ({error})") from None
