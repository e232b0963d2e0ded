"""The part of the server's memory that the controller and every feature share.

jobs.py           the unfinished jobs and arrays, and the lookup of ended ones
nodes.py          the nodes
callers.py        who sent a request
clock.py          the server's time

Each state is loaded from the database, and adds its changes to the writes of the step under way. Its base class, such
as JobsView, has only the methods that read.
"""

from collections.abc import Iterator, Mapping
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class ReadOnly(Mapping[K, V]):
    """A mapping that only its subclasses can change."""

    def __init__(self) -> None:
        self._items: dict[K, V] = {}

    def __getitem__(self, key: K) -> V:
        return self._items[key]

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)
