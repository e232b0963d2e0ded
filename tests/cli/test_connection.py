"""Replies as a proxy may frame them, and as a broken peer may."""

import io
import random
import socket
from contextlib import closing
from http.client import HTTPResponse
from types import SimpleNamespace

import pytest

from fairgpu.client.connection import Connection, NotHttp

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: Chunked\r\n\r\n"
WELL_FORMED = {
    "a length": (OK + b"content-LENGTH:  4 \r\nX-Complete: true\r\n\r\na\r\nb", True),
    "chunks": (CHUNKED + b"2;note=1\r\nab\r\nA\r\n0123\r\n6789\r\n0\r\nTrailer: x\r\n\r\n", True),
    "an interim reply": (b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"Content-Length: 1\r\n\r\na", True),
    "no content": (b"HTTP/1.1 204\r\n\r\n", True),
    "bare line feeds": (b"HTTP/1.1 200 OK\nContent-Length: 1\n\na", True),
    "a goodbye": (OK + b"Connection: Close\r\nContent-Length: 1\r\n\r\na", False),
    "the old version": (b"HTTP/1.0 502 Bad Gateway\r\nContent-Length: 1\r\n\r\na", False),
    "no length": (OK + b"\r\nall the rest", False),
}


def ask(answer, times=1, target="/"):
    ours, theirs = socket.socketpair()
    with theirs, closing(Connection(ours)) as connection:
        theirs.sendall(answer * times)
        theirs.shutdown(socket.SHUT_WR)
        return [connection.exchange("GET", target, {}, b"", 60) for _ in range(times)], connection.reusable


@pytest.mark.parametrize(("answer", "reusable"), WELL_FORMED.values(), ids=WELL_FORMED)
def test_replies_read_as_the_standard_library_reads_them(answer, reusable):
    expected = HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(answer)))
    expected.begin()
    headers, body = {name.lower(): value.strip() for name, value in expected.getheaders()}, expected.read()
    replies, kept = ask(answer, times=2 if reusable else 1)
    assert kept is reusable
    assert all((reply.status, reply.headers, reply.body) == (expected.status, headers, body) for reply in replies)


@pytest.mark.parametrize("name", ["a length", "chunks", "an interim reply"])
def test_no_part_of_a_reply_passes_for_the_whole(name):
    answer = WELL_FORMED[name][0]
    for length in range(len(answer)):
        with pytest.raises(OSError, match="cut short" if length else "closed the connection"):
            ask(answer[:length])


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 OK\r\n\r\n",
        OK + b"Content-Length: -1\r\n\r\n",
        OK + b"X: y\r\n" * 200 + b"\r\n",
        OK + b"X: " + b"y" * 70_000,
        CHUNKED + b"zz\r\n",
        CHUNKED + b"1\r\nab\r\n0\r\n\r\n",
    ],
    ids=lambda answer: answer[:60],
)
def test_malformed_replies_are_refused(answer):
    with pytest.raises(NotHttp):
        ask(answer)


def test_a_false_length_claims_no_memory():
    with pytest.raises(OSError, match="cut short"):
        ask(OK + b"Content-Length: %d\r\n\r\na" % 10**30)


def test_damaged_replies_raise_only_what_the_transport_handles():
    chance, failures = random.Random(1), set()
    for _ in range(500):
        answer = bytearray(chance.choice(list(WELL_FORMED.values()))[0])
        answer[chance.randrange(len(answer))] = chance.randrange(256)
        try:
            ask(bytes(answer))
        except Exception as error:
            failures.add(type(error))
    assert failures == {NotHttp, OSError}


@pytest.mark.parametrize("target", ["/a b", "/a\r\nX:y"])
def test_a_target_cannot_break_out_of_its_line(target):
    with pytest.raises(ValueError, match="not quoted"):
        ask(OK, target=target)
