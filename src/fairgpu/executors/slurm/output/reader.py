"""The reader: `python -I -S reader.py`. It takes questions by user on its input, and prints a line for each answer.

It may start as root, so it uses only the standard library. Each user's files are read by a child that has become them.
"""

import base64
import json
import os
import pwd
import signal
import stat
import sys
import zlib
from contextlib import suppress
from typing import Any

LIFETIME = 30  # A child that hangs on a file system ends after so many seconds, even if the server is gone.
MOST_SCANNED = 16 << 20  # Of more new output than this, only the end is searched.
MARGIN = 256  # This many bytes are enough to recognise a file, or to hold the start of a line about saves.


def _become(user: str) -> int | None:
    """Without root, our rights may exceed the user's, so return the id of the only owner whose files may be read."""
    account = pwd.getpwnam(user)
    if os.geteuid():
        return account.pw_uid
    os.initgroups(user, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    return None


def _answer(question: dict[str, Any], owner: int | None) -> dict[str, Any]:
    file = os.open(question["path"], os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        found = os.fstat(file)
        if not stat.S_ISREG(found.st_mode) or owner not in (None, found.st_uid):
            raise PermissionError
        if "limit" not in question:
            return _scan(file, found, question["offset"], question["checksum"], question.get("is_over", False))
        data = os.pread(file, question["limit"], question["offset"])
        return {"size": found.st_size, "data": base64.b64encode(data).decode()}
    finally:
        os.close(file)


def _scan(file: int, found: os.stat_result, offset: int | None, checksum: int, is_over: bool) -> dict[str, Any]:
    """Find the lines about saves from `offset` on. None means the file's end."""
    size = found.st_size
    emptied = offset is not None and (offset > size or _checksum(file, offset) != checksum)
    start = size if offset is None else max(0 if emptied else offset, size - MOST_SCANNED)
    data = os.pread(file, size - start, start)
    scanner = Scanner()
    scanner.feed(data + b"\n" * is_over, "yes")  # The last line may lack its end.
    unfinished = len(data) - max(data.rfind(b"\n"), data.rfind(b"\r")) - 1
    end = start + len(data) - min(unfinished, MARGIN)
    answer = {"size": size, "offset": end, "checksum": _checksum(file, end), "emptied": emptied, "said": scanner.record}
    return answer | {"saved_at": found.st_mtime if data.rstrip().endswith(b"fairgpu: saved") else 0}


def _checksum(file: int, offset: int) -> int:
    return zlib.crc32(os.pread(file, min(offset, MARGIN), max(offset - MARGIN, 0)))


def _serve(user: str, questions: list[dict[str, Any]]) -> None:
    signal.alarm(LIFETIME)
    owner = _become(user)
    for question in questions:
        try:
            answer = _answer(question, owner)
        except (OSError, ValueError, OverflowError):
            answer = {}
        # One short write is never interleaved with another child's. A long answer is to a question asked alone.
        sys.stdout.buffer.write(json.dumps([question["number"], answer]).encode() + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    sys.path.append(__file__.rsplit("/", 3)[0] + "/local")  # As a top-level package, it loads nothing else of fairgpu.
    from supervision.saves import Scanner  # type: ignore[import-not-found]

    try:
        by_user = json.load(sys.stdin)
    except ValueError:  # The server died as it asked.
        sys.exit()
    for user, questions in by_user.items():
        if not os.fork():
            try:
                _serve(user, questions)
            finally:
                os._exit(0)
    with suppress(ChildProcessError):
        while True:
            os.wait()
