"""Reads jobs from Slurm's controller.

Slurm escapes nothing in people's text, which may imitate any field or row. So fields and rows are told apart by a
secret, which reaches the commands through their environment or input, where other users cannot see it.
"""

import re
import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from fairgpu.executors.slurm import fields
from fairgpu.executors.slurm.commands import PATIENCE, Refused, job_id, run
from fairgpu.executors.slurm.records import FINAL, LIVE, NAMELESS, Gres, SlurmJob

SECRET = secrets.token_hex(6)
NEXT_FIELD, NEXT_ROW = f"|{SECRET}|", f"|{SECRET}$\n"
COLUMNS = (
    *("JobArrayID", "UserName", "State", "Name", "Account", "QOS", "Partition", "Reason", "Dependency", "Comment"),
    *("admin_comment", "PriorityLong", "Nice", "SubmitTime", "EligibleTime", "StartTime", "EndTime", "TimeLimit"),
    *("MinTime", "NumNodes", "MaxNodes", "NumTasks", "NTPerNode", "NTPerCore", "NumCPUs", "cpus-per-task", "MinCpus"),
    *("Threads", "Sockets", "cpus-per-tres", "MinMemory", "mem-per-tres", "tres-per-node", "tres-per-job"),
    *("tres-per-task", "tres-per-socket", "tres-alloc", "OverSubscribe", "Feature", "ReqNodes", "Reservation"),
    *("Licenses", "NodeList", "RestartCnt", "Requeue", "BatchFlag", "exit_code", "UserID"),
)
_FORMAT = f":{NEXT_FIELD},".join(COLUMNS) + f":{NEXT_ROW.rstrip()}"
_NOT_SET = "4294967294"
# squeue shows these in place of PENDING, for a job that was requeued or held in certain ways.
_ALSO_PENDING = frozenset({"REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"})
_MOST_IDS = 500  # Asking for more costs no less than asking for all.
_DETAILS_LAST = 15  # An array's limit may be changed, so it is read again after so many seconds.
_names: dict[str, str] = {}  # The keys are uids.


class _Details(NamedTuple):
    """Only scontrol shows these."""

    at_once: int | None = None
    is_memory_per_cpu: bool = False
    tasks_per_gpu: int | None = None


def counts_gpus(config: Mapping[str, str]) -> bool:
    """Whether the totals of a job, in squeue and sacct, include its GPUs."""
    return "gres/gpu" in config.get("AccountingStorageTRES", "").split(",")


def read_jobs(ids: Collection[str] | None = None) -> dict[str, SlurmJob]:
    """Read every job, or those with these ids. An id also stands for its array's tasks, or its job's other parts.

    Asking for one id is cheap, and asking for two costs the controller as much as asking for all.
    """
    return Queue().read(ids)


def read_numbers(id: str | None = None) -> list[str]:
    """Return the plain numbers of all the controller's jobs, or of one. Raise Refused if that one is unknown.

    A task that has left its array's range has a number of its own, and so has each part of a heterogeneous job.
    """
    return squeue("--states=all", *([f"--jobs={job_id(id)}"] if id else []), "--Format=JobID").split()


def read_steps(id: str | None = None) -> list[str]:
    """Return the ids of the running steps of all jobs, or of one job or array."""
    return squeue("--steps", *([f"--jobs={job_id(id)}"] if id else []), "--format=%i").split()


def read_job(id: str) -> SlurmJob | None:
    """Read one job or task, or the leader of a heterogeneous job. None means that the controller does not know it."""
    jobs = read_jobs([id])
    return jobs.get(id) or jobs.get(f"{id}+0")


