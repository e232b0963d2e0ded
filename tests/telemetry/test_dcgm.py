"""dcgm-exporter's format, over HTTP."""

import random
import threading
from pathlib import Path

import pytest

from fairgpu.config import parse_config
from fairgpu.errors import BadInput
from fairgpu.executors.base import AttemptId, NodeSeen
from fairgpu.health.faults import Fault, Xids
from fairgpu.telemetry import dcgm
from fairgpu.telemetry import gpu_faults as faults
from fairgpu.telemetry.dcgm import parse
from fairgpu.telemetry.gpu_users import Users
from fairgpu.telemetry.readings import Rank
from fairgpu.telemetry.sampling import Gpus
from fairgpu.telemetry.settings import Telemetry
from tests.support.exporter import NEW, OLD, page
from tests.support.waiting import eventually

G = 1 << 30
JOB = AttemptId(7, 1)
TRAINING = {
    "busy": 1,
    "sm_activity": 0.75,
    "sm_occupancy": 0.25,
    "tensor_activity": 0.5,
    "memory_bandwidth": 0.125,
    "memory_used": G,
}
OURS = {"pod": "pod-7-1-0", "namespace": "lab"}


class Site:
    def __init__(self, exporter, pods=False, every=10_000):
        self.exporter, self.faults = exporter, []
        self.nodes, self.ranks = {"n": ("GPU-0", "GPU-1")}, [Rank(JOB, 0, "n", (0,))]
        pod_of = (lambda id, rank: ("lab", f"pod-{id.job}-{id.number}-{rank}")) if pods else None
        place = pod_of or Users(NodeSeen("n", "default", self.nodes["n"], 1, 1), Path(), G)
        self.gpus = Gpus(Telemetry(exporter.url, every), self.faults.append, Xids(), place, use_nvml=False)

    def read(self, reply, times=1):
        """The signals of each of the job's GPUs."""
        self.exporter.reply = reply
        for _ in range(times):
            readings = self.gpus.read(self.nodes, self.ranks).readings
        return [reading.signals for reading in readings.get(JOB, [])]


@pytest.fixture
def site(exporter):
    return Site(exporter)


@pytest.mark.parametrize("names", [OLD, NEW], ids=["old", "new"])
def test_signals_are_kept_apart_and_a_missing_one_is_unknown(site, names):
    assert site.read(page(TRAINING, {"busy": 0}, names=names)) == [TRAINING]
    assert site.read(page({"busy": 0.01}, TRAINING, names=names)) == [{"busy": 0.01}]
    assert site.read(page(None, TRAINING, names=names)) == []
    assert site.faults == []


@pytest.mark.parametrize("names", [OLD, NEW], ids=["old", "new"])
@pytest.mark.parametrize("value", [0x7FFFFFFFFFFFFFF2, 2**47 + 2, "NaN", "+Inf", -1, "9" * 999, "N/A", ""])
def test_blank_and_absurd_values_are_unknown(names, value):
    text = "".join(f'{name}{{gpu="0"}} {value}\n' for name, _ in names.values())
    readings, xids = parse("n", text.encode())
    assert not xids and not any(reading.signals or reading.idle is not None for reading in readings)


def test_a_gpu_is_known_by_its_uuid_however_the_exporter_counts(site):
    site.nodes = {"n": ("GPU-1", "GPU-0")}
    assert site.read(page({"busy": 0}, {"busy": 1})) == [{"busy": 1}]
    site.nodes = {"n": ("GPU-of-another-machine",)}
    assert site.read(page({"busy": 0}, {"busy": 1})) == []


def test_on_kubernetes_only_the_pod_and_namespace_tell_who_holds_a_gpu(exporter):
    site = Site(exporter, pods=True)
    namesake = {"busy": 0, "labels": OURS | {"namespace": "other"}}
    assert site.read(page(namesake, {"busy": 1, "xid": 0, "labels": OURS})) == [{"busy": 1}]
    assert site.read(page({"busy": 0}, {"busy": 1})) == []
    old = {"busy": 1, "xid": 79, "labels": {"pod_name": "pod-7-1-0", "pod_namespace": "lab"}}
    assert site.read(page({"busy": 0}, old)) == [{"busy": 1}]
    assert site.faults == [Fault("n", "xid", "GPU 1 reported XID 79", fatal=True, gpus=(0,))]


