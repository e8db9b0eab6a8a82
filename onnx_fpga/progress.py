"""Progress bars for long steps: on a terminal only, and only once a step has proved slow."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

_Item = TypeVar("_Item")


def progress(items: Iterable[_Item], title: str, unit: str) -> Iterable[_Item]:
    bar: Iterable[_Item] = tqdm(items, title, unit=f" {unit}", disable=None, delay=2, leave=False)
    return bar
