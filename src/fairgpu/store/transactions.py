"""Transactions whose every failure is an Unavailable."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from fairgpu.errors import Unavailable


@contextmanager
def transaction(engine: Engine) -> Iterator[Connection]:
    try:
        with engine.begin() as connection:
            yield connection
    except DBAPIError as error:
        raise failure(error) from error


def failure(error: Exception) -> Unavailable:
    cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
    return Unavailable(f"the database failed: {cause}")
