"""Finds Verilator, and builds a design and its test bench into one program."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from onnx_fpga.errors import RunnerError
from onnx_fpga.progress import waiting
from onnx_fpga.runtime.cache import cache_folder, cached_build, writing_to_cache

_HERE = Path(__file__).parent
_OLDEST, _FETCHED_VERSION = 5, "5.052"
_ADVICE = "Install Verilator 5 (Debian: verilator), and put it on PATH"
# A file that marks a fetch as finished.
_WHOLE = "fetched"
# Registers start at random, so that a missing reset shows. The dataflow optimiser would make each
# copy of a module differ, so that none could share its code.
_VERILATOR_FLAGS = (
    "--cc -O3 -fno-dfg -Wno-fatal -Wno-lint --x-assign fast --x-initial unique --no-timing"
)
# These passes only make a run faster.
_HASTY_FLAGS = "-fno-expand -fno-subst -fno-merge-cond -fno-reorder -fno-split -fno-life"
_CXX_FLAGS = "-std=c++17 -w -faligned-new -DVL_TIME_CONTEXT -DVM_COVERAGE=0 -DVM_SC=0"
PROGRAM = "bench"


@dataclass(frozen=True)
class Verilator:
    program: Path
    version: str
    include: Path


def _probe(program: str | Path | None) -> Verilator | None:
    def ask(*question: str) -> str:
        return subprocess.run(
            [str(program), *question], capture_output=True, text=True
        ).stdout.strip()

    if program is None or not Path(program).exists():
        return None
    version = re.match(r"Verilator (\d+)\.\d+", ask("--version"))
    if not version or int(version[1]) < _OLDEST:
        return None
    return Verilator(Path(program), version[0], Path(ask("--getenv", "VERILATOR_ROOT"), "include"))


def fetched_folder() -> Path:
    return cache_folder() / f"verilator-{_FETCHED_VERSION}"


@cache
def find_verilator(fetch: bool = True) -> Verilator:
    """The one on PATH or, failing that, conda-forge's, which is fetched once into the cache."""
    prefix = fetched_folder().resolve()
    if found := _probe(shutil.which("verilator")) or _fetched(prefix):
        return found
    if not fetch:
        raise RunnerError(f"the first RTL run fetches it from conda-forge. Or: {_ADVICE}")
    with writing_to_cache():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{prefix}.lock"):
            return _fetched(prefix) or _fetch(prefix)


def _fetched(prefix: Path) -> Verilator | None:
    return _probe(prefix / "bin" / "verilator_bin") if os.path.exists(prefix / _WHOLE) else None


def _fetch(prefix: Path) -> Verilator:
    print(f"Fetching Verilator {_FETCHED_VERSION} from conda-forge into {prefix}", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    with waiting("Fetching Verilator"), TemporaryDirectory(dir=prefix.parent) as downloads:
        arguments = [str(_HERE / "fetch.py"), _FETCHED_VERSION, str(prefix), downloads]
        done = subprocess.run([sys.executable, "-P", *arguments], capture_output=True, text=True)
    if not done.returncode:
        (prefix / _WHOLE).touch()
    if found := _fetched(prefix):
        return found
    cause = (done.stderr.strip().splitlines() or ["it does not run here"])[-1]
    raise RunnerError(f"cannot fetch Verilator from conda-forge ({cause}). {_ADVICE}")


def cxx_command() -> list[str]:
    try:
        command = shlex.split(os.environ.get("CXX") or "c++")
    except ValueError as error:
        raise RunnerError(f"CXX is not a command ({error}); mend it, or unset it") from None
    if not command or not shutil.which(command[0]):
        raise RunnerError("the RTL runner needs a C++ compiler: install g++ or clang, or set CXX")
    return [*command, *_CXX_FLAGS.split()]


def _run(command: Sequence[str | Path], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
    if done.returncode:
        raise RunnerError(
            f"{Path(command[0]).name} could not build the design:\n{done.stderr[:2000]}"
        )


def build_bench(files: Mapping[str, bytes], top: str, traces: bool, optimises: bool = True) -> Path:
    """A folder with `PROGRAM`, and the memory images that it reads from there. `files` may
    bring a `bench.cpp` of their own. Without `optimises`, the build is quick and the run slow."""
    verilator, files = find_verilator(), {"bench.cpp": (_HERE / "bench.cpp").read_bytes(), **files}
    include = verilator.include
    compiler = [
        *cxx_command(),
        f"-I{include}",
        f"-I{include / 'vltstd'}",
        f"-DVM_TRACE={int(traces)}",
    ]
    flags = [
        *_VERILATOR_FLAGS.split(),
        *["--trace"] * traces,
        "--top-module",
        top,
        "--prefix",
        "Vtop",
    ]
    recipe = "\n".join([verilator.version, *compiler, *flags])
    flags += [] if optimises else _HASTY_FLAGS.split()

    def build_runtime(target: Path) -> None:
        parts = ["verilated", "verilated_threads", *["verilated_vcd_c"] * traces]
        source = _together(target.with_suffix(".cpp"), [include / f"{part}.cpp" for part in parts])
        _run([*compiler, "-O1", "-c", source, "-o", target], target.parent)

    def build(target: Path) -> None:
        target.mkdir()
        work = target.parent
        for name, data in files.items():
            ((target if name.endswith(".mem") else work) / name).write_bytes(data)
        # Verilator must read its settings before the sources.
        sources = [name for suffix in (".vlt", ".v") for name in files if name.endswith(suffix)]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            runtime = pool.submit(cached_build, ".o", recipe, build_runtime)
            _run([verilator.program, *flags, "--Mdir", ".", *sources], work)
            units = _units(work, optimises)
            list(pool.map(lambda unit: _run([*compiler, unit[1], "-c", unit[0]], work), units))
        objects = [source.with_suffix(".o") for source, _ in units]
        _run([*compiler, *objects, runtime.result(), "-pthread", "-o", target / PROGRAM], work)

    listing = (f"{name}\n{data.decode()}" for name, data in sorted(files.items()))
    return cached_build(".rtl", "\n".join([recipe, *flags, *listing]), build)


def _together(path: Path, sources: Sequence[Path]) -> Path:
    path.write_text("".join(f'#include "{source}"\n' for source in sources), "utf-8")
    return path


def _units(folder: Path, optimises: bool) -> list[tuple[Path, str]]:
    """Verilator's files in a few large units, each with its optimisation. Every unit spends a
    second on headers, and code that runs once is not worth optimising."""
    sources = sorted(folder.glob("*.cpp"), key=lambda path: -path.stat().st_size)
    if not optimises:
        return [(_together(folder / "unit.cc", sources), "-O0")]
    once = [path for path in sources if path.stem.endswith(("__Slow", "__Syms"))]
    hot, cores = [path for path in sources if path not in once], os.cpu_count() or 1
    count = min(max(sum(path.stat().st_size for path in hot) >> 20, 1), max(cores, 4), len(hot))
    groups = [(hot[n::count], "-O1") for n in range(count)] + [(once, "-O0")]
    if sum(path.stat().st_size for path in once) < 2**17:
        groups = [(groups[0][0] + once, "-O1"), *groups[1:-1]]
    return [(_together(folder / f"unit{n}.cc", own), flag) for n, (own, flag) in enumerate(groups)]
