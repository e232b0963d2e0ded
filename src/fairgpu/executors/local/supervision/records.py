"""The files in an attempt's folder.

A record is lines of `key=value`. An upgraded server reads the records of supervisors that started
before it, so keys may be added but never changed.
"""

# ruff: noqa: PTH104, PTH123

import os
import time

CLAIM = "claim"  # a record, made with O_EXCL before the command starts: alive, boot, session, output; then started
EXIT = "exit"  # a record, made once every process is gone: code, noticed, message, at, peak_memory
EXIT_DRAFT = "exit.draft"
SAVES = "saves"  # a record of what the job has said of its saves, as in saves.py
READER = "reader"  # a record from the server, while `fairgpu run` reads the log: offset, at
NOTICE = "notice"  # the job's FAIRGPU_NOTICE_FILE
SCRIPT = "script"  # a folder with the copy of the job's script
EXEC = "exec"  # a socket to the supervisor, as in guests.py
STOP = "stop"  # a FIFO to the supervisor: a line asks it to stop the job, and says why
NEWS = "news"  # a FIFO from the supervisor: written to when the job starts or saves, and closed at its exit

NEVER_STARTED = "It was stopped before it started."

Record = dict[str, str]

with open("/proc/sys/kernel/random/boot_id", "rb") as _file:
    BOOT = _file.read().decode().strip()


def encode(record: Record) -> bytes:
    lines = (f"{key}={value}".replace("\n", " ") + "\n" for key, value in record.items())
    return "".join(lines).encode(errors="replace")


def read(path: str | os.PathLike[str]) -> Record:
    """The lines written in full so far."""
    try:
        with open(path, "rb") as file:
            lines = file.read().decode(errors="replace").split("\n")[:-1]
    except FileNotFoundError:
        return {}
    return {key: value for key, _, value in (line.partition("=") for line in lines)}


def create(path: str, flags: int = 0) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600)


def sync_folder(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def ending(code: int | None, noticed: bool, message: str, at: str) -> Record:
    return {"code": "" if code is None else str(code), "noticed": "yes" * noticed, "message": message, "at": at}


def reserve_exit(folder: str) -> None:
    """Take the disk block for the exit record now, in case the job fills the disk."""
    with open(create(f"{folder}/{EXIT_DRAFT}"), "wb") as draft:
        draft.write(b" " * 4096)


def write_exit(folder: str, record: Record) -> None:
    with open(create(f"{folder}/{EXIT_DRAFT}"), "wb") as draft:
        draft.write(encode(record))
        draft.truncate()
        os.fsync(draft.fileno())
    os.rename(f"{folder}/{EXIT_DRAFT}", f"{folder}/{EXIT}")
    sync_folder(folder)


def write_saves(record: Record) -> None:
    """Into the working folder. It need not outlast a power cut, after which less is known to be saved."""
    with open(create(f"{SAVES}.draft", os.O_TRUNC), "wb") as draft:
        draft.write(encode(record))
    os.rename(f"{SAVES}.draft", SAVES)


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def stamp() -> str:
    return f"{BOOT} {uptime()} {time.time()}"


def stamp_of_boot() -> str:
    return f"{BOOT} 0 {time.time() - uptime()}"


def last_alive(folder: str | os.PathLike[str]) -> str | None:
    """The last stamp that an attempt's supervisor got onto the disk. Those of earlier releases wrote none."""
    return read(f"{os.fspath(folder)}/{CLAIM}").get("alive", "").strip() or None


def age(stamp: str) -> float:
    """Seconds since a stamp. The wall clock may jump, so it counts only where no other clock reaches."""
    boot, since_boot, wall = stamp.split()
    if boot == BOOT:
        return max(uptime() - float(since_boot), 0.0)
    return max(time.time() - float(wall), uptime())
