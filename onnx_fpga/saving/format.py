"""The files of a saved design."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from onnx_fpga.report import Report
from onnx_fpga.runtime.program import Program
from onnx_fpga.saving.folder import Folder
from onnx_fpga.saving.records import json_bytes, restore
from onnx_fpga.synthesis.aoc import REPORT, SOURCE, build_script

FORMAT = 1
_PROGRAM, _SDFG, _WEIGHTS = "program.json", "design.sdfg", "weights-{}.npy"


@dataclass(frozen=True)
class SavedDesign:
    program: Program
    report: Report
    schedule: Mapping[str, Any]
    sdfg_json: bytes


def design_folder(path: Path) -> Folder:
    return Folder(path, "onnx_fpga design", FORMAT)


def write_design(path: Path, design: SavedDesign) -> None:
    program, weights = design.program, {}
    for number, memory in enumerate(program.memories):
        if memory.data is not None:
            np.save(stream := io.BytesIO(), memory.data, allow_pickle=False)
            weights[_WEIGHTS.format(number)] = stream.getvalue()
    layout = asdict(
        replace(program, memories=tuple(replace(m, data=None) for m in program.memories))
    )
    del layout["source"]
    files = {
        SOURCE: program.source.encode(),
        # schedule.json is the user's to edit, so the design keeps its own copy.
        _PROGRAM: json_bytes({**layout, "schedule": design.schedule}),
        "schedule.json": json_bytes(design.schedule),
        REPORT: json_bytes(design.report.to_dict()),
        _SDFG: design.sdfg_json,
        "build.sh": build_script(program, design.report.board).encode(),
    }
    design_folder(path).write(files | weights)


def read_design(path: Path) -> SavedDesign:
    folder = design_folder(path)
    listed = folder.checksums()
    try:
        layout = json.loads(folder.read(_PROGRAM))
        for number, memory in enumerate(layout["memories"]):
            if (name := _WEIGHTS.format(number)) in listed:
                memory["data"] = np.load(io.BytesIO(folder.read(name)), allow_pickle=False)
        program = restore(Program, {**layout, "source": folder.read(SOURCE).decode()})
        report = restore(Report, json.loads(folder.read(REPORT)))
        return SavedDesign(program, report, layout["schedule"], folder.read(_SDFG))
    except (ValueError, LookupError, TypeError) as error:
        raise folder.damaged(f"its files do not describe a design ({error})") from None
