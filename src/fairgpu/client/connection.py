"""The client's half of HTTP/1.1, on a connected socket.

The standard library's http.client would be shorter, but it imports `ssl` and parses headers with `email`. Measured,
that makes `fairgpu submit` and `fairgpu queue` about 30% slower (20 ms of CPU time), and costs the Python client half
as much CPU time again for each submission.
"""

import socket
from collections.abc import Mapping
from contextlib import suppress

_LONGEST_LINE = 1 << 16
_MOST_HEADERS = 100
_PIECE = 1 << 24  # read at a time, so that a false length cannot claim all memory


class NotHttp(Exception):
    pass


class Reply:
    def __init__(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.status = status
        self.headers = headers  # Their names are in lower case.
        self.body = body


class Connection:
    def __init__(self, peer: socket.socket) -> None:
        self.reusable = True
        self._peer = peer
        self._stream = peer.makefile("rb")

    def close(self) -> None:
        self._stream.close()
        self._peer.close()

    def exchange(self, method: str, target: str, headers: Mapping[str, str], body: bytes, timeout: float) -> Reply:
        """Sends one request and reads its reply. Raises NotHttp or OSError (ConnectionError if the server hung up)."""
        lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        if body or method != "GET":
            lines.append(f"Content-Length: {len(body)}")
        if " " in target or not "".join(lines).isprintable():
            raise ValueError("a request's target or header was not quoted")
        self._peer.settimeout(timeout)
        with suppress(ConnectionError):  # a server may refuse a large body, and hang up, before it is all sent
            self._peer.sendall("\r\n".join([*lines, "\r\n"]).encode("ascii") + body)
        if not self._stream.peek(1):
            raise ConnectionResetError("it closed the connection")
        return self._reply()

    def _reply(self) -> Reply:
        status = 0
        while status < 200:  # the real reply follows an interim one
            version, _, rest = self._line().partition(" ")
            if version not in ("HTTP/1.0", "HTTP/1.1"):
                raise NotHttp
            status, headers = _number(rest.partition(" ")[0], 10), self._headers()
        self.reusable = version == "HTTP/1.1" and "close" not in headers.get("connection", "").lower()
        return Reply(status, headers, b"" if status in (204, 304) else self._body(headers))

    def _headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        for _ in range(_MOST_HEADERS):
            if not (line := self._line()):
                return headers
            name, _colon, value = line.partition(":")
            headers[name.lower()] = value.strip()
        raise NotHttp

    def _body(self, headers: Mapping[str, str]) -> bytes:
        """A fairgpu server states the length or sends chunks. A proxy in front of it may do neither."""
        if "chunked" in headers.get("transfer-encoding", "").lower():
            chunks = []
            while size := _number(self._line().partition(";")[0].strip(), 16):
                chunks.append(self._exactly(size))
                if self._line():
                    raise NotHttp
            self._headers()  # the trailer
            return b"".join(chunks)
        if "content-length" in headers:
            return self._exactly(_number(headers["content-length"], 10))
        self.reusable = False
        return self._stream.read()

    def _line(self) -> str:
        line = self._stream.readline(_LONGEST_LINE)
        if not line.endswith(b"\n"):
            raise NotHttp if len(line) == _LONGEST_LINE else _cut_short()
        return line.decode("latin-1").rstrip("\r\n")

    def _exactly(self, size: int) -> bytes:
        pieces = []
        while size:
            if not (piece := self._stream.read(min(size, _PIECE))):
                raise _cut_short()
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)


def _cut_short() -> OSError:
    return OSError("its reply was cut short")


def _number(digits: str, base: int) -> int:
    with suppress(ValueError):
        if digits.isalnum():
            return int(digits, base)
    raise NotHttp
