"""A job that writes as fast as it can."""

import itertools
import re
from contextlib import suppress
from pathlib import Path

from fairgpu.executors.local.supervision import log_writer, records
from tests.chaos.load import CONFIG, GPUS, OPTIONS
from tests.support.waiting import eventually

LINE = b"0123456789abcde\n"
FLOOD = ["sh", "-c", f"trap '' TERM; exec yes {LINE.decode()}"]
DROPPED = re.compile(r"(\d+) bytes of output were dropped")
MIB = 1 << 20


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def log_sizes(folder):
    """By offset."""
    sizes = {}
    for path in folder.glob("log.*"):
        with suppress(FileNotFoundError):
            sizes[int(path.suffix[1:])] = path.stat().st_size
    return sizes


def written(folder):
    return max((offset + size for offset, size in log_sizes(folder).items()), default=0)


def accounted_for(pieces, caplog):
    """How many bytes a reader has got or been told of, and how many gaps there were."""
    offset = gaps = 0
    for piece in pieces:
        for dropped in DROPPED.findall(caplog.text):
            offset, gaps = offset + int(dropped), gaps + 1
        caplog.clear()
        expected = (LINE * (len(piece) // len(LINE) + 2))[offset % len(LINE) :]
        assert expected.startswith(piece.partition(b"fairgpu: Killed")[0]), offset
        offset += len(piece)
    return offset, gaps


def test_a_flood_is_bounded_can_be_read_and_holds_nobody_up(serve, caplog):
    server = serve(CONFIG, OPTIONS)
    client, memory = server.client(), peak_memory(server.process.pid)
    flood = client.submit(FLOOD, budget="a", gpus=GPUS, min_runtime=0, grace=0.3, requeue=False)["id"]
    folder = server.home / f"attempts/{flood}.1"
    follower = client.logs(flood, follow=True)
    first = next(follower)

    def fall_behind(by):
        goal = written(folder) + by
        eventually(lambda: written(folder) > goal, timeout=120)

    fall_behind(2 * log_writer.LIMIT)
    assert sum(log_sizes(folder).values()) <= log_writer.LIMIT
    assert peak_memory(records.read(folder / records.CLAIM)["session"]) < 40 * MIB

    for number, _ in enumerate(client.logs(flood)):  # without `follow` it ends, however slow the reader
        fall_behind(2 * MIB)
        assert number < 200

    funded = client.submit(["true"], budget="b")["id"]
    caplog.clear()
    total, gaps = accounted_for(itertools.chain([first], follower), caplog)
    assert total == written(folder) and gaps
    assert client.wait(funded, timeout=60)["state"] == "succeeded"
    assert (client.job(flood)["state"], client.job(flood)["exit_code"]) == ("preempted", 137)
    assert peak_memory(server.process.pid) < memory + log_writer.LIMIT
