"""Counts what Quartus would take of a Cyclone V, from exported Verilog and not from our estimate.

Yosys only elaborates the design. The rules are those that public fits follow: no two lone
products share a DSP block, and a memory takes the deepest shape of M10K that it fills.
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

_YOSYS = "import sys; from pyosys import libyosys as y; y.run_pass(sys.argv[1], y.Design())"
_M10K_WIDTHS = {256: 40, 512: 20, 1024: 10, 2048: 5, 4096: 2, 8192: 1}


def elaborated(folder, top):
    """The cells of the flattened design, with their numeric parameters as numbers."""
    sources = " ".join(sorted(path.name for path in folder.glob("*.v")))
    with tempfile.TemporaryDirectory() as scratch:
        netlist = Path(scratch, "netlist.json")
        script = (
            f"read_verilog -defer {sources}; hierarchy -top {top}; proc; flatten; opt_expr; "
            f"wreduce; opt_clean; memory_collect; write_json -compat-int {netlist}"
        )
        subprocess.run(
            [sys.executable, "-c", _YOSYS, script],
            cwd=folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )
        return list(json.loads(netlist.read_bytes())["modules"][top]["cells"].values())


def dsp_blocks(cells):
    blocks, small_products = 0, set()
    for cell in (cell for cell in cells if cell["type"] == "$mul"):
        widths = cell["parameters"]["A_WIDTH"], cell["parameters"]["B_WIDTH"]
        blocks += math.prod(math.ceil(width / 27) for width in widths)
        if max(widths) <= 18:
            small_products.add(cell["connections"]["Y"][0])
    sums = (cell["connections"] for cell in cells if cell["type"] == "$add")
    return blocks - sum({own["A"][0], own["B"][0]} <= small_products for own in sums)


def memories(cells):
    """Each one's style, width, depth, and whether it is a ROM."""
    for cell in (cell for cell in cells if cell["type"] == "$mem_v2"):
        sizes, is_rom = cell["parameters"], not cell["parameters"]["WR_PORTS"]
        style = cell["attributes"]["romstyle" if is_rom else "ramstyle"].split(",")[0]
        yield style, sizes["WIDTH"], sizes["SIZE"], is_rom


def ram_blocks(cells):
    blocks = 0
    for style, width, depth, is_rom in memories(cells):
        left = 2 ** math.ceil(math.log2(depth)) if is_rom else depth
        while style == "M10K" and left > 0:
            shape = next((words for words in _M10K_WIDTHS if words >= left), 8192)
            blocks, left = blocks + math.ceil(width / _M10K_WIDTHS[shape]), left - shape
    return blocks
