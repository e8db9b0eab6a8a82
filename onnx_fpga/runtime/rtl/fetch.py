"""Installs conda-forge's Verilator: `fetch.py VERSION FOLDER DOWNLOADS`.

It runs as a script, since rattler's threads can crash the interpreter that they leave.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler

# Its other dependencies are a compiler and a make of its own, which we do not use.
_NEEDED = "verilator", "libstdcxx", "libgcc", "libcxx", "libzlib"


async def fetch(version: str, prefix: Path, downloads: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [f"verilator =={version}"],
        gateway=rattler.Gateway(downloads),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    needed = [record for record in records if record.name.normalized in _NEEDED]
    await rattler.install(needed, target_prefix=prefix, cache_dir=downloads, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1], *map(Path, sys.argv[2:])))
    os._exit(0)
