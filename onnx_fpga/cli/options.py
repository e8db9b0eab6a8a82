"""The options that several commands share."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from pathlib import Path

from onnx_fpga.cli.arrays import read_constant
from onnx_fpga.design import Design, compile, load
from onnx_fpga.errors import InputError, InvalidShapeError, ScheduleError
from onnx_fpga.hardware.boards import BOARDS
from onnx_fpga.hardware.targets import TARGETS
from onnx_fpga.ir.types import Array
from onnx_fpga.runtime.runners import RUNNERS

_COMPILE_OPTIONS = (
    "board",
    "target",
    "dsps",
    "cycles",
    "fps",
    "latency_ns",
    "clock_mhz",
    "schedule",
)


def add_bindings(parser: _ActionsContainer) -> None:
    parser.add_argument(
        "--shape",
        action="append",
        type=_shape,
        default=[],
        metavar="NAME=1,3,224,224",
        help="an input's shape; repeat it for each input that needs one",
    )
    parser.add_argument(
        "--constant",
        action="append",
        type=_constant,
        default=[],
        metavar="NAME=VALUE",
        help="fix an input that is a setting to a number, a list or an .npy file; repeatable",
    )
    parser.add_argument(
        "--state",
        action="append",
        type=_pair,
        default=[],
        metavar="INPUT=OUTPUT",
        help="feed an input with an output of the frame before, starting from zero; repeatable",
    )


def add_design(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file, or the folder of a saved design")
    group = parser.add_argument_group("compiling an ONNX file")
    group.add_argument("--board", help=f"one of {', '.join(BOARDS)} (default: pac_s10)")
    group.add_argument(
        "--target", choices=list(TARGETS), help="how it becomes hardware (default: opencl)"
    )
    group.add_argument("--dsps", type=int, help="the fastest design within this many DSP blocks")
    group.add_argument("--cycles", type=int, help="the smallest within this many cycles a frame")
    group.add_argument("--fps", type=float, help="the smallest with this many frames a second")
    group.add_argument("--latency-ns", type=float, help="the smallest that answers in this time")
    group.add_argument(
        "--clock-mhz", type=float, help="the clock rate to build for (default: the board's lowest)"
    )
    group.add_argument("--schedule", metavar="FILE", help="layers' choices, as in schedule.json")
    add_bindings(group)


def add_inputs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="an .npz of named arrays, NAME=FILE.npy, or .npy files in the model's order",
    )


def add_runner(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--runner", choices=RUNNERS, help="default: the emulator if installed, else the simulator"
    )


def shapes(options: Namespace) -> dict[str, list[int]] | None:
    found: dict[str, list[int]] = {}
    for name, shape in options.shape:
        if found.setdefault(name, shape) != shape:
            raise InvalidShapeError(f"--shape gives {name!r} two shapes; keep one")
    return found or None


def constants(options: Namespace) -> dict[str, Array]:
    found: dict[str, str] = {}
    for name, text in options.constant:
        if found.setdefault(name, text) != text:
            raise InputError(f"--constant gives {name!r} two values; keep one")
    return {name: read_constant(name, text) for name, text in found.items()}


def state(options: Namespace) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, output in options.state:
        if found.setdefault(name, output) != output:
            raise InputError(f"--state gives {name!r} two outputs; keep one")
    return found


def design(options: Namespace, bitstream: Path | None = None) -> Design:
    """Compiles the model, or loads the saved design, that `add_design`'s options name."""
    given = {k: v for k, v in vars(options).items() if k in _COMPILE_OPTIONS and v is not None}
    if not options.model.is_dir():
        given |= {"constants": constants(options), "state": state(options)}
        return compile(options.model, shapes=shapes(options), **given)
    if unused := [
        *given,
        *(key for key in ("shape", "constant", "state") if getattr(options, key)),
    ]:
        flag = unused[0].replace("_", "-")
        raise ScheduleError(
            f"{options.model} is already compiled, so --{flag} cannot apply; give the ONNX "
            "file instead"
        )
    return load(options.model, bitstream)


def _constant(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"(.+?)=(.+)", text, re.DOTALL)):
        raise ArgumentTypeError(f"{text!r} is not like rate=16000 or mask=mask.npy")
    return match[1], match[2]


def _pair(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"(.+?)=(.+)", text, re.DOTALL)):
        raise ArgumentTypeError(f"{text!r} is not like h=hn")
    return match[1], match[2]


def _shape(text: str) -> tuple[str, list[int]]:
    if not (match := re.fullmatch(r"(.+)=\[?((?:-?\d+ *[,x] *)*-?\d+)?\]?", text)):
        raise ArgumentTypeError(f"{text!r} is not like image=1,3,224,224")
    return match[1], [int(size) for size in re.findall(r"-?\d+", match[2] or "")]