@pytest.mark.parametrize("names", [OLD, NEW], ids=["old", "new"])
def test_only_a_change_of_the_xid_gauge_is_an_event(site, names):
    def xids(*values):
        for value in values:
            gauge = {} if value is None else {"xid": value}
            site.read(b"oops" if value == "down" else page({"busy": 1} | gauge, names=names))
        found, site.faults[:] = [int(fault.message.split()[-1]) for fault in site.faults], []
        return found

    assert xids(79, 79, "down", 79, None, 79, 0x7FFFFFF2, 79) == []
    assert xids(13, 31, 43) == []  # the application's
    assert xids(48, 48, "down", 64) == [48, 64]
    assert xids(*[None] * dcgm.GONE_AFTER, 64) == [64]
    assert xids(*[None] * dcgm.GONE_AFTER, "down", 64) == []


def test_an_xid_that_takes_the_exporter_down_is_seen_when_it_returns(site):
    for reply in (page({"busy": 1}), b"oops", page({"busy": 1, "xid": 119})):
        site.read(reply)
    assert site.faults == [Fault("n", "xid", "GPU 0 reported XID 119", fatal=True, gpus=(0,))]


@pytest.mark.parametrize("metric", ["DCGM_EXP_XID_ERRORS_COUNT", "DCGM_EXP_XID_ERRORS_TOTAL"])
def test_the_counts_show_an_xid_that_the_gauge_hides_or_repeats(exporter, metric):
    site = Site(exporter, pods=True)

    def xids(counts):
        series = [(f',xid="{xid}"', count) for xid, count in counts.items()] or [("", 0)]
        lines = "".join(f'{metric}{{gpu="0",UUID="GPU-0"{label}}} {count}\n' for label, count in series)
        site.read(page({"xid": 45, "labels": OURS}) + lines.encode())
        found, site.faults[:] = [(int(fault.message.split()[-1]), fault.gpus) for fault in site.faults], []
        return found

    assert xids({79: 1}) == xids({79: 1, 13: 4}) == xids({}) == []
    assert xids({62: 1, 45: 8}) == xids({62: 2, 45: 8}) == [(62, (0,))]
    assert xids({62: 2}) == xids({62: 1}) == xids({62: "NaN", "x": 1}) == xids({}) == []
    assert xids({62: 1}) == [(62, (0,))]


def test_a_gpu_is_lost_only_if_it_stays_away_while_others_are_listed(site):
    both, one = page(TRAINING, TRAINING), page(TRAINING)
    for reply, times in [(both, 1), (b"", 9), (one, dcgm.GONE_AFTER - 1), (both, 1), (one, 1)]:
        site.read(reply, times)
    assert site.faults == []
    site.read(one, 3 * dcgm.GONE_AFTER)
    assert [(fault.source, fault.fatal, fault.gpus) for fault in site.faults] == [("gpu", False, (1,))]


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        (0, [30] * 12, 1),
        (0, [30, 30, 0, 0, 0, 0], 0),  # slow to go
        (3, [3] * 6, 0),  # a display
        (0, [0] + [30] * 6, 0),  # somebody else, later
        (None, [30] * 6, 0),  # what was there before is not known
    ],
)
@pytest.mark.parametrize("pods", [True, False], ids=["cluster", "one machine, where it may be an outsider's"])
def test_memory_is_left_behind_only_if_it_came_with_a_job_and_stays(exporter, pods, before, after, found):
    site = Site(exporter, pods)
    job, site.ranks = site.ranks, []
    site.read(b"" if before is None else page({"memory_used": before * G}))
    site.ranks = job
    site.read(page({"memory_used": 40 * G, "labels": OURS}))
    site.ranks = []
    for used in after:
        site.read(page({"memory_used": used * G}))
    assert [(fault.source, fault.fatal, fault.gpus) for fault in site.faults] == [("memory", False, ())] * found * pods


