"""Runs a long tool so that it cannot outlive this process."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO

# A watcher waits for its input to close, which it does however this process ends. It then kills
# the process group: itself, the tool, and whatever the tool has started.
_WATCHED = 'exec 3<&0; (read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'


def run_tool(
    command: Sequence[str | Path], folder: Path, log: IO[bytes] | None = None
) -> subprocess.CompletedProcess[str]:
    """What the tool prints goes to `log`, or else into the result."""
    watched, held = os.pipe()
    try:
        return subprocess.run(
            ["/bin/sh", "-c", _WATCHED, "sh", *command],
            cwd=folder,
            stdin=watched,
            stdout=log or subprocess.PIPE,
            stderr=log or subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        )
    finally:
        os.close(watched)
        os.close(held)
