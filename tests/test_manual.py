"""The manual keeps up with the code."""

import re
from dataclasses import fields
from pathlib import Path

import onnx_fpga
from onnx_fpga.cli import COMMANDS
from onnx_fpga.options import Options

DOCS = Path(__file__).resolve().parents[1] / "docs"


def listed(page, pattern):
    """What matches in the page's headings, and in the first column of its tables."""
    cells = re.findall(r"^(?:\| [^|]+|#+ .+)", (DOCS / page).read_text("utf-8"), re.MULTILINE)
    return set(re.findall(pattern, " ".join(cells)))


def test_the_api_page_lists_every_public_name():
    assert set(onnx_fpga.__all__) <= listed("api.md", r"`(\w+)")
    assert {option.name for option in fields(Options)} <= listed("api.md", r"`(\w+)")
    members = {name for name in dir(onnx_fpga.Design) if not name.startswith("_")}
    assert listed("api.md", r"`design\.(\w+)") == members


def test_the_command_line_page_lists_every_command():
    assert {module.__name__.rpartition(".")[2] for module in COMMANDS} <= listed(
        "cli.md", r"`(\w+)"
    )