@pytest.mark.parametrize(("next_pod", "found"), [({}, 1), ({"pod": "notebook", "namespace": "other"}, 0)])
def test_the_memory_of_another_pod_is_not_left_behind(exporter, next_pod, found):
    site = Site(exporter, pods=True)
    site.read(page({"memory_used": 0}))
    site.read(page({"memory_used": 9 * G, "labels": OURS}))
    site.ranks = []
    site.read(page({"memory_used": 9 * G, "labels": OURS}))
    site.read(page({"memory_used": 9 * G, "labels": next_pod}), faults.LEFTOVER_ROUNDS)
    assert len(site.faults) == found


GOOD = page(TRAINING)
BAD_REPLIES = {
    "html": b"<html>\xff\x00</html>\n",
    "huge": GOOD + b"#" * dcgm.MAX_BYTES,
    "cut": lambda handler: handler.send(GOOD, **{"Content-Length": len(GOOD) + 1}),
    "error": lambda handler: handler.send(GOOD, 500),
    "redirect": lambda handler: handler.send(GOOD if handler.path == "/moved" else b"", 302, Location="/moved"),
    "not http": lambda handler: handler.wfile.write(b"SSH-2.0\r\n"),
}


@pytest.mark.parametrize("kind", BAD_REPLIES)
def test_a_bad_reply_is_unknown_and_logged_once(site, kind, caplog):
    assert site.read(BAD_REPLIES[kind], times=2) == [] == site.faults
    assert site.read(GOOD) == [TRAINING]
    assert caplog.messages == ["telemetry is unknown", "telemetry is back"]
    assert site.exporter.paths == ["/n"] * 3


def test_a_garbled_line_spoils_no_other():
    rng, lines = random.Random(1), page(None, TRAINING).splitlines()
    for _ in range(500):
        line = bytearray(rng.choice(lines[2::3]))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(line) + 1)
            line[at : at + rng.choice([0, 1, 9, 99])] = bytes([rng.choice(b'{}",=\\ #\t\r\xff\x00e-')])
        readings = parse("n", bytes(line) + b"\n" + GOOD).readings
        assert [reading.signals for reading in readings if reading.uuid == "GPU-0"] == [TRAINING]


def test_exporters_that_hang_hide_no_other_node_and_are_asked_again(exporter):
    site = Site(exporter, every=100)
    site.nodes = {f"slow{number}": ("GPU-0",) for number in range(50)} | site.nodes
    assert eventually(lambda: site.read(lambda it: it.send(GOOD) if it.path == "/n" else exporter.hang(it)))
    exporter.paths.clear()
    eventually(lambda: site.read(GOOD) and set(exporter.paths) == {f"/{node}" for node in site.nodes})


def test_an_exporter_that_begins_to_hang_only_after_the_deadline_is_asked_again(exporter, monkeypatch):
    site, is_late, fetch = Site(exporter, every=100), threading.Event(), dcgm.Exporter._fetch
    monkeypatch.setattr(dcgm.Exporter, "_fetch", lambda self: is_late.wait() and fetch(self))
    assert site.read(exporter.hang) == []
    hangs = threading.Event()
    exporter.reply = lambda it: (hangs.set(), exporter.hang(it))
    is_late.set()
    eventually(hangs.is_set)
    assert eventually(lambda: site.read(GOOD)) == [TRAINING]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ('dcgm_exporter: "file:///metrics"', "must be a URL"),
        ('dcgm_exporter: "http://{host}:9400"', "must be a URL"),
        ('dcgm_exporter: "http://{node}:port"', "must be a URL"),
        ('dcgm_exporter: "http://a:b@{node}"', "without a user or password"),
        ("every: 0", "from 100ms to 1h"),
        ("stop_idle_after: 10m", "before their owners are told"),
        ("idle: 1h", "idle_after"),
    ],
)
def test_bad_settings_are_refused(section, message):
    with pytest.raises(BadInput, match=f"line 1: .*{message}"):
        parse_config(f"telemetry: {{{section}}}", "file")
