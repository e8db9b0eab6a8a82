"""Installs conda-forge's Verilator into the folder that is its argument.

It runs as a script, since rattler's threads can crash the interpreter that they leave.
"""

import asyncio
import os
import sys

import rattler

# Its other dependencies are a compiler and a make of its own, which we do not use.
_NEEDED = "verilator", "libstdcxx", "libgcc", "libcxx", "libzlib"


async def fetch(prefix: str) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], ["verilator >=5.6,<6"], virtual_packages=machine)
    needed = [record for record in records if record.name.normalized in _NEEDED]
    await rattler.install(needed, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1]))
    os._exit(0)
