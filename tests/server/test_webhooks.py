"""A job's webhook. Every call goes to a receiver of our own on loopback."""

import json
import sqlite3
import threading
from contextlib import closing, suppress

import pytest

from fairgpu import BadInput, Client
from fairgpu.config import parse_config
from fairgpu.controller.webhooks.sender import Sender
from fairgpu.errors import Unavailable
from fairgpu.units import SECOND
from tests.support.receiver import receiver
from tests.support.waiting import eventually


@pytest.fixture
def other():
    with receiver() as server:
        yield server


def events(hook, job):
    return [message["event"] for message in hook.messages if message["job"] == job["id"]]


def test_start_preemption_and_end_across_a_restart(serve, hook, other):
    config = f"webhooks: {{hosts: ['{hook.host}', '{other.host}']}}"
    server = serve(config, ("--fake-gpus", "1", "--port", "0"))
    admin = server.client()
    ada = Client(server.url, admin.create_token(user="ada")["token"])
    with pytest.raises(BadInput, match=r"may not call localhost:\d+ .* `webhooks.hosts`") as refusal:
        ada.submit(["true"], webhook=hook.url.replace("127.0.0.1", "localhost"))
    assert "secret" not in str(refusal.value)
    twice = ["sh", "-c", "[ $FAIRGPU_ATTEMPT = 1 ] && exec sleep 600; exit 3"]
    spare = ada.submit(twice, min_runtime=0, name="<!channel>", webhook=hook.url)
    waiting = ada.submit(["true"], min_runtime=0, webhook=other.url)
    # A call is made again if the restart comes before its success is stored.
    with closing(sqlite3.connect(f"file:{server.home}/fairgpu.db?mode=ro", uri=True)) as database:
        eventually(lambda: hook.messages and not database.execute("SELECT * FROM messages").fetchall())

    (server.folder / "fairgpu.yaml").write_text(config.replace(other.host, "chat.invalid"))
    server.restart()
    admin.cancel(waiting["id"])
    own = json.loads(server.cli("submit", "--json", "--webhook", other.url, "true").stdout)
    eventually(lambda: len(hook.messages) == 4 and len(other.messages) == 2)
    assert [message["text"].partition(") ")[2] for message in hook.messages] == [
        "started.",
        f"was stopped: preempted for job {own['id']}. It is queued again.",
        "started again, as attempt 2.",
        "failed: exited with status 3.",
    ]
    assert events(hook, spare) == ["job started", "job preempted", "job started", "job ended"]
    assert hook.messages[-1] == {
        "event": "job ended",
        "job": spare["id"],
        "name": "<!channel>",
        "user": "ada",
        "budget": "default",
        "state": "failed",
        "exit_code": 3,
        "reason": "exited with status 3",
        "mrkdwn": False,
        "text": f"Job {spare['id']} (&lt;!channel&gt;) failed: exited with status 3.",
    }
    assert events(other, own) == ["job started", "job ended"]  # only the server's own user may still call it
    assert "no longer allowed" in server.log
    assert "/secret" not in server.log + json.dumps([own, admin.jobs(), admin.why(spare["id"])])


def test_waiting_messages_outlast_a_restart_in_order_and_their_url_goes_with_them(serve, hook, other):
    server = serve(f"budgets: {{a: {{share: 1}}}}\nhealth: {{webhook: '{other.url}'}}")
    client = server.client()
    hook.refusals += [500] * 100
    other.refusals += [500] * 100
    client.request_share("a", share=2, duration="1h", reason="a deadline")
    job = client.wait(client.submit(["true"], webhook=hook.url)["id"], 60)
    eventually(lambda: hook.paths and other.paths)
    server.kill()
    hook.refusals.clear()
    other.refusals.clear()
    server.start()
    eventually(lambda: len(hook.messages) == 2 and other.messages)
    assert (events(hook, job), other.messages[0]["event"]) == (["job started", "job ended"], "request pending")
    with closing(sqlite3.connect(f"file:{server.home}/fairgpu.db?mode=ro", uri=True)) as db:
        eventually(lambda: not db.execute("SELECT * FROM messages").fetchall())
    server.stop()
    assert not any(hook.url.encode() in path.read_bytes() for path in server.home.rglob("*") if path.is_file())


