"""The files of a saved design."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from onnx_fpga.codegen.code import Code
from onnx_fpga.codegen.opencl.language import SOURCE
from onnx_fpga.codegen.program import Program
from onnx_fpga.codegen.simulator.language import SOURCE as C_SOURCE
from onnx_fpga.compiler import Compiled
from onnx_fpga.reporting.report import Report
from onnx_fpga.saving import format_1
from onnx_fpga.saving.folder import Folder
from onnx_fpga.saving.records import json_bytes, restore
from onnx_fpga.synthesis.aoc import REPORT, build_script

FORMAT = 2
_PROGRAM, _SDFG, _WEIGHTS = "program.json", "design.sdfg", "weights-{}.npy"
# The runners' sources are saved as they were printed: a bitstream is tied to its OpenCL, and a
# run need not wait for DaCe.
_SOURCES = {1: {"opencl": SOURCE}, 2: {"opencl": SOURCE, "simulator": C_SOURCE}}


class SavedCode(Code):
    def __init__(
        self, version: int, program: Program, sdfg: bytes, sources: Mapping[str, str]
    ) -> None:
        super().__init__()
        self.version, self._program, self._sdfg, self._sources = version, program, sdfg, sources

    @property
    def program(self) -> Program:
        return self._program

    @property
    def sdfg_json(self) -> bytes:
        return self._sdfg

    def new_sdfg(self) -> Any:
        from onnx_fpga.codegen.sdfg.files import sdfg_from_json

        if self.version == 1:
            format_1.register_node()
        return sdfg_from_json(self._sdfg)

    def _generate(self, language: str, name: str) -> dict[str, str]:
        if file := _SOURCES[self.version].get(language):
            return {file: self._sources[file]}
        if self.version == 1:
            return format_1.respelled(self.source, self.program, language)
        return super()._generate(language, name)


def design_folder(path: Path) -> Folder:
    return Folder(path, "onnx_fpga design", FORMAT)


def write_design(path: Path, design: Compiled) -> None:
    code, program, files = design.code, design.code.program, {}
    # A design of format 1 has no typed kernels, so it stays in that format.
    version = code.version if isinstance(code, SavedCode) else FORMAT
    for language, name in _SOURCES[version].items():
        files[name] = code.files(language)[name].encode()
    for number, memory in enumerate(program.memories):
        if memory.data is not None:
            np.save(stream := io.BytesIO(), memory.data, allow_pickle=False)
            files[_WEIGHTS.format(number)] = stream.getvalue()
    layout = asdict(
        replace(program, memories=tuple(replace(m, data=None) for m in program.memories))
    )
    files |= {
        # schedule.json is the user's to edit, so the design keeps its own copy.
        _PROGRAM: json_bytes({**layout, "schedule": design.schedule}),
        "schedule.json": json_bytes(design.schedule),
        REPORT: json_bytes(design.report.to_dict()),
        _SDFG: code.sdfg_json,
        "build.sh": build_script(program, design.report.board).encode(),
    }
    design_folder(path).write(files, version)


def read_design(path: Path) -> Compiled:
    folder = design_folder(path)
    version, listed = folder.manifest()
    try:
        layout = json.loads(folder.read(_PROGRAM))
        for number, memory in enumerate(layout["memories"]):
            if (name := _WEIGHTS.format(number)) in listed:
                memory["data"] = np.load(io.BytesIO(folder.read(name)), allow_pickle=False)
        sources = {name: folder.read(name).decode() for name in _SOURCES[version].values()}
        code = SavedCode(version, restore(Program, layout), folder.read(_SDFG), sources)
        report = restore(Report, json.loads(folder.read(REPORT)))
        if version == 1:
            report = replace(report, board=format_1.with_tool_names(report.board))
        return Compiled(report, layout["schedule"], code)
    except (ValueError, LookupError, TypeError) as error:
        raise folder.damaged(f"its files do not describe a design ({error})") from None
