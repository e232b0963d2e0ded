"""Reports and metrics of one real server, after real jobs have competed on it."""

import csv
import io
import json
import re
import shutil
import subprocess
from collections import Counter
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from math import ceil
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from fairgpu.cli.commands.report import write_csv
from fairgpu.errors import BadInput
from tests.support.needs import lacking
from tests.support.ports import reserved_port
from tests.support.server import Server
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("live report")
ALERTS = Path(__file__).parents[2] / "deploy" / "alerts.yaml"
CONFIG = """
budgets:
  lab: {share: 3, budgets: {a: {share: 2}, b: {share: 1}}}
  quiet: {share: 1}
policy: {window: 60s, max_min_runtime: 20s, preemption_margin: 1s, debug_runtime: 0}
"""
CLAIMS = {"lab/a": 4, "lab/b": 2}  # in GPUs


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Spare work is preempted and funded work takes turns. Then the node is drained, and two jobs are left queueing."""
    with closing(Server(tmp_path_factory.mktemp("report"), CONFIG, ("--fake-gpus", "8", "--port", "0"))) as server:
        client = server.start().client()
        spare = client.submit(["sleep", "600"], budget="quiet", gpus=8, min_runtime=0, requeue=False)
        eventually(lambda: client.job(spare["id"])["state"] == "running")
        for job in [client.submit(["sleep", "0.3"], budget=budget, gpus=6) for budget in ("lab/a", "lab/b", "lab/a")]:
            assert client.wait(job["id"], timeout=60)["state"] == "succeeded"
        client.drain(client.nodes()[0]["name"])
        for _ in range(2):
            client.submit(["true"], budget="lab/b", gpus=3)
        yield server


def seconds(time):
    return datetime.fromisoformat(time).timestamp()


def test_the_report_equals_figures_computed_from_the_attempts(server):
    report, jobs = json.loads(server.cli("report", "--json").stdout), server.client().jobs()
    since, until = seconds(report["since"]), seconds(report["until"])
    hours = [(max(at, since), min(at + 1, until)) for at in range(int(since), ceil(until))]  # as the policy scales them
    held, received, demand, waits = 0, Counter(), Counter(), []
    for job in jobs:
        submitted, ended = seconds(job["submitted"]), seconds(job["ended"] or report["until"])
        waits.append((seconds(job["attempts"][0]["start"]) if job["attempts"] else until) - submitted)
        for hour in hours if job["funded"] else ():
            demand[job["budget"], hour] += job["gpus"] * max(min(ended, hour[1]) - max(submitted, hour[0]), 0)
        for attempt in job["attempts"]:
            gpu_seconds = job["gpus"] * (seconds(attempt["end"]) - seconds(attempt["start"]))
            held += gpu_seconds
            received[job["budget"]] += gpu_seconds * attempt["funded"]
    owed = Counter()
    for (budget, (opens, closes)), wanted in demand.items():
        owed[budget] += min(wanted, CLAIMS[budget] * (closes - opens))

    def about(value):
        return pytest.approx(value, rel=1e-4, abs=1e-4)

    assert report["occupancy"] * report["availability"] == about(held / (8 * (until - since)))
    assert report["goodput"] < report["occupancy"] <= 1 and report["availability"] < 1
    assert report["delivered"] == about((owed & received).total() / owed.total())
    assert report["delivered_worst"] == about(min(1, *(received[budget] / owed[budget] for budget in owed)))
    for budget in CLAIMS:
        row = report["budgets"][budget]
        assert [3600 * row["owed"], 3600 * row["received"]] == about([owed[budget], received[budget]])
    assert 3600 * report["budgets"]["lab"]["owed"] == about(owed.total())
    assert 3600 * report["budgets"]["quiet"]["spare"] == about(held - received.total())
    assert list(report["wait"]["all"].values()) == about([sorted(waits)[n] for n in (2, 5, 5)])
    assert report["preemptions"] == sum(bool(a["notice"]) for job in jobs for a in job["attempts"]) == 1
    assert (report["preemptions_by_class"], report["violations"], report["served"]) == ({"spare": 1}, 0, None)


def test_a_manager_can_read_the_table_and_a_spreadsheet_the_csv(server):
    table = server.cli("report", "--by", "day").stdout
    delivered = server.client().report()["budgets"]["lab/a"]["delivered"]
    verdict = "yes" if delivered >= 0.98 else "no: .* short"
    assert re.search(rf"^lab/a +50\.0% .* {delivered:.1%} +{verdict}$", table, re.MULTILINE)
    assert re.search(r"^lab/b +25\.0% .*% +(yes|no: .* short)$", table, re.MULTILINE)
    assert re.search(r"^quiet +25\.0% .* it asked for none$", table, re.MULTILINE)
    assert re.search(r"^Utilization +unknown$", table, re.MULTILINE)
    assert re.search(r"^  Stopped +1 x spare$", table, re.MULTILINE)  # a number after a name would read as a job's id

    rows = list(csv.DictReader(server.cli("report", "--csv", "--budget", "lab").stdout.splitlines()))
    assert [(row["budget"], row["leaf"]) for row in rows] == [
        ("", ""),
        ("lab", "false"),
        ("lab/a", "true"),
        ("lab/b", "true"),
    ]
    assert float(rows[0]["wait.all.max"]) > 0
    assert rows[0]["utilization.signals.busy"] == rows[0]["utilization.idle_gpu_hours"] == ""

    report, file = server.client().report(), io.StringIO()
    write_csv(report | {"budgets": {"=1+1": {"utilization": {'a,"b': 1}}}}, file)
    last = list(csv.DictReader(file.getvalue().splitlines()))[-1]
    assert (last["budget"], last['utilization.a,"b']) == ("'=1+1", "1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"since": "30"}, "needs a unit"),
        ({"since": "yesterday"}, "is not a duration.* Or give a date"),
        ({"since": "2026-13-01"}, "is not a time"),
        ({"since": -1}, "is not a time"),
        ({"since": "1d", "until": "2d"}, "before it has begun"),
        ({"until": "2001-01-01"}, "the history begins at"),
        ({"budget": "quite"}, "Did you mean 'quiet'"),
        ({"budget": "%"}, "there was no budget"),
        ({"pool": "h100"}, "there was no pool"),
        ({"by": "month"}, "'day', 'week' or 'user'"),
    ],
)
def test_a_bad_request_is_explained(server, options, message):
    with pytest.raises(BadInput, match=message):
        server.client().report(**options)


def test_a_period_may_be_given_as_dates(server):
    whole = server.client().report(since="0001-01-01", until="9999-12-31T23:59-12:00")
    again = server.client().report(since=whole["since"], until=whole["until"].removesuffix("Z"))
    assert again == whole


def test_a_budget_that_moves_takes_its_history_along(server):
    client = server.client()
    before = client.report()
    client.move_budget("lab/a", "elsewhere", reason="A new owner")
    try:
        after = client.report(until=before["until"])["budgets"]
    finally:
        client.move_budget("elsewhere", "lab/a", reason="Back again")
    assert ("lab/a" in after, after["elsewhere"]) == (False, before["budgets"]["lab/a"])
    assert (after["lab"]["claim"], after["lab"]["owed"]) == (0.25, after["lab/b"]["owed"])


def test_metrics_tell_how_things_stand(server):
    status, page = server.http("GET", "/metrics", token="")
    samples = [sample for family in text_string_to_metric_families(page.decode()) for sample in family.samples]

    def value(name, **labels):
        return sum(s.value for s in samples if s.name == f"fairgpu_{name}" and labels.items() <= s.labels.items())

    assert (status, value("leader"), value("nodes", state="drained"), value("gpus"), value("held_gpus")) == (
        200,
        1,
        1,
        8,
        0,
    )
    assert not [sample.name for sample in samples if sample.name.endswith("_created")]
    assert (value("queued_jobs"), value("queued_gpus", budget="lab/b", funding="funded")) == (2, 6)
    assert (value("preemptions_total", cause="job"), value("attempts_ended_total", outcome="completed")) == (1, 3)
    assert (value("budget_claim_ratio"), value("budget_claim_ratio", budget="lab/a")) == (1, 0.5)
    assert value("step_seconds_count") > 5 and value("longest_funded_wait_seconds") > 0
    assert not {label for sample in samples for label in sample.labels} & {"job", "id", "user", "node"}


def test_metrics_need_a_token_from_anywhere_but_this_machine(server):
    token = server.client().create_token(user="prometheus")["token"]
    for headers in {"X-Forwarded-For": "192.0.2.1"}, {"Host": "fairgpu.example"}:
        assert [server.http("GET", "/metrics", token=t, headers=headers)[0] for t in ("", token)] == [401, 200]
    assert server.http("GET", "/metrics", token="wrong")[0] == 401


def test_a_standby_says_that_it_does_not_lead(serve, postgres):
    leader = serve(options=("--fake-gpus", "1", "--port", "0", "--database", postgres.new_database()))
    standby = Server(leader.folder / "standby", options=leader.options).start(until="event=standby")
    try:
        pages = [server.http("GET", "/metrics", token="")[1].splitlines() for server in (leader, standby)]
    finally:
        standby.kill()
    assert b"fairgpu_leader 1.0" in pages[0] and b"fairgpu_leader 0.0" in pages[1]


def test_prometheus_scrapes_the_server_and_finds_what_the_rules_ask_for(server, tmp_path):
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        lacking("Prometheus is missing: apt install prometheus")
    subprocess.run(["promtool", "check", "rules", ALERTS], check=True, capture_output=True)
    subprocess.run(["promtool", "check", "metrics"], input=server.http("GET", "/metrics")[1], check=True)

    scrape = {"job_name": "fairgpu", "static_configs": [{"targets": [server.url.removeprefix("http://")]}]}
    scrape["authorization"] = {"credentials": server.client().create_token(user="prometheus")["token"]}
    every = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    (tmp_path / "prometheus.yml").write_text(
        json.dumps({"global": every, "rule_files": [str(ALERTS)], "scrape_configs": [scrape]})
    )
    address = f"127.0.0.1:{reserved_port()}"

    def ask(query):
        url = f"http://{address}/api/v1/query?{urlencode({'query': query})}"
        with suppress(OSError), build_opener(ProxyHandler({})).open(url, timeout=30) as reply:
            return json.load(reply)["data"]["result"]

    command = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen(command, cwd=tmp_path) as prometheus:
        try:
            eventually(lambda: ask("fairgpu_leader == 1"), timeout=60)
            for rule in YAML(typ="safe").load(ALERTS)["groups"][0]["rules"]:
                selectors = re.findall(r"fairgpu_\w+(?:{.*?})?", rule["expr"])
                assert selectors, rule["alert"]
                for selector in selectors:  # A scrape that times out hides every series until the next one.
                    eventually(partial(ask, selector), timeout=60)
                assert ask(rule["expr"]) is not None, rule["alert"]
            eventually(lambda: ask('ALERTS{alertname="FairgpuManyGpusOutOfService", pool="default"}'), timeout=60)
        finally:
            prometheus.kill()
