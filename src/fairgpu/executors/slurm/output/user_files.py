"""Reads files that users name, which may be anything: a link to a secret, a pipe, or a path on a dead file server."""

import base64
import json
import os
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

PATIENCE = 2
_READER = Path(__file__).with_name("reader.py")

Answer = dict[str, Any]  # It is empty if the file cannot be read.


def ask(questions: Sequence[tuple[str, Mapping[str, object]]]) -> list[Answer | None]:
    """Answer each question as the user beside it. None means that no answer came in time."""
    if not questions:
        return []
    by_user = defaultdict(list)
    for number, (user, question) in enumerate(questions):
        by_user[user].append({"number": number, **question})
    answers: list[Answer | None] = [None] * len(questions)
    for line in _run(json.dumps(by_user).encode()).split(b"\n")[:-1]:
        number, answers[number] = json.loads(line)
    return answers


def read(user: str, path: str, offset: int, limit: int) -> tuple[bytes, int]:
    """Return part of a file, and its size. A file that cannot be read counts as empty."""
    [answer] = ask([(user, {"path": path, "offset": offset, "limit": limit})])
    return (base64.b64decode(answer["data"]), answer["size"]) if answer else (b"", 0)


def _run(input: bytes) -> bytes:
    command, pipe = [sys.executable, "-I", "-S", str(_READER)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd="/", start_new_session=True) as reader:
        try:
            return reader.communicate(input, PATIENCE)[0]
        except subprocess.TimeoutExpired as late:
            with suppress(ProcessLookupError):
                os.killpg(reader.pid, signal.SIGKILL)
            return late.stdout or b""
