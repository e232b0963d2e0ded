"""Keeping Python's garbage collector from walking, again and again, the millions of objects of a large cluster."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """For making many objects and no garbage. Otherwise collecting takes longer than making them does."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