class Queue:
    """Reads jobs again and again. A job whose row has not changed is the same object, and is not parsed again."""

    def __init__(self, shows_gpus: bool = True) -> None:
        self.shows_gpus = shows_gpus  # If the totals lack GPUs, a job that seems to need none gets a closer look.
        self._parsed: dict[str, SlurmJob] = {}  # The keys are rows.
        self._completed: dict[str, tuple[SlurmJob, object, SlurmJob]] = {}
        self._details: dict[str, tuple[float, _Details]] = {}

    def read(self, ids: Collection[str] | None = None) -> dict[str, SlurmJob]:
        if ids is not None and not ids:
            return {}
        wanted = {job_id(id).partition("+")[0] for id in ids or ()}
        selection = [f"--jobs={','.join(wanted)}"] if 0 < len(wanted) <= _MOST_IDS else []
        rows = _each_task("--states=all", *selection, env={"SQUEUE_FORMAT2": _FORMAT}).split(NEXT_ROW)[:-1]
        parsed = {row: self._parsed.get(row) or parse_row(row) for row in rows}
        jobs = {job.id: job for job in parsed.values()}
        if ids is None:
            self._parsed = parsed
            self._completed = {id: each for id, each in self._completed.items() if id in jobs}
            arrays = {id.partition("_")[0] for id in jobs}
            self._details = {id: each for id, each in self._details.items() if id in arrays}
        else:
            self._parsed |= parsed
            if not selection:
                jobs = {id: job for id, job in jobs.items() if wanted & {job.reference, id.partition("_")[0]}}
        if pending := [job for job in jobs.values() if job.state == "PENDING"]:
            jobs |= self._complete(pending, selection)
        return jobs

    def _complete(self, pending: list[SlurmJob], selection: list[str]) -> dict[str, SlurmJob]:
        """Add what the long format lacks: the excluded nodes, and the details."""
        lines = _each_task("--states=all", "--format=%i %x", *selection).splitlines()
        excluded = {id: nodes for id, _, nodes in (line.partition(" ") for line in lines) if nodes}
        self._read_details(pending)
        jobs = {}
        for job in pending:
            details = self._details.get(job.id.partition("_")[0])
            extras = excluded.get(job.id, ""), details[1] if details else _Details()
            if extras == ("", _Details()):
                continue
            known = self._completed.get(job.id)
            if not known or known[0] is not job or known[1] != extras:
                known = self._completed[job.id] = job, extras, _with(job, *extras)
            jobs[job.id] = known[2]
        return jobs

    def _read_details(self, pending: list[SlurmJob]) -> None:
        now, asked = time.monotonic(), {}
        for job in pending:
            array, is_task, _ = job.id.partition("_")
            if is_task or (job.memory_per_node and (job.exclusive or job.cpus_per_gpu) and job.cpus <= job.min_nodes):
                known = self._details.get(array)
                if not known or (is_task and now - known[0] > _DETAILS_LAST):
                    asked[array] = job
            elif not (self.shows_gpus or _names_gpus(job) or array in self._details) and len(asked) < _MOST_IDS:
                asked[array] = job
        for array, (head, body) in zip(asked, show(list(asked.values())), strict=True):
            if body:
                limit = fields.number(fields.settings(head).get("ArrayTaskThrottle", ""))
                per_cpu = bool(re.match(r"(?s)(?:(?! MinMemory).)* MinMemoryCPU=", body))
                sharing = re.search(r"(?m)^ +NtasksPerTRES=([0-9]{1,5})$", body)
                self._details[array] = now, _Details(limit, per_cpu, int(sharing[1]) if sharing else None)


def show(jobs: Sequence[SlurmJob]) -> list[tuple[str, str]]:
    """Return what `scontrol show job` says of each job before its name, and after it. Both are empty if it is gone."""
    records = read_records([job.id for job in jobs])
    return [split_at_name(record, job.name) for job, record in zip(jobs, records, strict=True)]


def read_records(ids: Sequence[str], patience: float = PATIENCE) -> list[str]:
    """Return what `scontrol show job` says of each job, in one command."""
    if not ids:
        return []
    script = "".join(f"show job {job_id(id)}\nshow hostnames {SECRET}\n" for id in ids)
    try:
        output = run("scontrol", "--all", "--details", input=script, patience=patience)
    except Refused as error:  # One of the jobs is gone.
        if (output := error.output).count(f"{SECRET}\n") < len(ids):
            raise
    return re.split(f"(?m)^{SECRET}\n", output)[: len(ids)]


def split_at_name(record: str, name: str) -> tuple[str, str]:
    head, _, rest = record.partition(" JobName=")
    return (head, rest[len(name) :]) if rest.startswith(f"{name}\n") else ("", "")


def parse_row(row: str) -> SlurmJob:
    cells = row.split(NEXT_FIELD)
    try:
        return _job(dict(zip(COLUMNS, cells, strict=True)))
    except (ValueError, OverflowError) as error:  # One odd job must not hide the others, nor seem to be gone.
        return SlurmJob(cells[0], cells[1], cells[2], cells[3], submitted=int(time.time()), problem=str(error)[:200])


