"""The user's own terminal while a job's is shown on it."""

import os
import re
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fairgpu.cli.text import plain, styled, write_output
from fairgpu.errors import BadInput

# These codes query the terminal. If they were replayed, its answers would be typed into the shell.
_QUESTION = re.compile(
    rb"\x1b(?:\[[?>=]?[0-9;]*(?:[cn]|\$p)|\[>0?q|\[\?u|\[\?[0-9]+m|\[(?:1[1345689]|2[01])(?:;[0-9]+)?t"
    rb"|\][0-9;a-z]*\?(?:\x07|\x1b\\)|P[$+]q[^\x1b]*\x1b\\)"
)
_MODE = re.compile(rb"\x1b\[\?([0-9;]+)([hl])")
# These modes outlast a program: cursor keys, mouse, focus, the alternate screen and bracketed paste.
_LASTING = {b"1", b"9", b"47", b"1000", b"1002", b"1003", b"1004", b"1005", b"1006", b"1015", b"1047", b"1049", b"2004"}
# This resets colours, the cursor, the keypad, modified keys and the scrolling region.
_PLAIN = b"\x1b[0m\x1b[?25h\x1b>\x1b[>4m\x1b7\x1b[r\x1b8"


def must_be_terminal(command: str) -> None:
    if not (os.isatty(0) and os.isatty(1)):
        raise BadInput(
            f"`fairgpu {command}` needs a terminal on stdin and stdout. "
            "Over ssh, add -t. To run commands from a script, use `fairgpu run`"
        )


def size() -> dict[str, int]:
    columns, rows = os.get_terminal_size(1)
    return {"rows": rows or 24, "columns": columns or 80}


class Screen:
    """Remembers the terminal modes that the job's programs set, since a killed program cannot restore them."""

    def __init__(self) -> None:
        self._modes: set[bytes] = set()
        self._tail = b"\n"
        self._used = False

    @contextmanager
    def raw(self) -> Iterator[None]:
        before = termios.tcgetattr(0)
        tty.setraw(0, termios.TCSADRAIN)
        try:
            yield
        finally:
            with suppress(OSError, termios.error):  # The terminal may be gone.
                self.reset()
                termios.tcsetattr(0, termios.TCSADRAIN, before)

    def show(self, data: bytes) -> None:
        for numbers, switch in _MODE.findall(self._tail + data):  # A code may be split between two messages.
            changed = _LASTING.intersection(numbers.split(b";"))
            self._modes = self._modes | changed if switch == b"h" else self._modes - changed
        self._tail = (self._tail + data)[-32:]
        self._used |= bool(data)
        write_output(data)

    def replay(self, data: bytes) -> None:
        self.show(_QUESTION.sub(b"", data).replace(b"\a", b"\x1b\\" if b"\x1b]" in data else b""))

    def note(self, line: str, colour: str | None = None, *, bell: bool = False) -> None:
        text = plain(f"fairgpu: {line}")
        shown = text if os.environ.get("NO_COLOR") else styled(text, colour)
        write_output(self._fresh_line() + shown.encode() + (b"\a" if bell else b"") + b"\r\n")

    def reset(self) -> None:
        if self._used:
            write_output(b"".join(b"\x1b[?%sl" % mode for mode in sorted(self._modes)) + _PLAIN + self._fresh_line())
        self._modes, self._used = set(), False

    def _fresh_line(self) -> bytes:
        tail, self._tail = self._tail, b"\n"
        return b"" if tail.endswith(b"\n") else b"\r\n"
