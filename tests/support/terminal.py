"""A command on a real pseudo-terminal, and someone who types at it."""

import os
import re
import secrets
import subprocess
import termios
import threading
from contextlib import suppress

from tests.support.server import FAIRGPU
from tests.support.waiting import eventually

DETACH = "\x1dd"


class Terminal:
    def __init__(self, env, cwd, *arguments):
        self._ours, self._theirs = os.openpty()
        self.resize(40, 200)
        self.modes_before = self.modes
        self._shown, self._read_to = b"", 0
        command = ["setsid", "--ctty", *FAIRGPU, *map(str, arguments)]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs)
        self.process = subprocess.Popen(command, env=env, cwd=cwd, **streams)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with suppress(OSError):
            while data := os.read(self._ours, 1 << 16):
                self._shown += data

    @property
    def text(self):
        return self._shown.decode(errors="replace")

    @property
    def modes(self):
        return termios.tcgetattr(self._theirs)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._ours, (rows, columns))

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def expect(self, pattern, timeout=60):
        """Wait for it to appear after whatever was expected last."""
        try:
            found = eventually(lambda: re.compile(pattern, re.S).search(self.text, self._read_to), timeout)
        except AssertionError:
            raise AssertionError(f"No {pattern!r} in:\n{self.text[-3000:]}") from None
        self._read_to = found.end()
        return found

    def attached(self):
        return self.expect(r"Job (\d+) on .*?detaches")[1]

    def run(self, command):
        """Its output. The marks are printed in two parts, so that the echo of the typing does not hold them."""
        mark = secrets.token_hex(3)
        self.type(f"printf '<%s' {mark}; {command}; printf '%s>\\n' {mark}\r")
        return self.expect(f"<{mark}(.*?){mark}>")[1].replace("\r", "").strip()

    def status(self):
        status = self.process.wait(60)
        assert "Traceback" not in self.text
        return status

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._theirs)
        self._reader.join()
        os.close(self._ours)
