"""Checks of a Slurm cluster, as this machine's commands see it."""

import os
import pwd
import re
from collections.abc import Callable, Iterable

from fairgpu.cli.commands.doctor.installation import Installation, Verdicts, from_error, ok, problem, skipped, warning
from fairgpu.errors import FairgpuError
from fairgpu.executors.slurm.history import has_database
from fairgpu.executors.slurm.records import TWIN_SUFFIX, Cluster, is_gated, twin_of
from fairgpu.executors.slurm.setup import advice, associations, conf_edits, controller
from fairgpu.executors.slurm.setup.advice import Advice, is_set
from fairgpu.units import count

OLDEST = (22, 5)
_THEN_RECONFIGURE = "in slurm.conf, and run `scontrol reconfigure`."


def _of_cluster(check: Callable[[Installation, Cluster], Verdicts]) -> Callable[[Installation], Verdicts]:
    """Run a check only if Slurm answers. `reachable` tells if it does not."""
    return lambda setup: check(setup, setup.slurm) if isinstance(setup.slurm, Cluster) else iter(())


def _gated(cluster: Cluster) -> list[str]:
    return [name for name in cluster.partitions if is_gated(cluster.partitions, name)]


def _warnings(found: Iterable[Advice]) -> Verdicts:
    return (warning(*each) for each in found)


def reachable(setup: Installation) -> Verdicts:
    if isinstance(cluster := setup.slurm, FairgpuError):
        yield from_error(cluster, "Check that `scontrol ping` works here, and that slurmctld is running.")
    elif cluster:
        name, version = cluster.config["ClusterName"], cluster.config["SLURM_VERSION"]
        if tuple(map(int, re.findall("[0-9]+", version)[:2])) < OLDEST:
            yield problem(f"Slurm {version} is too old.", "Upgrade to 22.05 or later.")
        if setup.governing and setup.governing["cluster"] not in (None, name):
            message = f"The server follows the cluster {setup.governing['cluster']}, but this machine reaches {name}."
            yield problem(message, "Check SLURM_CONF, and FAIRGPU_HOME or FAIRGPU_URL.")
        yield ok(f"The controller of {name} answers, with Slurm {version} and {count(len(cluster.nodes), 'node')}.")


@_of_cluster
def rights(setup: Installation, cluster: Cluster) -> Verdicts:
    if not setup.governing and _gated(cluster):
        return  # The server's user is not known.
    user = setup.governing["account"] if setup.governing else pwd.getpwuid(os.geteuid()).pw_name
    remedy = f"{controller.how_to_get_rights(user, cluster.config)}."
    if controller.may_govern(user, cluster.config):
        yield ok(f"A server that runs as {user} can watch and govern.")
    elif setup.governing and setup.governing["governed"]:
        yield problem(f"The server runs as {user}, whom Slurm does not let start other people's jobs.", remedy)
    elif {"jobs", "usage", "users"} & set(cluster.config["PrivateData"].split(",")):
        yield warning(f"Slurm's PrivateData hides other people from {user}, unless that is an operator.", remedy)
    else:
        yield ok(f"A server that runs as {user} can watch, but not govern.")


@_of_cluster
def accounting(setup: Installation, cluster: Cluster) -> Verdicts:
    config = cluster.config
    if not has_database(config):
        if config["JobCompType"] != "jobcomp/filetxt":
            yield warning(
                "Slurm keeps no record of ended jobs, so fairgpu cannot learn how one ended while it was down.",
                f"Set `JobCompType=jobcomp/filetxt` and `JobCompLoc={config['StateSaveLocation']}/jobcomp.log` in "
                "slurm.conf, and restart slurmctld.",
            )
        yield ok("Slurm has no database, so the budgets are fairgpu's own, and usage begins with its first start.")
        return
    if "gres/gpu" not in (tracked := config["AccountingStorageTRES"].split(",")):
        wanted = ",".join([*(each for each in tracked if each.startswith(("gres/", "license/", "bb/"))), "gres/gpu"])
        yield problem(
            "Slurm's database does not record GPUs, so past jobs seem to have used none.",
            f"Set `AccountingStorageTRES={wanted}` in slurm.conf, and restart slurmctld.",
        )
    yield ok("Slurm's database records GPUs.")