def _job(row: Mapping[str, str]) -> SlurmJob:
    text, number, gres = fields.text, fields.number, fields.gres
    state = "PENDING" if row["State"] in _ALSO_PENDING else row["State"]
    nodes, cpus = fields.amount(row["NumNodes"]), fields.amount(row["NumCPUs"])
    has_ended = state in FINAL or state == "COMPLETING"
    per_gpu = _for_each_gpu(row["mem-per-tres"])
    # squeue does not say whether this is for each node or each CPU, but the total does, unless those are as many.
    memory, totals = fields.amount(row["MinMemory"], fields.MEGABYTE), fields.totals(row["tres-alloc"])
    total = totals.get("mem", 0)
    per_cpu = abs(total - memory * totals.get("cpu", cpus)) < abs(total - memory * totals.get("node", nodes))
    return SlurmJob(
        id=row["JobArrayID"],
        user=_user(row["UserID"], row["UserName"]),
        state=state,
        name=row["Name"],
        account=text(row["Account"]),
        qos=text(row["QOS"]),
        partitions=tuple(row["Partition"].split(",")),
        reason="" if row["Reason"] == "None" else row["Reason"],
        dependency=text(row["Dependency"]),
        comment=text(row["Comment"]),
        admin_comment=text(row["admin_comment"]),
        priority=int(row["PriorityLong"]),
        nice=int(row["Nice"]),
        submitted=int(row["SubmitTime"]),
        eligible=number(row["EligibleTime"]),
        started=number(row["StartTime"]) if has_ended or state in LIVE else None,  # Otherwise it is a forecast.
        ended=number(row["EndTime"]) if has_ended else None,
        time_limit=fields.length(row["TimeLimit"]),
        time_min=fields.length(row["MinTime"]),
        min_nodes=nodes,
        max_nodes=number(row["MaxNodes"]),
        tasks=1 if row["NumTasks"] == _NOT_SET else number(row["NumTasks"]) or 1,
        tasks_per_node=number(row["NTPerNode"]),
        tasks_per_core=number(row["NTPerCore"]),
        threads_per_core=number(row["Threads"]),
        sockets_per_node=number(row["Sockets"]),
        cpus=cpus,
        cpus_per_task=number(row["cpus-per-task"]) or 1,
        cpus_per_node=fields.amount(row["MinCpus"]) or 1,
        cpus_per_gpu=_for_each_gpu(row["cpus-per-tres"]),
        memory_per_node=None if per_cpu else memory,
        memory_per_cpu=memory if per_cpu else None,
        memory_per_gpu=per_gpu and per_gpu * fields.MEGABYTE,
        gres_per_node=gres(row["tres-per-node"]),
        gres_per_job=gres(row["tres-per-job"]) or _implied_gpus(row, totals),
        gres_per_task=gres(row["tres-per-task"]),
        gres_per_socket=gres(row["tres-per-socket"]),
        exclusive=row["OverSubscribe"] in ("NO", "USER", "MCS", "TOPO"),
        features=text(row["Feature"]),
        required_nodes=fields.hosts(row["ReqNodes"]),
        reservation=text(row["Reservation"]),
        licenses=text(row["Licenses"]),
        nodes=fields.hosts(row["NodeList"]),
        restarts=int(row["RestartCnt"]),
        requeue=row["Requeue"] != "0",
        batch=row["BatchFlag"] != "0",
        wait_status=_wait_status(row["exit_code"]),
        tres=row["tres-alloc"],
    )


def _implied_gpus(row: Mapping[str, str], totals: Mapping[str, int]) -> tuple[Gres, ...]:
    """The GPUs that follow from --ntasks and --ntasks-per-gpu show only in the totals."""
    is_said = any(fields.gres(row[f"tres-per-{each}"]) for each in ("node", "task", "socket"))
    return (Gres("gpu", None, totals["gres/gpu"]),) if totals.get("gres/gpu") and not is_said else ()


def _user(uid: str, name: str) -> str:
    """A job must not change hands while the directory of users is down."""
    if name not in (NAMELESS, uid):
        _names[uid] = name
    return _names.get(uid, NAMELESS)


def _wait_status(value: str) -> int:
    """Slurm 22.05 prints the wait status itself, and 24.11 the exit status and the signal, as in 3:0."""
    status, is_pair, signal = value.partition(":")
    return int(status) << 8 | int(signal) if is_pair else max(int(status), 0)


def _for_each_gpu(value: str) -> int | None:
    return next((each.count for each in fields.gres(value) if each.name == "gpu"), None) or None


def _names_gpus(job: SlurmJob) -> bool:
    asked = (*job.gres_per_job, *job.gres_per_node, *job.gres_per_task, *job.gres_per_socket)
    return any(each.name == "gpu" for each in asked)


def _with(job: SlurmJob, excluded: str, details: _Details) -> SlurmJob:
    if details.is_memory_per_cpu and job.memory_per_node:
        job = replace(job, memory_per_node=None, memory_per_cpu=job.memory_per_node)
    if details.tasks_per_gpu and not _names_gpus(job):
        job = replace(job, gres_per_job=(*job.gres_per_job, Gres("gpu", None, ceil(job.tasks / details.tasks_per_gpu))))
    try:
        return replace(job, excluded_nodes=fields.hosts(excluded), at_once=details.at_once)
    except ValueError as error:
        return replace(job, problem=str(error)[:200])


def squeue(*options: str, env: Mapping[str, str] = {}) -> str:
    """Return squeue's rows, for hidden partitions too, but not for the other clusters of a federation."""
    return run("squeue", "--all", "--local", "--noheader", *options, env=env)


def _each_task(*options: str, env: Mapping[str, str] = {}) -> str:
    """Without --array, squeue would merge an array's pending tasks into one row even where they differ."""
    try:
        return squeue("--array", "--noconvert", *options, env=env)
    except Refused as error:
        if "Invalid job id" in str(error):
            return ""
        raise
