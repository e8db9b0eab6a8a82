"""Built kernels, kept in the user's cache folder and shared between processes."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

from onnx_fpga.errors import RunnerError
from onnx_fpga.progress import waiting


def cache_folder() -> Path:
    return Path(os.environ.get("ONNX_FPGA_CACHE") or platformdirs.user_cache_dir("onnx_fpga"))


def cached_build(suffix: str, recipe: str, build: Callable[[Path], None]) -> Path:
    """The file that `build` writes, which must depend on nothing but the text `recipe`."""
    path = cache_folder().absolute() / (hashlib.sha256(recipe.encode()).hexdigest()[:32] + suffix)
    if path.exists():
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"), tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            if not path.exists():
                with waiting("Building the kernels"):
                    build(draft := Path(scratch) / path.name)
                draft.replace(path)
    except OSError as error:
        raise RunnerError(
            f"cannot write to the build cache: {error}. Set ONNX_FPGA_CACHE to a writable folder"
        ) from None
    return path
