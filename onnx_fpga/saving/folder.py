"""A folder of generated files with a manifest, which a save replaces all at once.

Users work in these folders, so the folder itself and every file that is not ours stay in place.
A save writes a draft inside it, and renames the draft to `.incoming`. That rename is the moment of
change, since our readers look in `.incoming` first. All old files then go before any new one moves
up, so that other readers too never find some of each.
"""

import hashlib
import itertools
import json
import os
import shutil
import uuid
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from onnx_fpga.errors import FolderError
from onnx_fpga.saving.records import json_bytes

MANIFEST = "manifest.json"
_DRAFT, _INCOMING, _LOCK = ".onnx_fpga-draft", ".onnx_fpga-incoming", ".onnx_fpga-lock"


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FolderError(f"cannot write to {path}: {error.strerror or error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write. Only once it is whole does it take the place of the file."""
    with writing_to(path):
        place = Path(os.path.realpath(path))
        if place.exists() and not place.is_file():
            yield path  # A pipe or a device holds nothing to lose, and must stay what it is.
            return
        draft = place.with_name(f".onnx_fpga-{uuid.uuid4().hex}{path.suffix}")
        try:
            yield draft
            if not draft.exists():
                return
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            if place.exists():
                shutil.copymode(place, draft)
            draft.replace(place)
        finally:
            draft.unlink(missing_ok=True)


@dataclass(frozen=True)
class Folder:
    """`kind` says what the folder holds. `version` is the newest format that we know."""

    path: Path
    kind: str
    version: int

    def manifest(self) -> tuple[int, dict[str, str]]:
        """The format, and each file's checksum. Its names never become paths."""
        if not self._locate(MANIFEST).is_file():
            state = f"has no {MANIFEST}" if self.path.is_dir() else "is not a folder"
            raise FolderError(f"{self.path} {state}, so it is not an {self.kind}; check the path")
        try:
            manifest = json.loads(self._read(MANIFEST))
            if manifest["kind"] != self.kind:
                raise FolderError(f"{self.path} is not an {self.kind}; check the path")
            if manifest["format"] > self.version:
                raise FolderError(
                    f"{self.path} has format {manifest['format']}, and this onnx_fpga knows "
                    f"formats up to {self.version}; upgrade onnx_fpga"
                )
            return manifest["format"], dict(manifest["files"])
        except (ValueError, LookupError, TypeError, RecursionError):
            raise self.damaged(f"{MANIFEST} is not the manifest of an {self.kind}") from None

    def read(self, but: Collection[str] = ()) -> tuple[int, dict[str, bytes]]:
        """The format, and the files that were saved, each checked against its checksum."""
        version, sums = self.manifest()
        files = {name: self._read(name) for name in sorted(self._ours(sums)) if name not in but}
        for name in (name for name in sums if name not in but):
            if name not in files or checksum(files[name]) != sums[name]:
                raise self.damaged(f"{name} is missing, or has changed since it was saved")
        return version, files

    def _ours(self, names: Collection[str]) -> set[str]:
        """Those of the names that are files in the folder, or in a save that was cut short."""
        places = self.path, self.path / _INCOMING
        found = ((x, path) for x in places for depth in ("*", "*/*") for path in x.glob(depth))
        return {path.relative_to(place).as_posix() for place, path in found} & set(names)

    def damaged(self, cause: str) -> FolderError:
        return FolderError(
            f"{self.path} is damaged: {cause}. Copy it again, or compile the model to a new folder"
        )

    def write(self, files: Mapping[str, bytes]) -> None:
        sums = {name: checksum(data) for name, data in files.items()}
        manifest = json_bytes({"kind": self.kind, "format": self.version, "files": sums})
        with writing_to(self.path):
            self._earlier_files()  # Refuses before anything is written, the lock included.
            self.path.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path / _LOCK):
                self.finish_save()
                earlier, draft = self._earlier_files(), self.path / _DRAFT
                shutil.rmtree(draft, ignore_errors=True)
                try:
                    _write_durably(draft, {**files, MANIFEST: manifest})
                    self._keep_edits(earlier, sums)
                    draft.rename(self.path / _INCOMING)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
                self.finish_save()

    def finish_save(self) -> None:
        """Moves the files of the latest save into place, if it was cut short or is under way."""
        if not (incoming := self.path / _INCOMING).is_dir():
            return
        names = [path.relative_to(incoming) for path in incoming.rglob("*") if path.is_file()]
        if (incoming / MANIFEST).exists() and (self.path / MANIFEST).exists():
            self._remove_outdated(json.loads((self.path / MANIFEST).read_bytes())["files"])
        for name in names:
            (self.path / name).unlink(missing_ok=True)
        # The manifest comes last, so that it marks a folder that is whole.
        for name in sorted(names, key=lambda name: name == Path(MANIFEST)):
            (self.path / name).parent.mkdir(exist_ok=True)
            (incoming / name).replace(self.path / name)
        shutil.rmtree(incoming)

    def _remove_outdated(self, earlier: Mapping[str, str]) -> None:
        """Those of an earlier save's files that the latest lacks, unless they have been edited."""
        for name in self._ours(earlier.keys() - self.manifest()[1].keys()):
            if checksum((self.path / name).read_bytes()) == earlier[name]:
                (self.path / name).unlink()

    def _locate(self, name: str) -> Path:
        incoming = self.path / _INCOMING / name
        return incoming if incoming.exists() else self.path / name

    def _read(self, name: str) -> bytes:
        try:
            return self._locate(name).read_bytes()
        except OSError as error:
            raise self.damaged(f"cannot read {name} ({error.strerror})") from None

    def _earlier_files(self) -> dict[str, str]:
        if self._locate(MANIFEST).exists():
            return self.manifest()[1]
        if self.path.exists() and set(os.listdir(self.path)) - {_DRAFT, _LOCK}:
            raise FolderError(
                f"{self.path} holds files and is not an {self.kind}, so it is left as it is; "
                "choose a new or empty folder"
            )
        return {}

    def _keep_edits(self, earlier: Mapping[str, str], new: Mapping[str, str]) -> None:
        """Copies each edited file that the save will replace."""
        for name in sorted(self._ours(new)):
            if checksum((path := self.path / name).read_bytes()) in (earlier.get(name), new[name]):
                continue
            copies = (path.with_name(f"{path.name}.edited-{n}") for n in itertools.count(1))
            copy = shutil.copy(path, next(c for c in copies if not c.exists()))
            warnings.warn(f"{path} was edited; that version is kept as {copy}", stacklevel=5)


def _write_durably(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir()
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        mode = 0o777 if name.endswith(".sh") else 0o666
        with open(os.open(folder / name, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
