"""The files in an attempt's folder.

A record is lines of `key=value`. An upgraded server reads the records of supervisors that started
before it, so keys may be added but never changed.
"""

import os
import time

CLAIM = "claim"  # This record is made with O_EXCL before the command starts: alive, boot, session, output, started.
EXIT = "exit"  # This record is made once every process is gone: code, noticed, message, at, peak_memory.
EXIT_DRAFT = "exit.draft"
SAVES = "saves"  # This record has what the job has said of its saves, as saves.py describes.
READER = "reader"  # The server writes this record while `fairgpu run` reads the log: offset, at.
NOTICE = "notice"  # This is the job's FAIRGPU_NOTICE_FILE.
SCRIPT = "script"  # This folder holds the copy of the job's script.
EXEC = "exec"  # The supervisor listens on this socket for `fairgpu exec`.
STOP = "stop"  # A line on this FIFO asks the supervisor to stop the job, and gives the reason.
UPDATES = "news"  # The supervisor writes to this FIFO when the job starts or saves, and closes it when it exits.

KILLED_AFTER_GRACE = "Killed: it was still running at the end of its grace of {:g} s."
NEVER_STARTED = "It was stopped before it started."

Record = dict[str, str]

with open("/proc/sys/kernel/random/boot_id", "rb") as _file:
    BOOT = _file.read().decode().strip()


def encode(record: Record) -> bytes:
    lines = (f"{key}={value}".replace("\n", " ") + "\n" for key, value in record.items())
    return "".join(lines).encode(errors="replace")


def read(path: str | os.PathLike[str]) -> Record:
    """Read a record's complete lines. A missing file is an empty record."""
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


def exit_record(code: int | None, noticed: bool, message: str, at: str) -> Record:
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
    """Write the record into the working folder, without a sync: after a power cut, less merely counts as saved."""
    with open(create(f"{SAVES}.draft", os.O_TRUNC), "wb") as draft:
        draft.write(encode(record))
    os.rename(f"{SAVES}.draft", SAVES)


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def stamp() -> str:
    """The present moment as the boot's id, the seconds since boot, and the wall clock's time."""
    return f"{BOOT} {uptime()} {time.time()}"


def stamp_of_boot() -> str:
    return f"{BOOT} 0 {time.time() - uptime()}"


def last_alive(folder: str | os.PathLike[str]) -> str | None:
    """The stamp of the supervisor's last heartbeat. The previous release's supervisors write none."""
    return read(f"{os.fspath(folder)}/{CLAIM}").get("alive", "").strip() or None


def age(stamp: str) -> float:
    """The seconds since a stamp. The wall clock may jump, so it is used only for a stamp from an earlier boot."""
    boot, since_boot, wall = stamp.split()
    if boot == BOOT:
        return max(uptime() - float(since_boot), 0.0)
    return max(time.time() - float(wall), uptime())
