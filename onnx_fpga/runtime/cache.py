"""Built kernels, kept in the user's cache folder and shared between processes."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock

from onnx_fpga.errors import RunnerError
from onnx_fpga.progress import waiting


def cache_folder() -> Path:
    return Path(os.environ.get("ONNX_FPGA_CACHE") or platformdirs.user_cache_dir("onnx_fpga"))


@contextmanager
def writing_to_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunnerError(
            f"cannot write to the build cache: {error}. Set ONNX_FPGA_CACHE to a writable folder"
        ) from None


def cached_build(suffix: str, recipe: str, build: Callable[[Path], None]) -> Path:
    """The file or folder that `build` writes, which must depend on nothing but the text `recipe`.

    A checksum lies beside it. A build that no longer matches is made again, since loading a
    library that was cut short kills the process.
    """
    path = cache_folder().absolute() / (hashlib.sha256(recipe.encode()).hexdigest()[:32] + suffix)
    seal = Path(f"{path}.sha256")
    if _is_intact(path, seal):
        return path
    with writing_to_cache():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"), tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            if not _is_intact(path, seal):
                with waiting("Building the kernels"):
                    build(draft := Path(scratch) / path.name)
                seal.write_bytes(_checksum(draft))
                if path.is_dir():
                    shutil.rmtree(path)
                path.unlink(missing_ok=True)
                draft.replace(path)
    return path


def _is_intact(path: Path, seal: Path) -> bool:
    try:
        return seal.read_bytes() == _checksum(path)
    except OSError:
        return False


def _checksum(path: Path) -> bytes:
    if path.is_dir():
        listing = (os.fsencode(entry.name) + _checksum(entry) for entry in sorted(path.iterdir()))
        return hashlib.sha256(b"/".join(listing)).hexdigest().encode()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()
