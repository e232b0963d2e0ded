"""The keys, the screen and the warnings, without a job."""

import asyncio
import random
import socket
import threading
from contextlib import suppress
from itertools import pairwise
from unittest.mock import Mock

import pytest
from fastapi.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from fairgpu import BadInput, Unavailable
from fairgpu.api.routes.status import standby_app
from fairgpu.api.routes.websockets import _until_one_ends
from fairgpu.cli.terminal.news import News
from fairgpu.cli.terminal.screen import Screen
from fairgpu.cli.terminal.session import ESCAPE, Keys
from fairgpu.client.address import Local
from fairgpu.client.sockets import open_socket
from fairgpu.client.transport import Transport
from fairgpu.executors.interactive import check_terminal
from fairgpu.executors.local.supervision.log_writer import Log
from fairgpu.executors.logs import read_tail
from fairgpu.server.http_server import HttpServer
from fairgpu.spec import JobSpec


def pieces(data, dice):
    cuts = sorted(dice.randrange(len(data) + 1) for _ in range(5))
    return [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]


def test_any_keys_reach_the_job_however_they_are_split():
    dice = random.Random(1)
    for _ in range(300):
        meant, keys = bytes(dice.choices(b"ad\x03\xff" + ESCAPE, k=20)), Keys()
        typed = meant.replace(ESCAPE, ESCAPE * 2) + ESCAPE + b"d"
        assert b"".join(map(keys.for_job, pieces(typed, dice))) == meant
        assert keys.detach


def test_only_the_modes_left_on_are_turned_off_however_the_output_is_split(capsysbinary):
    dice = random.Random(1)
    for _ in range(100):
        screen = Screen()
        for piece in pieces(b"\x1b[?1049h vim \x1b[?1049l $ \x1b[?1000;1006h", dice):
            screen.show(piece)
        capsysbinary.readouterr()
        screen.reset()
        assert capsysbinary.readouterr().out.startswith(b"\x1b[?1000l\x1b[?1006l\x1b[0m")


def test_a_replay_asks_the_terminal_nothing(capsysbinary):
    Screen().replay(b"a\x1b[6n\x1b[>c\x1b]11;?\x07\x1bP+q544e\x1b\\\x1b[?12$p\x1b[31mb\a")
    assert capsysbinary.readouterr().out == b"a\x1b[31mb\x1b\\"


def test_each_warning_of_the_end_of_protection_comes_once():
    screen = Mock()
    news = News(screen)
    job = {"id": 1, "state": "running", "reason": None, "idle": False, "gpus": 1, "timeout": None, "attempts": [{}]}
    told = []
    for left in (3600, 1000, 290, 200, 0, 0):
        news.hear(job | {"min_runtime": 3600, "protection_left": left})
        news.warn()
        told.append(screen.note.call_count)
    assert told == [0, 0, 1, 1, 2, 2]
    assert screen.note.call_args_list[0].args[0].startswith("Protection ends in 4m")


def test_the_tail_of_a_log_crosses_segments(tmp_path):
    data = random.Random(1).randbytes(1000)
    Log(str(tmp_path), limit=800).write(data)
    for offset, start in [(0, 750), (900, 900), (1000, 1000), (2000, 2000)]:
        assert read_tail(tmp_path, offset, 250) == (start, data[start:])


@pytest.mark.parametrize("more", [{"nodes": 2}, {"script": ""}, {"output": "out"}])
def test_what_a_terminal_does_not_go_with(more):
    check_terminal(JobSpec.of(**more))
    with pytest.raises(BadInput, match="terminal"):
        check_terminal(JobSpec.of(terminal=True, **more))


def test_a_standby_asks_a_client_to_try_again(tmp_path):
    done = threading.Event()
    with socket.create_server(str(tmp_path / "server.sock"), family=socket.AF_UNIX) as listener:
        standby = threading.Thread(target=HttpServer(standby_app(), listener, None, done.is_set).run)
        standby.start()
        try:
            with pytest.raises(Unavailable, match="standby"):
                open_socket(Transport(Local(str(tmp_path))), "/jobs/1/terminal")
        finally:
            done.set()
            standby.join()


def test_sending_to_a_client_that_another_sender_found_gone_is_no_error():
    async def gone(message):
        raise OSError

    async def send_twice(client):
        with suppress(WebSocketDisconnect):
            await client.send_text("first")
        await client.send_text("second")

    client = WebSocket({"type": "websocket"}, None, gone)
    client.application_state = WebSocketState.CONNECTED
    asyncio.run(_until_one_ends(client, send_twice(client)))
    assert client.application_state is WebSocketState.DISCONNECTED