def test_an_array_makes_three_calls(serve, hook):
    client = serve(None, ("--fake-gpus", "2")).client()
    command = [
        "sh",
        "-c",
        "[ $FAIRGPU_ATTEMPT$FAIRGPU_ARRAY_INDEX -lt 12 ] && exec sleep 600; [ $FAIRGPU_ARRAY_INDEX != 5 ]",
    ]
    array = client.submit(command, array="0-5", min_runtime=0, name="sweep", webhook=hook.url)
    unheard = client.submit(["true"], array="0-999", hold=True, webhook=hook.url)
    funded = client.submit(["true"], gpus=2)
    client.wait(array["id"], 60)
    client.cancel(unheard["id"])
    eventually(lambda: events(hook, unheard))
    assert [message["text"].partition(") ")[2] for message in hook.messages] == [
        "started its first task.",
        f"had a task that was stopped: preempted for job {funded['id']}. It is queued again.",
        "ended. Of 6 tasks, 5 succeeded, 1 failed.",
        "ended. Of 1,000 tasks, 1,000 cancelled.",
    ]
    assert events(hook, array) == ["job started", "job preempted", "job ended"]
    assert hook.messages[2]["tasks"] == {"total": 6, "counts": {"succeeded": 5, "failed": 1}}


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://chat.invalid/a?b", True),
        ("HTTPS://Chat.Invalid:443", True),
        ("http://lab.invalid:8065/a", True),
        ("http://lab.invalid/a", False),
        ("https://chat.invalid:8065/a", False),
        ("https://chat.invalid.other.invalid/", False),
        ("https://chat.invalid@other.invalid/", False),
        ("https://chat.invalid\\@other.invalid/", False),
        ("https://chat.invalid%2f.other.invalid/", False),
        ("https://chat.invalid/a b", False),
        ("ftp://chat.invalid/", False),
        ("chat.invalid", False),
    ],
)
def test_only_the_listed_hosts_are_allowed(url, allowed):
    """Nothing is sent."""
    settings = parse_config("webhooks: {hosts: [chat.invalid, 'lab.invalid:8065']}", "f").webhooks
    if allowed:
        settings.check(url, any_host=False)
    else:
        with pytest.raises(BadInput, match="--webhook"):
            settings.check(url, any_host=False)


def test_a_url_among_the_hosts_is_refused_without_being_shown():
    with pytest.raises(BadInput, match=r"^f, line 1: 'hosts' must be names like [^$]*\*$"):
        parse_config("webhooks: {hosts: ['https://chat.invalid/secret']}", "f")


@pytest.mark.parametrize("status", [301, 302, 307])
def test_a_redirect_is_not_followed(hook, caplog, status):
    hook.refusals.append(status)
    done = threading.Event()
    Sender(hook.url, pauses=()).send("news", "text", done=done.set)
    assert done.wait(30)
    assert hook.paths == ["/secret"]
    assert "redirects are not followed" in caplog.records[0].fields["cause"]


def test_a_failing_url_keeps_its_order_and_delays_no_other(hook, other):
    hook.refusals.append(500)
    outbox = Sender(pauses=(600,))
    for url in (hook.url, hook.url, other.url, other.url):
        outbox.send("news", "text", url=url)
    eventually(lambda: len(other.messages) == 2)
    outbox.close()
    assert (len(hook.paths), hook.messages) == (1, [])


def test_a_receiver_that_hangs_costs_bounded_memory(hook, monkeypatch):
    monkeypatch.setattr("fairgpu.controller.webhooks.sender.BACKLOG", 3)
    hook.open.clear()
    outbox, done = Sender(hook.url), []
    for number in range(5):
        outbox.send("news", str(number), done=lambda number=number: done.append(number))
    assert done == [3, 4]
    hook.open.set()
    eventually(lambda: len(done) == 5)
    outbox.send("news", "later")
    eventually(lambda: [message["text"] for message in hook.messages] == ["0", "1", "2", "later"])


@pytest.mark.parametrize("unreadable", [False, True])
@pytest.mark.parametrize("fails", ["before", "after"])
def test_a_step_that_fails_is_told_of_once_if_it_committed_and_not_otherwise(rig, hook, fails, unreadable):
    def in_an_outage(act):
        rig.store.fails, rig.store.unreadable = fails, unreadable
        with suppress(Unavailable):
            act()
        rig.wait(SECOND)
        rig.store.fails, rig.store.unreadable = None, False
        rig.wait(SECOND)

    rig.controller.webhooks.owner = rig.admin.name
    in_an_outage(lambda: rig.submit(key="k", webhook=hook.url))
    job = rig.submit(key="k", webhook=hook.url)
    in_an_outage(lambda: rig.end(job))
    last = rig.submit(webhook=hook.url)
    eventually(lambda: events(hook, {"id": last}))
    assert events(hook, {"id": job}) == ["job started", "job ended"]
