"""The generated Tcl runs under tclsh against stubs, and names only what the Verilog has."""

import re
import shutil
import subprocess
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pytest
from models import make_model, parse_model
from onnx import helper
from rtl_designs import int8_network, to_verilog

import onnx_fpga
from onnx_fpga import Board, Pins
from onnx_fpga.runtime.rtl.verilator import find_verilator

needs_tcl = pytest.mark.skipif(not shutil.which("tclsh"), reason="needs tclsh")
AWKWARD = 'a"b} [exit 3] $x {\nexit 4\n*/ `y | \\'
OWN_PINS = Pins(clock="PIN_A7", clock_mhz=25, rx="b1", tx="C2", io_standard="1.8 V", baud=1_000_000)
OWN = Board(AWKWARD, 9000, 20, 100, 1, family="Cyclone V", part="5CEBA2F17C8", pins=OWN_PINS)


def awkward_model():
    nodes = [helper.make_node("Neg", [AWKWARD], [f"{AWKWARD}!"], AWKWARD)]
    model = make_model(nodes, {AWKWARD: (1, 3)}, [f"{AWKWARD}!"])
    model.graph.name = AWKWARD
    return model


def in_dram():
    model = parse_model("g (float[1, 4] x) => (y) { [m] y = MatMul(x, w) }", w=(4, 2))
    return to_verilog(model, board="de10_nano", schedule={"layers": {"m": {"weights": "dram"}}})


DESIGNS = {
    "pins": lambda: to_verilog(int8_network(), board="de10_nano", dsps=16),
    "no pins": lambda: to_verilog(int8_network(), board="atum_a3_nano", dsps=16),
    "no part": lambda: to_verilog(awkward_model(), board=Board("mine", 9000, 20, 100, 1), cycles=3),
    "awkward": lambda: to_verilog(awkward_model(), board=OWN, cycles=3),
    "dram": in_dram,
}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folders = {case: tmp_path_factory.mktemp("export") for case in DESIGNS}
    for case, folder in folders.items():
        DESIGNS[case]().export_verilog(folder, "net", bench=case == "awkward")
    return folders


def run_tcl(script):
    command = ["tclsh", Path(__file__).with_name("stubs.tcl"), script.name]
    done = subprocess.run(command, cwd=script.parent, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    told = defaultdict(list)
    for key, *values in (line.split("\t") for line in done.stdout.splitlines()):
        told[key].append(values[0] if len(values) == 1 else tuple(values))
    return told


def ports_of(top, sources):
    """The direction and width of each port. The listed files alone must make a clean design."""
    # A top level has no reset but its registers' first values, which newer versions warn of.
    flags = "--lint-only -Wall -Wno-fatal --default-language 1364-2001 --top-module"
    command = [find_verilator().program, *flags.split(), top, *sources]
    linted = subprocess.run(command, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stderr
    assert set(re.findall(r"%Warning-(\w+)", linted.stderr)) <= {"PROCASSINIT"}, linted.stderr
    (text,) = (path.read_text() for path in sources if path.stem == top)
    header = re.search(rf"^module {top} ?\((.*?)\);", text, re.M | re.S)[1]
    declared = re.findall(r"(input|output) (?:wire|reg) (?:\[(\d+):0\] )?(\w+)", header)
    return {name: (way.title(), str(int(high or 0) + 1)) for way, high, name in declared}


@needs_tcl
@pytest.mark.parametrize("case", DESIGNS)
def test_a_component_has_its_modules_ports_and_files(exports, case):
    folder = exports[case]
    scripts = sorted(folder.rglob("*.tcl"))
    assert [s.name for s in scripts] == ["net_hw.tcl", *["net_mapped_hw.tcl"] * (case != "dram")]
    for script in scripts:
        told = run_tcl(script)
        files = [folder / path for path in told["QUARTUS_SYNTH"]]
        assert set(folder.glob("rtl/*")) <= set(files)
        assert told["SIM_VERILOG"] == told["QUARTUS_SYNTH"]
        ports = ports_of(told["TOP_LEVEL"][0], [path for path in files if path.suffix == ".v"])
        assert {name: (way, bits) for name, way, bits in told["port"]} == ports


@needs_tcl
@pytest.mark.parametrize("case", DESIGNS)
def test_a_project_places_every_port_and_times_its_clock(exports, case):
    project = exports[case] / "quartus"
    assert (project / "net.qpf").read_text() == 'PROJECT_REVISION = "net"\n'
    told, timing = run_tcl(project / "net.qsf"), run_tcl(project / "net.sdc")
    (top,) = told["TOP_LEVEL_ENTITY"]
    ports = ports_of(top, [project / path for path in told["VERILOG_FILE"]])
    assert set(timing["timed"]) <= set(ports)
    assert len(told["DEVICE"]) == len(told["FAMILY"]) == (case != "no part")
    placed = {
        "pins": {"clk": "PIN_V11", "reset_n": "PIN_AH17", "rx": "PIN_V12", "tx": "PIN_E8"},
        "awkward": {"clk": "PIN_A7", "rx": "PIN_B1", "tx": "PIN_C2"},
    }.get(case, {})
    assert dict(told["pin"]) == placed
    if placed:
        assert dict(told["IO_STANDARD"]).keys() == placed.keys() == ports.keys()
    else:
        assert dict(told["VIRTUAL_PIN"]).keys() == ports.keys() - {"clk"}
    period = {"pins": "20.0", "awkward": "40.0", "no part": "5.0"}.get(case, "10.0")
    assert timing["clock"] == [("clk", period)]


@needs_tcl
def test_names_stay_text(exports):
    folder = exports["awkward"]
    (description,) = run_tcl(folder / "net_hw.tcl")["DESCRIPTION"]
    assert unquote(description) == f"Computes {AWKWARD}!"
    for path in filter(Path.is_file, folder.rglob("*")):
        assert not re.search(r"^exit|`y", path.read_text(), re.M) or path.suffix == ".json"
    subprocess.run(["cc", "-fsyntax-only", "-Wall", "-Werror", *folder.glob("*/*.c")], check=True)


@pytest.mark.parametrize(
    ("thing", "change", "message"),
    [
        (OWN, {"part": "5CE [exit]"}, "part is"),
        (OWN, {"family": 'V"\nexit'}, "family is"),
        (OWN, {"family": None, "part": None}, "family is None"),
        (OWN, {"pins": {"clock": "A1"}}, "must be an onnx_fpga.Pins"),
        (OWN_PINS, {"rx": "A1; exit"}, "the pin rx"),
        (OWN_PINS, {"rx": "pin_c2"}, "a pin of their own"),
        (OWN_PINS, {"io_standard": "$x"}, "io_standard is"),
        (OWN_PINS, {"baud": 0}, "positive"),
        (OWN_PINS, {"baud": 3_000_000}, "cannot make 3000000 baud"),
    ],
)
def test_a_board_that_cannot_be_built_is_refused(thing, change, message):
    with pytest.raises(onnx_fpga.Error, match=message):
        replace(thing, **change)


def test_a_saved_design_keeps_its_pins(tmp_path):
    DESIGNS["awkward"]().save(tmp_path)
    assert onnx_fpga.load(tmp_path).report().board == OWN


def test_an_export_leaves_no_wrapper_of_the_one_before(tmp_path):
    DESIGNS["awkward"]().export_verilog(tmp_path, bench=False)
    in_dram().export_verilog(tmp_path, bench=False)
    assert not [*tmp_path.glob("board/*"), *tmp_path.glob("driver/*")]