@_of_cluster
def gates(setup: Installation, cluster: Cluster) -> Verdicts:
    gated, told = _gated(cluster), setup.governing["governed"] if setup.governing else []
    for name in gated:
        way_back = f"`fairgpu slurm release {name}` hands it back to Slurm, with no job lost"
        if not (setup.governing and setup.governing["cluster"]):
            waiting = sum(job.state == "PENDING" and name in job.partitions for job in cluster.jobs.values())
            yield problem(
                f"NO JOB CAN START in {name} while its server is down, and none answers here. "
                f"Waiting: {count(waiting, 'job')}.",
                f"Start `fairgpu serve --slurm`, or check FAIRGPU_HOME. Or else {way_back}.",
            )
        elif name not in told:
            message = f"NO JOB CAN START in {name}: it is left to fairgpu, but this server was not told to govern it."
            yield problem(message, f"Run `fairgpu slurm govern {name}`. Or else {way_back}.")
        for command in associations.to_add(cluster.config, name):
            message = f"An association is tied to {name}, so its jobs cannot move to {twin_of(name)}."
            yield problem(message, f"Run `{' '.join(command)}`, or `fairgpu slurm govern {name}`.")
    for name in cluster.partitions:
        if name not in gated and (name in told or twin_of(name) in cluster.partitions):
            yield warning(
                f"{name} was governed, but is now {cluster.partitions[name].state}, and only watched.",
                f"Run `fairgpu slurm govern {name}` to govern it again, or `fairgpu slurm release {name}` to tidy up.",
            )
    watched = [name for name in cluster.partitions if name not in gated and not name.endswith(TWIN_SUFFIX)]
    yield ok(f"Governed: {', '.join(gated) or 'none'}. Only watched: {', '.join(watched) or 'none'}.")


@_of_cluster
def conf(setup: Installation, cluster: Cluster) -> Verdicts:
    if not (gated := _gated(cluster)):
        return
    try:
        found = controller.read_conf(cluster.config)
    except FairgpuError as error:
        yield skipped(from_error(error, "").message)
        return
    for name in gated:
        if not conf_edits.has_gate(found, name):
            harm = (
                f"has other limits than {name}"
                if twin_of(name) in found.partitions
                else "is lost and its jobs are killed"
            )
            yield problem(
                f"{found.main} lacks the right lines for {name}. When Slurm next reads it, governing may end, "
                f"or {twin_of(name)} {harm}.",
                f"Run `fairgpu slurm govern {name}`. Or put `State=DOWN` on the line of {name}, and follow it with "
                f"`{conf_edits.twin_line(found, name)}`.",
            )
    yield ok(f"{found.main} has the right lines, so governing survives a reconfigure or a restart.")


@_of_cluster
def ways_round(setup: Installation, cluster: Cluster) -> Verdicts:
    for name in (gated := _gated(cluster)):
        yield from _warnings([*advice.ways_round(cluster, name, gated), *advice.preemption(cluster, name, gated)])
    if gated:
        yield ok("No other open partition reaches the governed GPUs.")


@_of_cluster
def requeue(setup: Installation, cluster: Cluster) -> Verdicts:
    if not _gated(cluster):
        return
    if not is_set(cluster.config, "JobFileAppend"):
        yield problem(
            "A preempted job's output is emptied when it resumes.", f"Set `JobFileAppend=1` {_THEN_RECONFIGURE}"
        )
    if not is_set(cluster.config, "JobRequeue"):
        message = "Jobs cannot be requeued unless they say --requeue, so a preemption ends them."
        yield warning(message, f"Set `JobRequeue=1` {_THEN_RECONFIGURE}")
    yield ok("A preempted job is requeued, and keeps its output.")


@_of_cluster
def latency(setup: Installation, cluster: Cluster) -> Verdicts:
    if _gated(cluster):
        yield from _warnings(advice.latency(cluster.config))
        yield ok("Slurm starts a job as soon as fairgpu lets it through.")


@_of_cluster
def devices(setup: Installation, cluster: Cluster) -> Verdicts:
    config = cluster.config
    if "cgroup" not in config["TaskPlugin"] or not is_set(config, "ConstrainDevices"):
        yield warning(
            "Slurm does not confine jobs to their GPUs, so a job can use GPUs that it is not charged for.",
            "Set `ProctrackType=proctrack/cgroup` and `TaskPlugin=task/cgroup` in slurm.conf and "
            "`ConstrainDevices=yes` in cgroup.conf, and restart Slurm's daemons while the nodes are empty.",
        )
    yield ok("Slurm confines each job to its GPUs.")
