"""What Slurm does not keep of a submission. Each receipt is a file, named for the user and the idempotency key.

sent/NAME    is written before sbatch runs, so a retry can tell that the job may exist
known/NAME   replaces it once the job has been seen, and known/NUMBER is a link to it
hooks/NUMBER holds the job's webhook, which is secret, until the job has left Slurm's queue
"""

import hashlib
import json
import os
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fairgpu.executors.logs import replace_file

LOST_AFTER = 86_400  # A submission that has not shown up in so many seconds never will.


@dataclass(frozen=True)
class Receipt:
    name: str
    user: str
    mark: str  # This is in the job's comment, and names its folder.
    at: float
    checkpoints: str
    options: dict[str, Any]  # These are fields of the job's spec. Its variables have their names and no values.
    origins: list[list[Any]] = field(default_factory=list)  # Each is an index, a first job and a count of attempts.
    webhook: str | None = None
    number: int | None = None


def name_for(user: str, key: str) -> str:
    return "key-" + hashlib.sha256(json.dumps([user, key]).encode()).hexdigest()[:32]


class Receipts:
    """Any thread may call these methods."""

    def __init__(self, folder: Path) -> None:
        self._sent, self._known, self._hooks = (folder / part for part in ("sent", "known", "hooks"))
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for part in self._sent, self._known, self._hooks:
            part.mkdir(exist_ok=True)
        self._lock = threading.Lock()
        self.unconfirmed = {each.name: each for each in map(_load, self._sent.iterdir()) if each}
        self._last: Receipt | None = None  # The tasks of an array ask for the same one in a row.
        self._absent: set[str] = set()

    def named(self, name: str) -> Receipt | None:
        with self._lock:
            return _load(self._known / name) or self.unconfirmed.get(name)

    def numbered(self, user: str, number: int) -> Receipt | None:
        if not (found := self._last) or found.number != number:
            found = self._last = _load(self._known / str(number)) or None
        return found if found and found.user == user else None

    def add(self, receipt: Receipt) -> None:
        replace_file(path := self._sent / receipt.name, json.dumps(vars(receipt)).encode())
        for each in path, path.parent:  # Otherwise a retry after a power cut would submit the job again.
            file = os.open(each, os.O_RDONLY)
            try:
                os.fsync(file)
            finally:
                os.close(file)
        self.unconfirmed[receipt.name] = receipt

    def withdraw(self, receipt: Receipt) -> None:
        self.unconfirmed.pop(receipt.name, None)
        (self._sent / receipt.name).unlink(missing_ok=True)

    def confirm(self, receipt: Receipt, number: int) -> None:
        with self._lock:
            if receipt.name not in self.unconfirmed:
                return
            link, hook = self._known / str(number), self._hooks / str(number)
            for path in link, hook:  # Slurm may have used this number before.
                path.unlink(missing_ok=True)
            if receipt.webhook:
                replace_file(hook, receipt.webhook.encode())
            link.symlink_to(receipt.name)
            self._last = replace(receipt, webhook=None, number=number)
            replace_file(self._known / receipt.name, json.dumps(vars(self._last)).encode())
            self.withdraw(receipt)

    def webhook(self, number: int) -> str | None:
        with suppress(FileNotFoundError):
            return (self._hooks / str(number)).read_text()
        return None

    def tidy(self, numbers: Collection[str]) -> None:
        """Drop the webhooks of the jobs that were missing from the queue at this call and at the one before."""
        absent = {path.name for path in self._hooks.iterdir() if path.name not in numbers}
        for name in absent & self._absent:
            (self._hooks / name).unlink(missing_ok=True)
        self._absent = absent
        for receipt in list(self.unconfirmed.values()):
            if time.time() > receipt.at + LOST_AFTER:
                self.withdraw(receipt)


def _load(path: Path) -> Receipt | None:
    try:
        return Receipt(**json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):  # A power cut can leave a file empty.
        return None
