"""The options that several commands share."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Collection
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from onnx_fpga.cli.arrays import read_constant
from onnx_fpga.design import Design, compile, load
from onnx_fpga.errors import InputError, ScheduleError
from onnx_fpga.options import Options
from onnx_fpga.runtime.runners import RUNNERS


def _pair(example: str, text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"(.+?)=(.+)", text, re.DOTALL)):
        raise ArgumentTypeError(f"{text!r} is not like {example}")
    return match[1], match[2]


def _shape(text: str) -> tuple[str, list[int]]:
    if not (match := re.fullmatch(r"(.+)=\[?((?:-?\d+ *[,x] *)*-?\d+)?\]?", text)):
        raise ArgumentTypeError(f"{text!r} is not like image=1,3,224,224")
    return match[1], [int(size) for size in re.findall(r"-?\d+", match[2] or "")]


# The options that map names to values. Their flags give one name at a time.
_BY_NAME: dict[str, tuple[str, str, Any]] = {
    "shapes": ("--shape", "NAME=1,3,224,224", _shape),
    "constants": ("--constant", "NAME=VALUE", partial(_pair, "rate=16000 or mask=mask.npy")),
    "state": ("--state", "INPUT=OUTPUT", partial(_pair, "h=hn")),
}


def _flag(option: str) -> str:
    return _BY_NAME[option][0] if option in _BY_NAME else "--" + option.replace("_", "-")


def add_options(parser: ArgumentParser, but: Collection[str] = ()) -> None:
    group = parser.add_argument_group("compiling an ONNX file")
    for option in fields(Options):
        name, meaning, settings = option.name, option.metadata["meaning"], option.metadata["flag"]
        if name in _BY_NAME:
            _, form, read = _BY_NAME[name]
            meaning += "; repeatable"
            settings = {"action": "append", "metavar": form, "type": read}
        if settings and name not in but:
            group.add_argument(_flag(name), dest=name, help=meaning, **settings)


def add_design(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file, or the folder of a saved design")
    add_options(parser)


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


def given(arguments: Namespace) -> dict[str, Any]:
    """The options that the flags set, as `compile` takes them."""
    values = {option.name: getattr(arguments, option.name, None) for option in fields(Options)}
    found = {name: value for name, value in values.items() if value is not None}
    for option in _BY_NAME.keys() & found.keys():
        pairs, found[option] = found[option], {}
        for name, value in pairs:
            if found[option].setdefault(name, value) != value:
                what = "shapes" if option == "shapes" else "values"
                raise InputError(f"{_flag(option)} gives {name!r} two {what}; keep one")
    for name, text in found.get("constants", {}).items():
        found["constants"][name] = read_constant(name, text)
    return found


def design(arguments: Namespace, bitstream: Path | None = None) -> Design:
    """Compiles the model, or loads the saved design, that `add_design`'s arguments name."""
    if not arguments.model.is_dir():
        return compile(arguments.model, **given(arguments))
    for option in given(arguments):
        raise ScheduleError(
            f"{arguments.model} is already compiled, so {_flag(option)} cannot apply; give the "
            "ONNX file instead"
        )
    return load(arguments.model, bitstream)
