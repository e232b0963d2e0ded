"""Reads what the controller forgets: a requeued job's earlier runs, and the jobs that ended some minutes ago.

They come from the accounting database, which lags by a second or two, or else from the log of completed jobs.
"""

import os
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from fairgpu.core.model import State
from fairgpu.errors import BadInput
from fairgpu.executors.slurm import fields
from fairgpu.executors.slurm.allocations import from_totals
from fairgpu.executors.slurm.commands import job_id, run
from fairgpu.executors.slurm.outcomes import PastRun, fate_of, run_of
from fairgpu.executors.slurm.records import FINAL, NAMELESS, Gres, SlurmJob
from fairgpu.slurm import array_indices

COLUMNS = (
    *("JobID", "User", "State", "JobName", "Account", "Partition", "Comment", "Submit", "Eligible", "Start", "End"),
    *("Timelimit", "NodeList", "AllocTRES", "ReqTRES", "ExitCode"),
)
AT_ONCE = 200  # One query asks about so many jobs.
_PATIENCE = 120
_ENDED = "--state=BF,CA,CD,DL,F,NF,OOM,PR,TO"
_ID_REUSED_AFTER = 86400  # An ended job can be requeued only while the controller remembers it, for minutes as a rule.
_LOG_TAIL = 16 << 20


class Past(NamedTuple):
    parts: Sequence[SlurmJob]  # They describe the job as it last was, leader first, but with its first submission.
    runs: Mapping[int, PastRun]  # The keys are restart counts.
    ended: tuple[State, int] | None


def has_database(config: Mapping[str, str]) -> bool:
    return config.get("AccountingStorageType", "").endswith("slurmdbd")


def read_past(
    references: Collection[str], config: Mapping[str, str], known: Mapping[str, SlurmJob] = {}
) -> dict[str, Past]:
    """Return what is recorded of these jobs. Where the records lack GPUs, the requests of `known` jobs supply them."""
    numbers = sorted({job_id(reference).partition("_")[0] for reference in references})
    if has_database(config):
        chunks = (numbers[first : first + AT_ONCE] for first in range(0, len(numbers), AT_ONCE))
        rows = [row for chunk in chunks for row in parse_rows(_sacct(COLUMNS, f"--jobs={','.join(chunk)}"))]
    else:
        rows = list(parse_log(_read_log(config), numbers))
    return assemble(rows, set(references), known)


def ended_between(start: float, end: float) -> dict[str, int]:
    """Return the jobs that ended in a period, with their latest ends. Tasks cancelled as a range never ran."""
    since, until = (time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment)) for moment in (start, end))
    found: dict[str, int] = {}
    for row in _sacct(("JobID", "End"), _ENDED, f"--starttime={since}", f"--endtime={until}"):
        if "[" not in (reference := row["JobID"].partition("+")[0]):
            found[reference] = max(found.get(reference, 0), fields.number(row["End"]) or 0)
    return found


def with_steps(references: Collection[str], columns: Sequence[str]) -> list[dict[str, str]]:
    """Return the rows of these jobs, and of their steps."""
    ids = sorted(map(job_id, references))
    chunks = (",".join(ids[first : first + AT_ONCE]) for first in range(0, len(ids), AT_ONCE))
    return [row for chunk in chunks for row in _sacct(columns, f"--jobs={chunk}", steps=True)]


def _sacct(columns: Sequence[str], *options: str, steps: bool = False) -> list[dict[str, str]]:
    """Other users can see the delimiter among our arguments, so each query has a new one."""
    delimiter = f"|{secrets.token_hex(6)}|"
    layout = "--noheader", "--noconvert", "--parsable", f"--delimiter={delimiter}", f"--format={','.join(columns)}"
    which = "--allusers", "--local", "--duplicates", *([] if steps else ["--allocations"])
    return split_rows(
        run("sacct", *which, *layout, *options, patience=_PATIENCE, env={"TZ": "UTC"}), delimiter, columns
    )


