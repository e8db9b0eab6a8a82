"""Arrays in .npy and .npz files."""

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np

from onnx_fpga.errors import InputError
from onnx_fpga.ir.types import Array
from onnx_fpga.tools.saving.folder import writing_to


def read_inputs(arguments: Sequence[str], names: Sequence[str]) -> dict[str, Array]:
    """Each argument is NAME=FILE.npy, an .npz of named arrays, or an .npy for the next input."""
    feeds: dict[str, Array] = {}
    unnamed = []
    for argument in arguments:
        name = max((n for n in names if argument.startswith(f"{n}=")), key=len, default=None)
        if name is None and "=" in argument and not os.path.exists(argument):
            wanted = argument.partition("=")[0]
            raise InputError(f"there is no input {wanted!r}. The design takes {list(names)}")
        content = _read(argument if name is None else argument[len(name) + 1 :])
        if isinstance(content, dict) and name is not None:
            raise InputError(f"{argument} names one input, so it needs an .npy file")
        if not isinstance(content, dict) and name is None:
            unnamed.append(content)
            continue
        for key, array in (content if isinstance(content, dict) else {str(name): content}).items():
            if feeds.setdefault(key, array) is not array:
                raise InputError(f"input {key!r} is given twice")
    free = [name for name in names if name not in feeds]
    if len(unnamed) > len(free):
        raise InputError(f"there are more arrays than inputs. The design takes {list(names)}")
    return feeds | dict(zip(free, unnamed))


def _read(path: str) -> Array | dict[str, Array]:
    try:
        with open(path, "rb") as file:
            content = np.load(file, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else dict(content)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    except (
        ValueError,
        EOFError,
        MemoryError,
        SyntaxError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ):
        raise InputError(
            f"{path} is cut short, or is not an .npy or .npz file of numbers; write it with "
            "numpy.save or numpy.savez"
        ) from None


def check_output(path: Path, names: Sequence[str]) -> None:
    """Refuses, before a long run, a file that its results could not be written to."""
    if path.suffix not in (".npy", ".npz"):
        raise InputError(f"the output {path} must end in .npy or .npz")
    if path.suffix == ".npy" and len(names) != 1:
        raise InputError(f"the design has the outputs {list(names)}; write them to an .npz file")
    if not path.parent.is_dir():
        raise InputError(f"cannot write to {path}: its folder does not exist")


def write_outputs(path: Path, arrays: Mapping[str, Array]) -> None:
    """An earlier file is replaced only by a whole new one."""
    draft = path.with_name(f".{os.getpid()}{path.name}")
    with writing_to(path):
        try:
            if path.suffix == ".npy":
                np.save(draft, next(iter(arrays.values())))
            else:
                # numpy.savez cannot take an array that is called "file".
                with zipfile.ZipFile(draft, "w") as archive:
                    for name, array in arrays.items():
                        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                            np.save(member, array)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
