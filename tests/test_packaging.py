"""A wheel holds everything that the checkout runs with."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LINKED = "expansions", "transformations"


def build_wheel(folder):
    """Builds from a copy, since setuptools leaves files in the tree and reuses stale ones."""
    for name in ("onnx_fpga", *LINKED):
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=skipped)
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    offline = "--no-deps", "--no-build-isolation", "--no-index"
    subprocess.run([sys.executable, "-m", "pip", "wheel", *offline, "."], cwd=folder, check=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


def test_wheel_holds_the_linked_packages_and_data_files_and_nothing_else(tmp_path):
    with zipfile.ZipFile(build_wheel(tmp_path)) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    package = tmp_path / "onnx_fpga"
    files = (path for top in (".", *LINKED) for path in (package / top).rglob("*"))
    assert packed == {path.relative_to(tmp_path).as_posix() for path in files if path.is_file()}
    assert {f"onnx_fpga/{name}/__init__.py" for name in LINKED} <= packed
    assert {".c", ".h", ".cl", ".typed"} <= {Path(name).suffix for name in packed}
