"""The `health` section of the configuration. Durations are milliseconds."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from fairgpu.health.faults import Xids
from fairgpu.text import is_plain_url
from fairgpu.units import MINUTE
from fairgpu.yaml_values import Reader, Value


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    command: tuple[str, ...]
    every: int = MINUTE
    timeout: int = MINUTE
    failures: int = 1  # So many failures in a row count as a fault.


@dataclass(frozen=True, slots=True)
class RepairSettings:
    command: tuple[str, ...]
    timeout: int = 30 * MINUTE
    tries: int = 2
    per_day: int = 3


@dataclass(frozen=True, slots=True)
class Settings:
    checks: tuple[Check, ...] = ()
    repair: RepairSettings | None = None
    webhook: str | None = None
    max_out: tuple[int, float] = (1, 20)  # Repairs may take out so many nodes, or so many percent, whichever is more.
    # A node condition, a missing GPU or an attempt that outlives its grace becomes a fault after this long.
    patience: int = 5 * MINUTE
    failing_users: int = 3
    conditions: tuple[str, ...] = ("KernelDeadlock=True", "ReadonlyFilesystem=True", "AcceleratedHardwareReady=False")
    xids: Xids = field(default_factory=Xids)
    folder: Path = Path()  # The commands run in this folder.

    def most_out(self, nodes: int) -> int:
        least, percent = self.max_out
        return max(least, int(nodes * percent / 100))


MAX_CHECKS = 100


def read_health(section: Value) -> Settings:
    return Settings(**section.fields(_KEYS), folder=Path(section.filename).parent.absolute())


def _checks(value: Value) -> tuple[Check, ...]:
    if len(value.items()) > MAX_CHECKS:
        raise value.error(f"there are more checks than the limit of {MAX_CHECKS}: join some in one script")
    checks: dict[str, Check] = {}
    for item in value.items():
        check = Check(**item.fields(_CHECK, required=("name", "command")))
        if checks.setdefault(check.name, check) is not check:
            raise item.error(f"there is already a check named {check.name!r}: rename one of them")
    return tuple(checks.values())


def _name(value: Value) -> str:
    if not (0 < len(value.text()) <= 63 and value.text().isprintable()):
        raise value.expected("one line of up to 63 characters")
    return value.text()


def _command(value: Value) -> tuple[str, ...]:
    if isinstance(value.content, str):
        raise value.expected("a list such as [./check, --quick], or [sh, -c, '...'] for a shell")
    for item in value.items():
        item.text()
    words = tuple(str(item.content) for item in value.items())
    if not words or not words[0].strip():
        raise value.error("'command' must begin with the program to run")
    return words


def _webhook(value: Value) -> str:
    if not is_plain_url(value.text()):  # The URL may be a secret, so it is not shown.
        raise value.error("'webhook' must be a URL that begins with https:// or http://, with no user name or spaces")
    return value.text().partition("#")[0]


def _max_out(value: Value) -> tuple[int, float]:
    return (1, value.number(100, "%")) if value.text().endswith("%") else (value.whole(0, 100_000), 0)


def _condition(value: Value) -> str:
    found = re.fullmatch(r"([\w./-]+)(?:\s*=\s*(true|false|unknown))?", value.text(), re.ASCII | re.IGNORECASE)
    if not found:
        raise value.expected("a list of node conditions, such as [KernelDeadlock, Ready=Unknown]")
    return f"{found[1]}={(found[2] or 'true').capitalize()}"


def _xids(value: Value) -> Xids:
    """Each list moves its XIDs out of the others. The rest keep their usual meaning."""
    given = value.fields(dict.fromkeys(("fatal", "drain", "ignore"), lambda v: {i.whole(1, 9999) for i in v.items()}))
    moved = [xid for xids in given.values() for xid in xids]
    if twice := [xid for xid in set(moved) if moved.count(xid) > 1]:
        raise value.error(f"XID {min(twice)} is in two lists: remove it from one")
    usual = Xids()
    return Xids(
        usual.fatal.difference(moved).union(given.get("fatal", ())),
        usual.drain.difference(moved).union(given.get("drain", ())),
    )


def _times(value: Value) -> int:
    return value.whole(1, 1000)


_CHECK: dict[str, Reader] = {
    "name": _name,
    "command": _command,
    "every": Value.positive_duration,
    "timeout": Value.positive_duration,
    "failures": _times,
}
_REPAIR: dict[str, Reader] = {
    "command": _command,
    "timeout": Value.positive_duration,
    "tries": _times,
    "per_day": _times,
}
_KEYS: dict[str, Reader] = {
    "checks": _checks,
    "repair": lambda value: RepairSettings(**value.fields(_REPAIR, required=("command",))),
    "webhook": _webhook,
    "max_out": _max_out,
    "patience": Value.positive_duration,
    "failing_users": lambda value: value.whole(0, 1000),
    "conditions": lambda value: tuple(map(_condition, value.items())),
    "xids": _xids,
}
