"""Asks Slurm's database on another thread, since it may hang while the controller is well."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T], then: Callable[[], None]) -> Future[T]:
    """The thread is a daemon, since at exit Python would wait for the threads of a pool."""
    answer: Future[T] = Future()

    def run() -> None:
        try:
            answer.set_result(work())
        except Exception as error:
            answer.set_exception(error)
        then()

    threading.Thread(target=run, name="slurmdbd", daemon=True).start()
    return answer
