"""Finds the jobs that Slurm's limits on accounts, QOS, partitions and licences would keep back.

A partition that is DOWN hides those reasons. Without this, others would be preempted for a job that Slurm then refuses.
Limits on time used, such as GrpTRESMins, show only when Slurm declines a start, and are left to refusals.py.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from fairgpu.executors.slurm import commands, options
from fairgpu.executors.slurm.accounts import Database, Row
from fairgpu.executors.slurm.annotations import as_submitted
from fairgpu.executors.slurm.needs import least_nodes, total_gpus
from fairgpu.executors.slurm.nodes import governed
from fairgpu.executors.slurm.records import LIVE, Cluster, SlurmJob, home_of
from fairgpu.slurm.notation import parse_time
from fairgpu.units import SECOND, count, format_duration

_QOS = "name,grpjobs,grptres,maxjobspu,maxtrespu,maxjobspa,maxtrespa,maxtres,maxwall,flags"
_NOUNS = {"jobs": "running job", "cpu": "CPU", "node": "node", "gres/gpu": "GPU"}


class _Limit(NamedTuple):
    whose: str  # This names what the limit is set on, and what it counts together.
    resource: str
    most: int
    per_job: bool = False

    def __str__(self) -> str:
        if self.resource == "time":
            return (
                f"its time limit is above the {format_duration(self.most * SECOND)} that {self.whose} allows: lower it"
            )
        amount = count(self.most, _NOUNS.get(self.resource) or self.resource.replace("gres/gpu:", "GPU of type "))
        if self.per_job:
            return f"Slurm limits {self.whose} to {amount}, and this job alone asks for more: ask for less"
        return f"Slurm limits {self.whose} to {amount}, and other jobs have that or are ahead of it"


class Limits:
    def __init__(self, associations: Sequence[Row], qos: Sequence[Row], licences: Mapping[str, int]) -> None:
        self._associations = {(row["account"], row["user"], row["partition"]): row for row in associations}
        self._qos, self._licences = {row["name"]: row for row in qos}, licences

    def reached(self, cluster: Cluster) -> dict[str, str]:
        """Say why, for each job of a governed partition that a limit keeps back.

        Room under a limit goes to the jobs that are first in line, since all of them could otherwise start at once.
        """
        if not (ours := governed(cluster)):
            return {}
        known: dict[tuple[object, ...], tuple[list[_Limit], str | None]] = {}
        used: Counter[tuple[str, str]] = Counter()
        waiting: list[tuple[SlurmJob, list[_Limit]]] = []
        for job in cluster.jobs.values():
            if (key := (job.user, job.account, job.qos, job.partitions, job.licenses)) not in known:
                home = next((name for name in map(home_of, job.partitions) if name in ours), None)
                known[key] = list(self._of(job, home or home_of("".join(job.partitions[:1])), cluster)), home
            limits, home = known[key]
            if job.state in LIVE:
                used.update(_counted(job, limits))
            elif home and job.state == "PENDING" and (binding := [each for each in limits if _binds(each, job)]):
                waiting.append((job, binding))
        found = {}
        tasks = Counter(job.id.partition("_")[0] for job in cluster.jobs.values() if job.at_once and job.state in LIVE)
        for job, limits in _in_turn(waiting):
            array = job.id.partition("_")[0]
            if over := [each for each in limits if _amount(job, each.resource) > _room(each, used)]:
                over = [each._replace(per_job=_amount(job, each.resource) > each.most) for each in over]
                found[job.id] = str(max(over, key=lambda limit: limit.per_job))
            elif _is_ready(job) and not (job.at_once and tasks[array] >= job.at_once):
                used.update(_counted(job, limits))
                tasks[array] += 1
        return found

    def _of(self, job: SlurmJob, partition: str, cluster: Cluster) -> Iterator[_Limit]:
        """The first QOS that sets a limit overrides the other QOS, and the same limit of any association."""
        settings = cluster.partitions[partition].settings if partition in cluster.partitions else {}
        flags = self._qos.get(job.qos, {}).get("flags", "")
        names = [settings.get("QoS", ""), job.qos][:: -1 if "OverPartQOS" in flags else 1]
        overridden: set[tuple[str, str]] = set()
        for name in filter(self._qos.__contains__, dict.fromkeys(names)):
            qos = f"QOS {name}"
            scopes = {"grp": qos, "pu": f"{job.user} in {qos}", "pa": f"account {job.account} in {qos}"}
            for field, resource, most in _set_in(self._qos[name]):
                if (kind := (field.replace("maxjobspu", "maxjobs"), resource)) not in overridden:
                    overridden.add(kind)
                    whose = scopes.get(field[:3]) or scopes.get(field[-2:])
                    yield _Limit(whose or qos, resource, most, per_job=not whose)
        own = self._associations.get((job.account, job.user, partition))
        row, kinds = own or self._associations.get((job.account, job.user, "")), None
        while row:
            whose = f"{job.user} in account {job.account}" if row["user"] else f"account {row['account']}"
            for field, resource, most in _set_in(row):
                if not row["user"] and (field, resource) == ("grptres", "gres/gpu"):
                    kinds = kinds or {gres.type for node in cluster.nodes.values() for gres in node.gres}
                    if len(kinds) == 1 and row["parentname"]:  # The budget's max_gpus says the same, and more fairly.
                        continue
                # A user's association shows the limits for each job that it inherits.
                if (field, resource) not in overridden and (row["user"] or field.startswith("grp")):
                    yield _Limit(whose, resource, most, per_job=field in ("maxtres", "maxwall"))
            row = self._associations.get((row["account"] if row["user"] else row["parentname"], "", ""))
        if "PartitionTimeLimit" not in flags and len(job.partitions) == 1:
            yield from (_Limit(f"partition {partition}", "time", most, True) for most in _time(settings.get("MaxTime")))
        for name in _licences(job).keys() & self._licences.keys():
            yield _Limit("the cluster", f"{name} licence", self._licences[name])


def read() -> Limits:
    licences = re.findall(r"LicenseName=(\S+)\s+Total=([0-9]+)", commands.run("scontrol", "show", "licenses"))
    database, totals = Database(), {name: int(total) for name, total in licences}
    if not database.enforces_limits:
        return Limits([], [], totals)
    return Limits(database.associations(), database.table(_QOS, "qos"), totals)


def _set_in(row: Row) -> Iterator[tuple[str, str, int]]:
    """Each limit that a row sets, as its field, its resource and its amount."""
    for field, text in row.items():
        if "jobs" in field and text.isdecimal():
            yield field, "jobs", int(text)
        elif field == "maxwall":
            yield from ((field, "time", most) for most in _time(text))
        elif "tres" in field:
            for resource, most in re.findall(r"(?<![^,])(cpu|node|gres/gpu[^=]*)=([0-9]+)(?![^,])", text):
                if resource != "node" or field == "maxtres":  # Jobs that share a node count it only once.
                    yield field, resource, int(most)


def _time(text: str | None) -> Iterator[int]:
    with suppress(ValueError):
        if seconds := parse_time(text or ""):
            yield seconds


def _licences(job: SlurmJob) -> dict[str, int]:
    """Where `|` offers a choice, Slurm alone knows which it will take."""
    found = re.findall(r"([^,;:*]+)(?:[:*]([0-9]+))?", "" if "|" in job.licenses else job.licenses)
    return {name: int(number or 1) for name, number in found}


def _amount(job: SlurmJob, resource: str) -> int:
    """The job takes at least so much."""
    match resource:
        case "time":
            return job.time_min or job.time_limit or 0
        case "jobs":
            return 1
        case "cpu":
            return job.cpus
        case "node":
            return least_nodes(job)
        case "gres/gpu":
            return total_gpus(job)
    if resource.startswith("gres/gpu:"):
        types = {gres.type for gres in (*job.gres_per_node, *job.gres_per_job, *job.gres_per_task)}
        return total_gpus(job) if types == {resource.partition(":")[2]} else 0
    return _licences(job).get(resource.removesuffix(" licence"), 0)


def _binds(limit: _Limit, job: SlurmJob) -> bool:
    return not limit.per_job or _amount(job, limit.resource) > limit.most


def _counted(job: SlurmJob, limits: list[_Limit]) -> dict[tuple[str, str], int]:
    return {(each.whose, each.resource): _amount(job, each.resource) for each in limits if not each.per_job}


def _room(limit: _Limit, used: Counter[tuple[str, str]]) -> int:
    return limit.most if limit.per_job else max(limit.most - used[limit.whose, limit.resource], 0)


def _is_ready(job: SlurmJob) -> bool:
    """A job that waits for something else must not keep others out."""
    is_early = job.reason == "BeginTime" and not job.restarts
    is_barred = not job.priority or job.dependency or job.reservation or is_early
    return not (is_barred or options.parse(as_submitted(job).comment).problem)


def _number(job: SlurmJob) -> list[int]:
    return [int(digits) for digits in re.findall("[0-9]+", job.id)]


def _in_turn(waiting: list[tuple[SlurmJob, list[_Limit]]]) -> list[tuple[SlurmJob, list[_Limit]]]:
    """Each user's first job comes before anyone's second."""
    turns: Counter[str] = Counter()
    places = {}
    for job, _ in sorted(waiting, key=lambda entry: (entry[0].nice, _number(entry[0]))):
        turns[job.user] += 1
        places[job.id] = turns[job.user], _number(job)
    return sorted(waiting, key=lambda entry: places[entry[0].id])
