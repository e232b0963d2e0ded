"""`fairgpu doctor` for a single-user server. tests/multi_user has the rest."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from fairgpu.cli.commands.doctor import hardware, storage, systemd
from fairgpu.cli.commands.doctor import server as asking
from fairgpu.cli.commands.doctor.checks import examine
from fairgpu.cli.commands.doctor.installation import Installation
from tests.executors.test_machine import driver  # noqa: F401
from tests.support.server import Server

CONFIG = "budgets: {language: {share: 1, members: [ada]}}"
UNITS = sorted((Path(__file__).parents[2] / "deploy/systemd").glob("*.service"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("doctor"), CONFIG, ("--fake-gpus", "2", "--port", "0"))) as server:
        yield server.start()


@pytest.fixture
def doctor(monkeypatch):
    """doctor(home) gives each check's finding."""
    monkeypatch.delenv("FAIRGPU_URL", raising=False)

    def run(home, config=None, kubeconfig=None):
        monkeypatch.setenv("FAIRGPU_HOME", str(home))
        findings = examine(Installation(False, config, kubeconfig))
        assert all(found.remedy for found in findings if found.status in ("problem", "warning"))
        return {found.check: found for found in findings}

    return run


def problems(findings):
    return {check: found.message for check, found in findings.items() if found.status == "problem"}


def test_a_sound_server_passes_and_a_missing_one_does_not(server, tmp_path):
    done = server.cli("doctor", "--json")
    statuses = {found["check"]: found["status"] for found in json.loads(done.stdout)}
    assert done.returncode == 0, done.stdout
    assert {statuses[check] for check in ("server", "version", "clock", "config", "folder", "database")} == {"ok"}
    done = server.cli("doctor", env={**server.env, "FAIRGPU_HOME": str(tmp_path / "none")})
    assert (done.returncode, done.stderr) == (1, "")
    assert "To fix: Start one with `fairgpu serve`" in done.stdout
    assert not (tmp_path / "none").exists()


def test_a_check_before_the_first_start_does_not_miss_the_server(tmp_path, monkeypatch):
    def status():
        return [found.status for found in asking.reachable(Installation(False, None, None, slurm=True))]

    monkeypatch.delenv("FAIRGPU_URL", raising=False)
    monkeypatch.setenv("FAIRGPU_HOME", str(tmp_path / "home"))
    assert status() == ["skipped"]
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "fairgpu.db").touch()
    assert status() == ["problem"]


def test_a_user_elsewhere_hears_of_their_budget_and_not_of_this_machine(server, doctor, monkeypatch):
    monkeypatch.setenv("FAIRGPU_URL", server.url)
    monkeypatch.setenv("FAIRGPU_TOKEN", server.client().create_token(user="ada")["token"])
    found = doctor(server.home)
    assert found["budget"].message == "You may spend language." and "disk" not in found
    monkeypatch.setenv("FAIRGPU_TOKEN", server.client().create_token(user="bo")["token"])
    assert list(problems(doctor(server.home))) == ["budget"]
    monkeypatch.setenv("FAIRGPU_TOKEN", "fg_wrong")
    assert "token is unknown" in problems(doctor(server.home))["server"]
    monkeypatch.setenv("FAIRGPU_URL", "gpus")
    assert "not a server's URL" in problems(doctor(server.home))["server"]


def test_version_clock_drift_and_an_open_socket(server, doctor, monkeypatch, tmp_path):
    (tmp_path / "new.yaml").write_text(CONFIG.replace("share: 1", "share: 7"))
    monkeypatch.setattr(asking, "__version__", "0.0.0")
    monkeypatch.setattr("time.time", lambda: 1e9)
    (server.home / "server.sock").chmod(0o666)
    found = doctor(server.home, tmp_path / "new.yaml")
    (server.home / "server.sock").chmod(0o600)
    assert set(problems(found)) == {"version", "folder"}
    assert "ahead of" in found["clock"].message
    assert "budget apply" in found["config"].remedy
    assert server.client().budgets()[0]["share"] == 1
    (tmp_path / "new.yaml").write_text("budgts: {}")
    assert "Did you mean 'budgets'" in problems(doctor(server.home, tmp_path / "new.yaml"))["config"]


def test_a_damaged_or_newer_database_and_a_full_disk(server, doctor, monkeypatch, tmp_path):
    with closing(sqlite3.connect(tmp_path / "fairgpu.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE alembic_version AS SELECT 'future' AS version_num")
    assert "newer than this fairgpu" in problems(doctor(tmp_path))["database"]
    (tmp_path / "fairgpu.db").write_bytes(b"junk" * 1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    monkeypatch.setattr(storage, "OLDEST_SQLITE", (99,))
    assert {"database", "disk", "sqlite"} <= set(problems(doctor(tmp_path)))


def test_postgresql_is_checked_without_a_server(postgres, doctor, monkeypatch, tmp_path):
    monkeypatch.setenv("FAIRGPU_DATABASE", url := postgres.new_database())
    assert doctor(tmp_path)["database"].status == "ok"
    monkeypatch.setenv("FAIRGPU_DATABASE", f"{url}_missing")
    assert "hunter3" not in problems(doctor(tmp_path))["database"]


def test_gpus_without_persistence(driver):  # noqa: F811
    driver([(0, 1), (0, 2)])
    it = SimpleNamespace(info=None, runs_jobs_here=True, multi_user=False)
    assert "off on 2 GPUs" in next(hardware.gpus(it)).message


@pytest.mark.xdist_group("kubernetes")
def test_rights_on_kubernetes(kubernetes, doctor, tmp_path):
    from tests.support.cluster import NAMESPACE

    for namespace, status in ((NAMESPACE, "ok"), ("kube-system", "problem")):
        (tmp_path / "k.yaml").write_text(f"kubernetes: {{namespace: {namespace}}}")
        found = doctor(tmp_path, tmp_path / "k.yaml", kubernetes.kubeconfig)
        assert found["kubernetes"].status == status and "gpus" not in found


@pytest.mark.parametrize("unit", [unit for unit in UNITS if " serve " in unit.read_text()], ids=lambda unit: unit.stem)
def test_our_units_pass_and_systemds_defaults_do_not(unit, monkeypatch):
    defaults = {"Id": unit.name, "LoadState": "loaded", "KillMode": "control-group", "OOMPolicy": "stop"}
    ours = dict(line.split("=", 1) for line in unit.read_text().splitlines() if "=" in line and line[0] != "#")
    it = SimpleNamespace(home=Path(), pid=0, multi_user=True, on_slurm="--slurm" in ours["ExecStart"])
    monkeypatch.setattr(systemd, "_show", lambda *_: defaults | ours)
    assert [verdict.status for verdict in systemd.unit(it)] == ["ok"]
    monkeypatch.setattr(systemd, "_show", lambda *_: defaults)
    assert ("a restart interrupts" if it.on_slurm else "a restart kills every job") in next(systemd.unit(it)).message


@pytest.mark.skipif(not shutil.which("systemd-analyze") and not os.environ.get("CI"), reason="systemd is not installed")
def test_systemd_accepts_our_units(tmp_path):
    for unit in UNITS:
        text = unit.read_text()
        program = text.partition("ExecStart=")[2].split()[0]
        (tmp_path / unit.name).write_text(text.replace(program, "/bin/true"))
    done = subprocess.run(["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True)
    assert done.returncode == 0 and "fairgpu" not in done.stderr
