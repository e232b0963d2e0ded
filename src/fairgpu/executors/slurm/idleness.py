"""What Slurm alone can tell of whether jobs use their GPUs, from its own readings, steps and CPU time."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from fairgpu.errors import FairgpuError
from fairgpu.executors.slurm import fields, history
from fairgpu.executors.slurm.commands import job_id, run
from fairgpu.executors.slurm.queue import read_steps
from fairgpu.executors.slurm.records import Cluster
from fairgpu.units import SECOND, format_duration

IDLE_BELOW = 0.02  # This holds for a GPU, and for one CPU core, which a program that drives a GPU keeps busy.
FRESH_FOR = 60  # A verdict on a running job is kept for so many seconds.
_COLUMNS = ("JobID", "JobIDRaw", "Start", "End", "AllocTRES", "TotalCPU", "TRESUsageInTot", "TRESUsageInMax")
_MIG = re.compile(r"[0-9]g\.[0-9]+gb")  # Slurm records no use of such a slice.

Row = Mapping[str, str]


class Verdict(NamedTuple):
    evidence: str
    measured: bool = False


class Idleness:
    """Remembers its verdicts, so that viewers cost Slurm little. Only one thread at a time may use it."""

    def __init__(self) -> None:
        self.records_gpus = False  # Slurm has been seen to record a GPU at work, so its zeros mean something.
        self._verdicts: dict[tuple[str, bool], tuple[float, Verdict | None]] = {}

    def judge(self, cluster: Cluster, jobs: Mapping[str, bool]) -> dict[str, Verdict]:
        """Return the jobs that seem idle in their latest run. Each is given with whether it is running."""
        now = time.monotonic()
        known = self._verdicts = {key: kept for key, kept in self._verdicts.items() if kept[0] > now}
        if asked := {id: running for id, running in jobs.items() if (id, running) not in known}:
            found = self._ask(cluster, asked)
            known |= {(id, live): (now + FRESH_FOR * (1 if live else 60), found.get(id)) for id, live in asked.items()}
        return {id: verdict for id, running in jobs.items() if (verdict := known[id, running][1])}

    def _ask(self, cluster: Cluster, jobs: Mapping[str, bool]) -> dict[str, Verdict]:
        rows = history.with_steps(jobs, _COLUMNS) if history.has_database(cluster.config) else []
        runs = {row["JobID"]: row for row in sorted(rows, key=_start) if row["JobID"] in jobs and _start(row)}
        steps = defaultdict(list)
        for row in rows:
            id, _, step = row["JobID"].partition(".")
            if step and id in runs and _start(row) >= _start(runs[id]):
                steps[id].append(row)
        running = {runs[id]["JobIDRaw"]: id for id in runs if jobs[id]}
        live = _live_usage(running, cluster.config)
        self.records_gpus |= any(_busiest([row]) for row in rows)
        found = {}
        for id, whole in runs.items():
            length = (fields.number(whole["End"]) or time.time()) - _start(whole)
            if jobs[id]:
                verdict = _by_cpu([*steps[id], *live[id]], length) if id in live else None
            elif self.records_gpus and not _MIG.search(whole["AllocTRES"]) and _busiest(steps[id]) is not None:
                is_idle = (_busiest(steps[id]) or 0) < 100 * IDLE_BELOW
                verdict = Verdict("Slurm's readings of its GPUs never reached 2%", True) if is_idle else None
            else:
                verdict = _by_cpu(steps[id], length)
            if verdict:
                found[id] = verdict
        return dict.fromkeys(_stepless(cluster, jobs), Verdict("no step runs in its allocation now")) | found


def _start(row: Row) -> int:
    return fields.number(row["Start"]) or 0


def _busiest(steps: Iterable[Row]) -> int | None:
    return max(
        (int(each) for step in steps for each in re.findall(r"gpuutil=(\d+)", step["TRESUsageInMax"])), default=None
    )


def _by_cpu(steps: Collection[Row], length: float) -> Verdict | None:
    """A step with no usage at all was not measured, as when JobAcctGatherType is not set."""
    if not any("cpu=" in step["TRESUsageInTot"] for step in steps):
        return None
    sampled = ("".join(re.findall(r"cpu=([^,]*)", step["TRESUsageInTot"])) for step in steps)
    used = sum(max(_seconds(text), _seconds(step["TotalCPU"])) for text, step in zip(sampled, steps, strict=True))
    if used >= IDLE_BELOW * length:
        return None
    return Verdict(
        f"it used only {format_duration(int(used) * SECOND)} of CPU time in {format_duration(int(length) * SECOND)}"
    )


def _seconds(text: str) -> float:
    """Parse [DAYS-][HOURS:]MINUTES:SECONDS."""
    parts = reversed(re.findall(r"[0-9]+(?:\.[0-9]+)?", text))
    return sum(float(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def _live_usage(ids: Mapping[str, str], config: Mapping[str, str]) -> dict[str, list[Row]]:
    """Ask the nodes about running steps, given the jobs by their plain numbers. They tell only root and SlurmUser."""
    found = defaultdict[str, list[Row]](list)
    may_ask = os.geteuid() == 0 or f"({os.geteuid()})" in config.get("SlurmUser", "")
    if ids and may_ask and config.get("JobAcctGatherType", "").endswith(("/linux", "/cgroup")):
        layout = "--allsteps", "--noheader", "--parsable2", "--format=JobID,TRESUsageInTot"
        with suppress(FairgpuError):
            for line in run("sstat", *layout, f"--jobs={','.join(map(job_id, ids))}").splitlines():
                id, usage = line.partition(".")[0], line.rpartition("|")[2]
                found[ids.get(id, id)].append({"TRESUsageInTot": usage, "TotalCPU": ""})
    return found


def _stepless(cluster: Cluster, jobs: Mapping[str, bool]) -> set[str]:
    """The running allocations of salloc in which nothing has been started. A batch job always has its script."""
    live = (cluster.jobs.get(id) for id, running in jobs.items() if running)
    if not (interactive := {job.id for job in live if job and not job.batch}):
        return set()
    return interactive - {step.partition(".")[0] for step in read_steps() if not step.lower().endswith(".extern")}
