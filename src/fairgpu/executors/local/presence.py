"""Notices when a folder or file that the server opened is no longer at its path."""

import os
from contextlib import suppress
from pathlib import Path


class Presence:
    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        self._pin = os.open(path, os.O_PATH)  # While it is open, no other file can get its inode number.
        self._identity = os.fstat(self._pin)

    def trouble(self) -> str | None:
        """It passes if the same file comes back."""
        fate = "is missing"
        with suppress(OSError):
            if os.path.samestat(self._path.stat(), self._identity):
                return None
            fate = "has been replaced"
        return f"{self._name} {fate}"

    def close(self) -> None:
        os.close(self._pin)
