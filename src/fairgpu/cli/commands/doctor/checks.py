"""The checks, in the order in which they are shown."""

from typing import NamedTuple

from fairgpu.cli.commands.doctor import hardware, people, privileges, server, slurm, storage, systemd, trial_job
from fairgpu.cli.commands.doctor.installation import Installation, Status, Verdict, from_error, skipped
from fairgpu.errors import FairgpuError

CHECKS = {
    "server": server.reachable,
    "version": server.version,
    "clock": server.clock,
    "account": server.account,
    "budget": server.budget,
    "minimums": server.minimums,
    "nodes": server.nodes,
    "config": server.config,
    "kubernetes": hardware.kubernetes,
    "trial job": trial_job.sees_its_gpu,
    "users": people.on_kubernetes,
    "slurm": slurm.reachable,
    "rights": slurm.rights,
    "accounting": slurm.accounting,
    "partitions": slurm.gates,
    "slurm.conf": slurm.conf,
    "bypass": slurm.ways_round,
    "requeue": slurm.requeue,
    "latency": slurm.latency,
    "devices": slurm.devices,
    "gpus": hardware.gpus,
    "folder": storage.folder,
    "disk": storage.disk,
    "sqlite": storage.sqlite_version,
    "database": storage.database,
    "program": privileges.program,
    "launcher": privileges.launcher,
    "privacy": privileges.privacy,
    "systemd": systemd.unit,
    "confinement": systemd.scopes,
    "logout": systemd.logout,
}


class Finding(NamedTuple):
    check: str
    status: Status
    message: str
    remedy: str | None


def examine(installation: Installation) -> list[Finding]:
    findings = []
    for name, check in CHECKS.items():
        verdicts: list[Verdict] = []
        try:
            verdicts.extend(check(installation))
        except PermissionError as error:
            verdicts.append(skipped(f"You may not look at {error.filename}. Root can check this."))
        except (FairgpuError, OSError) as error:
            verdicts.append(from_error(error, "Fix that, and check again."))
        # A check may end by yielding `ok` whatever it found, so that is dropped if it found anything else.
        shown = [verdict for verdict in verdicts if verdict.status != "ok"] or verdicts
        findings += [Finding(name, *verdict) for verdict in shown]
    return findings