def split_rows(text: str, delimiter: str, columns: Sequence[str] = COLUMNS) -> list[dict[str, str]]:
    """A line break may be part of a name, so only the count of cells tells where a row ends."""
    cells = iter(text.split(delimiter))
    rows = zip(*[cells] * len(columns), strict=False)
    return [dict(zip(columns, (first.strip(), *rest), strict=True)) for first, *rest in rows]


def parse_rows(rows: Iterable[Mapping[str, str]]) -> Iterator[SlurmJob]:
    for row in rows:
        with suppress(ValueError):  # One odd job must not hide the others.
            yield _job(row)


def _job(row: Mapping[str, str]) -> SlurmJob:
    tres = row["AllocTRES"] or row["ReqTRES"]
    totals, (status, signal) = fields.totals(tres), map(int, row["ExitCode"].split(":"))
    nodes, cpus, gpus = totals.get("node") or 1, totals.get("cpu") or 1, totals.get("gres/gpu", 0)
    kinds = [name.removeprefix("gres/gpu:") for name in totals if name.startswith("gres/gpu:")]
    kind, even = kinds[0] if len(kinds) == 1 else None, gpus % nodes == 0
    return SlurmJob(
        id=row["JobID"],
        user=row["User"],
        state=row["State"].partition(" ")[0],  # It may go on to say who cancelled the job.
        name=row["JobName"],
        account=fields.text(row["Account"]),
        partitions=tuple(row["Partition"].split(",")),
        comment=row["Comment"],
        submitted=int(row["Submit"]),
        eligible=fields.number(row["Eligible"]),
        started=fields.number(row["Start"]),
        ended=fields.number(row["End"]),
        time_limit=fields.length(row["Timelimit"]),
        min_nodes=nodes,
        max_nodes=nodes,
        tasks=nodes,
        cpus=cpus,
        cpus_per_task=max(cpus // nodes, 1),
        cpus_per_node=max(cpus // nodes, 1),
        memory_per_node=totals.get("mem", 0) // nodes or None,
        gres_per_node=(Gres("gpu", kind, gpus // nodes),) if gpus and even else (),
        gres_per_job=() if even else (Gres("gpu", kind, gpus),),
        nodes=fields.hosts(row["NodeList"]) if row["AllocTRES"] else (),
        wait_status=status << 8 | signal,
        tres=tres,
    )


def assemble(rows: Iterable[SlurmJob], references: set[str], known: Mapping[str, SlurmJob] = {}) -> dict[str, Past]:
    by_reference: dict[str, dict[str, list[SlurmJob]]] = defaultdict(lambda: defaultdict(list))
    cancelled: dict[str, SlurmJob] = {}
    for row in sorted(rows, key=lambda row: (row.submitted, row.started or row.submitted)):
        if row.reference in references:
            by_reference[row.reference][row.id].append(_with_request(row, known.get(row.id)))
        elif row.state == "CANCELLED" and "[" in row.id:
            array, _, indices = row.id.partition("_")
            with suppress(BadInput):
                cancelled |= {f"{array}_{index}": row for index in array_indices.parse(indices.strip("[]"))[0]}
    for task in cancelled.keys() & references - by_reference.keys():
        by_reference[task][task].append(replace(cancelled[task], id=task))
    found = {}
    for reference, parts in by_reference.items():
        ids = sorted(parts, key=lambda id: int(id.partition("+")[2] or 0))
        if all(lives := [_life(parts[id]) for id in ids]):
            found[reference] = _past(lives)
    return found


def _with_request(row: SlurmJob, job: SlurmJob | None) -> SlurmJob:
    if job is None or job.user not in (row.user, NAMELESS) or "gres/gpu" in row.tres:
        return row
    return replace(
        row,
        tasks=job.tasks,
        gres_per_node=job.gres_per_node,
        gres_per_job=job.gres_per_job,
        gres_per_task=job.gres_per_task,
        gres_per_socket=job.gres_per_socket,
    )


def _life(rows: list[SlurmJob]) -> list[SlurmJob]:
    """Return one row for each time that the latest job with this id was queued, or none if they contradict."""
    life = rows[:1]
    for earlier, row in pairwise(rows):
        is_over = earlier.state in FINAL and row.submitted > (earlier.ended or 0) + _ID_REUSED_AFTER
        if is_over or row.user != earlier.user:
            life = [row]
        elif earlier.state == "RESIZING":  # A job that shrinks gets a new row, though it is still the same run.
            life[-1] = replace(row, started=life[-1].started, submitted=life[-1].submitted)
        elif _is_requeue_after_end(earlier, row):
            life[-1] = replace(life[-1], state=row.state, ended=max(row.ended or 0, earlier.ended or 0))
        elif row.nodes and earlier.nodes and (row.started or 0) < (earlier.ended or 0):
            return []
        else:
            life.append(row)
    return life


def _is_requeue_after_end(earlier: SlurmJob, row: SlurmJob) -> bool:
    """The completion log repeats the entry of a run whose job is requeued after it has ended."""
    is_same_run = (row.submitted, row.started, row.nodes) == (earlier.submitted, earlier.started, earlier.nodes)
    return is_same_run and bool(row.nodes) and earlier.state in FINAL and row.state not in FINAL


def _past(lives: list[list[SlurmJob]]) -> Past:
    runs = {}
    for restarts, parts in enumerate(zip(*lives, strict=False)):
        if found := run_of(parts, map(from_totals, parts)):
            runs[restarts] = found
    first, last = lives[0][0], [life[-1] for life in lives]
    leader = replace(last[0], submitted=first.submitted, eligible=first.eligible, restarts=len(lives[0]) - 1)
    is_over = all(part.state in FINAL for part in last)
    ended = (fate_of(leader), max(part.ended or part.submitted for part in last)) if is_over else None
    return Past([leader, *last[1:]], runs, ended)


def _read_log(config: Mapping[str, str]) -> str:
    if config.get("JobCompType") != "jobcomp/filetxt":
        return ""
    try:
        with Path(config["JobCompLoc"]).open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL, 0))
            return log.read().decode(errors="replace")
    except OSError:  # It is on the controller's machine, which may not be this one.
        return ""


def parse_log(text: str, numbers: Collection[str]) -> Iterator[SlurmJob]:
    """Parse what jobcomp/filetxt wrote of these jobs. It escapes nothing, so an entry that repeats a key is skipped."""
    wanted = set(numbers)
    for entry in re.split(r"(?m)^(?=JobId=[0-9]+ UserId=)", text):
        if wanted.isdisjoint(re.findall(r"JobId=([0-9]+) ", entry)):
            continue
        head, _, rest = entry.partition(" Name=")
        name, _, tail = rest.partition(" JobState=")
        keys = re.findall(r" (JobState|Tres|Account|ExitCode|ArrayJobId|HetJobId)=", tail)
        if "JobState" not in keys and len(keys) == len(set(keys)):
            with suppress(KeyError, ValueError):
                yield _job(_as_row(fields.settings(f"{head} JobState={tail}"), name))


def _as_row(said: Mapping[str, str], name: str) -> dict[str, str]:
    def moment(key: str) -> str:
        return str(int(datetime.fromisoformat(said[key]).timestamp())) if said[key][:1].isdecimal() else ""

    id = said["JobId"]
    if "ArrayTaskId" in said:
        id = f"{said['ArrayJobId']}_{said['ArrayTaskId']}"
    elif "HetJobId" in said:
        id = f"{said['HetJobId']}+{said['HetJobOffset']}"
    tres = f"{said['Tres']},node={said['NodeCnt']},cpu={said['ProcCnt']}"
    return {
        **{key: said[key] for key in ("Account", "Partition", "NodeList", "ExitCode")},
        **{key: moment(f"{key}Time") for key in ("Submit", "Eligible", "Start", "End")},
        "JobID": id,
        "User": said["UserId"].rpartition("(")[0],
        "State": said["JobState"],
        "JobName": name,
        "Comment": "",
        "Timelimit": said["TimeLimit"],
        "AllocTRES": tres,
        "ReqTRES": tres,
    }
