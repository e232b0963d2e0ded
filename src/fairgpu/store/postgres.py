"""Connecting to PostgreSQL so that a commit is durable, no call waits for ever, and no message shows the password.

Import this only when it is needed: the driver is an extra.
"""

import re
import time
from typing import Any

from sqlalchemy import Engine, create_engine

from fairgpu.errors import BadInput

try:
    import psycopg
    from psycopg.abc import RV, PQGen
    from psycopg.conninfo import conninfo_to_dict
except ImportError:
    raise BadInput(
        "PostgreSQL support is not installed: run pip install '.[postgres]' in fairgpu's source folder"
    ) from None

SILENCE = 30.0  # A call fails after so many seconds without a word from the database.

_URL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://(?P<rest>(?:[^/@]*@)?[^@?]*(?:\?.*)?)", re.IGNORECASE)
# The URL may override these.
_DEFAULTS = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "target_session_attrs": "read-write"}
_SETUP = """
    SET lock_timeout = '10s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
"""


class Postgres:
    def __init__(self, url: str) -> None:
        # The driver's errors quote the URL, and it takes what follows a stray @ or / in a password for the host.
        match = _URL.fullmatch(url.strip())
        try:
            given = conninfo_to_dict(f"postgresql://{match['rest']}") if match else None
        except (psycopg.Error, UnicodeError):
            given = None
        if given is None or not re.fullmatch(r"[0-9,]*", str(given.get("port", ""))):
            raise BadInput(
                "that is not a PostgreSQL URL. Write it like postgresql://USER:PASSWORD@HOST:5432/DATABASE, "
                "with %40 for any @ in the password, %2F for / and %25 for %"
            )
        self._parameters: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "utf8"}
        place = ":".join(str(given[key]) for key in ("host", "port") if key in given)
        # This leaves out the password, and so may be shown.
        self.name = f"postgresql://{place}/{given.get('dbname', '')}"

    def engines(self, application: str) -> tuple[Engine, Engine]:
        """A writer and a reader. A writer that stalls inside a transaction loses its locks."""
        writer = self.engine(application, "SET idle_in_transaction_session_timeout = '8s'", level="READ COMMITTED")
        return writer, self.engine(application, "SET default_transaction_read_only = on")

    def engine(
        self, application: str, setup: str = "", *, level: str = "REPEATABLE READ", silence: float = SILENCE
    ) -> Engine:
        parameters: dict[str, Any] = self._parameters | {"application_name": application}

        def connect() -> _Connection:
            connection = _Connection.connect(**parameters)
            connection.silence = silence
            encoding = connection.info.parameter_status("server_encoding")
            if encoding not in ("UTF8", "SQL_ASCII"):
                connection.close()
                raise BadInput(f"{self.name} is in {encoding}, which cannot hold all text: create it with -E UTF8")
            connection.execute(_SETUP + setup)
            connection.commit()
            return connection

        return create_engine(
            "postgresql+psycopg://",
            creator=connect,
            isolation_level=level,
            pool_pre_ping=True,
            max_overflow=-1,
            hide_parameters=True,
            use_native_hstore=False,
        )


class _Connection(psycopg.Connection[Any]):
    """Gives up on a database that has hung. Its kernel still answers, so no TCP timeout would."""

    silence = SILENCE

    def wait(self, gen: PQGen[RV], *args: Any, **kwargs: Any) -> RV:
        try:
            return super().wait(self._with_timeout(gen), *args, **kwargs)
        except TimeoutError:
            self.close()
            raise psycopg.OperationalError(f"it has not answered for {self.silence:g} seconds") from None

    def _with_timeout(self, gen: PQGen[RV]) -> PQGen[RV]:
        """The driver wakes `gen` when the socket is ready, and ten times a second when it is not."""
        heard = time.monotonic()
        try:
            wanted = next(gen)
            while True:
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time.monotonic() > heard + self.silence:
                    raise TimeoutError
                wanted = gen.send(ready)
        except StopIteration as done:
            result: RV = done.value
            return result
