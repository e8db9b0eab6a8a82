"""Progress for long steps: on a terminal only, and only once a step has proved slow."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

_Item = TypeVar("_Item")
_QUIET_SECONDS = 2


def progress(items: Iterable[_Item], title: str, unit: str) -> Iterable[_Item]:
    bar: Iterable[_Item] = tqdm(
        items, title, unit=f" {unit}", disable=None, delay=_QUIET_SECONDS, leave=False
    )
    return bar


@contextmanager
def waiting(title: str) -> Iterator[None]:
    """Shows the time spent in a step that cannot tell how far it is."""
    done = threading.Event()

    def show() -> None:
        seconds = iter(lambda: done.wait(0.5), True)
        layout = "{desc}: {elapsed}"
        for _ in tqdm(
            seconds, title, bar_format=layout, disable=None, delay=_QUIET_SECONDS, leave=False
        ):
            pass

    clock = threading.Thread(target=show, daemon=True)
    clock.start()
    try:
        yield
    finally:
        done.set()
        clock.join()
