"""Hands a partition back to Slurm. It needs no server, and each step is safe to repeat if an earlier try broke off."""

import re
import time
from dataclasses import dataclass, field

from fairgpu.errors import FairgpuError
from fairgpu.executors.slurm import annotations, obstacles, updates
from fairgpu.executors.slurm.nodes import OUR_DRAIN
from fairgpu.executors.slurm.queue import read_jobs
from fairgpu.executors.slurm.reading import read_config, read_partitions
from fairgpu.executors.slurm.records import FINAL, LIVE, TWIN_SUFFIX, Cluster, SlurmJob, home_of, twin_of
from fairgpu.executors.slurm.setup import associations, conf_edits, conf_file, controller
from fairgpu.executors.slurm.stopping import dependants
from fairgpu.slurm.notation import compress_hosts
from fairgpu.units import count

_TRIES = 8
_REQUEUED_WITHIN = 3  # A job that exits at a stop notice has ended, until its stop requeues it within so many seconds.
_LONGEST_WAIT = 8
_LONGEST_REQUEUE = 40  # A requeued run may take all of KillWait to end, which is 30 s by default.


@dataclass
class Release:
    """What was done, what an administrator should know, and what could not be done."""

    partition: str
    done: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    diff: list[str] = field(default_factory=list)


def release(cluster: Cluster, name: str) -> Release:
    """Raise only if the partition cannot be opened. Whatever fails after that is among the problems."""
    result, twin = Release(name), twin_of(name)
    if twin in cluster.partitions and cluster.partitions[twin].state != "UP":
        # A server that still runs takes the open partition as its sign to stop, so that comes first.
        controller.set_states({name: "UP", twin: "UP"})
        result.done.append(f"{name} is UP, and Slurm starts its jobs again.")
    elif (state := cluster.partitions[name].state) != "UP":
        result.notes.append(
            f"{name} is {state}, but not governed. `scontrol update PartitionName={name} State=UP` opens it."
        )
    for step in (
        _await_requeues,
        _restore_jobs,
        _restore_dependants,
        _remove_twin,
        _restore_file,
        _remove_associations,
    ):
        try:
            step(cluster, result)
        except FairgpuError as error:
            result.problems.append(str(error))
    drained = [node.name for node in cluster.nodes.values() if node.reason.startswith(OUR_DRAIN)]
    if nodes := compress_hosts(sorted(cluster.partitions[name].nodes.intersection(drained)), sort=True):
        result.notes.append(
            f"Still drained, since a person or a fault asked for it: {nodes}. `sinfo -R` says why, and "
            f"`scontrol update NodeName={nodes} State=UNDRAIN` ends that."
        )
    return result


def _await_requeues(cluster: Cluster, result: Release) -> None:
    """A job that is being requeued can be sent home, and spared Slurm's delay, only once its run has ended."""
    twin, began = twin_of(result.partition), time.monotonic()
    while twin in cluster.partitions:
        ending = [job for job in read_jobs().values() if twin in job.partitions and _is_ending(job)]
        patience = _LONGEST_REQUEUE if any(job.restarts for job in ending) else _LONGEST_WAIT
        if not ending or time.monotonic() > began + patience:
            return
        time.sleep(0.3)


def _is_ending(job: SlurmJob) -> bool:
    has_just_ended = job.state in FINAL - {"CANCELLED"} and time.time() < (job.ended or 0) + _REQUEUED_WITHIN
    return has_just_ended or job.state == "COMPLETING"


def _restore_jobs(cluster: Cluster, result: Release) -> None:
    restored: set[str] = set()
    for _ in range(_TRIES):
        jobs = [job for job in read_jobs().values() if result.partition in map(home_of, job.partitions)]
        now = time.time()
        # Slurm's delay after a requeue is lifted, but only once the job has had its short pause.
        pauses = {
            job.id: job.submitted + obstacles.CREDENTIAL_PAUSE - now
            for job in jobs
            if twin_of(result.partition) in cluster.partitions
            and job.state == "PENDING"
            and obstacles.in_requeue_delay(job, cluster, now)
        }
        rested = {id for id, left in pauses.items() if left <= 0}
        pending = [changes for job in jobs if (changes := _to_home(job, lift=job.id in rested))]
        if not (pending or pauses):
            break
        complaints = updates.send(updates.by_array(pending))
        restored.update(changes["JobId"] for changes in pending)
        # A server may be finishing its last round, so there is always a moment's wait.
        time.sleep(min(max([0.3, *pauses.values()]), obstacles.CREDENTIAL_PAUSE))
    if pending:
        ids = ", ".join(changes["JobId"] for changes in pending[:10])
        result.problems.append(f"Slurm would not undo our changes to the jobs {ids}: {complaints[:300]}")
    if restored:
        result.done.append(f"The owner's partition, nodes and comment are back on {count(len(restored), 'job')}.")


def _restore_dependants(cluster: Cluster, result: Release) -> None:
    """A stop that is under way goes on by itself, and needs its changes to dependencies until it is over."""
    jobs = read_jobs().values()
    changed = [job.dependency for job in jobs if dependants.as_written(job.dependency) != job.dependency]
    awaited = set(re.findall(r"after:([0-9]+)", " ".join(changed)))
    if going := [
        job.id for job in jobs if job.state in {*LIVE, "COMPLETING"} and re.split("[_+]", job.id)[0] in awaited
    ]:
        result.notes.append(
            f"A preemption that has begun goes on by itself, among the jobs {', '.join(going[:10])}. If a dependant "
            f"still waits for `after:` when it is over, run `fairgpu slurm release {result.partition}` again."
        )
    elif changed:
        dependants.restore_all()


def _to_home(job: SlurmJob, lift: bool) -> updates.Update:
    if job.state in FINAL or job.state == "COMPLETING":
        return {}
    changes = annotations.to_home(job)
    if lift:
        changes["StartTime"] = "now"
    return changes and updates.of_job(job, changes)


def _remove_twin(cluster: Cluster, result: Release) -> None:
    name, twin = result.partition, twin_of(result.partition)
    if twin in cluster.partitions:
        jobs = [job for job in read_jobs().values() if twin in job.partitions]
        if all(job.state in FINAL for job in jobs):
            last = max((job.ended or 0 for job in jobs if job.state != "CANCELLED"), default=0)
            time.sleep(min(max(last + _REQUEUED_WITHIN - time.time(), 0), _REQUEUED_WITHIN))
        if not all(job.state in FINAL for job in jobs) or not controller.delete_if_empty(twin):
            updates.send([{"PartitionName": twin, "Alternate": ""}])  # No server takes it for a gate without this.
            result.notes.append(
                f"{twin} stays as an ordinary partition, since jobs still run in it. Once they have ended, "
                f"`fairgpu slurm release {name}` removes it. A job that is requeued before then waits for the nodes "
                "that it last had, until you run that."
            )
            return
        result.done.append(f"{twin} is removed.")


def _remove_associations(cluster: Cluster, result: Release) -> None:
    name, twin = result.partition, twin_of(result.partition)
    if twin not in read_partitions() and (users := associations.remove(cluster.config, name)):
        result.notes.append(
            f"The associations of {', '.join(users[:10])} with {twin} stay, since Slurm's database still lists jobs "
            f"under them. They do no harm, and `fairgpu slurm release {name}` removes them later. If it does not, see "
            "`sacctmgr show runawayjobs`."
        )


def _restore_file(cluster: Cluster, result: Release) -> None:
    name, twin = result.partition, twin_of(result.partition)
    old, partitions, jobs = controller.read_conf(cluster.config), read_partitions(), read_jobs()
    new = conf_edits.without_gate(old, name, keep_twin=twin in partitions)
    if twin in cluster.partitions and twin not in old.partitions:  # Someone has removed the twin's line.
        new = conf_edits.opened(new, name)
        if twin in partitions:
            result.problems.append(
                f"{old.main} has no line for {twin}, so a reconfigure or a restart would kill its jobs. Until they "
                f"end, add `PartitionName={twin} Nodes={partitions[twin].settings['Nodes']}`"
            )
    if not any(each.endswith(TWIN_SUFFIX) for each in (*new.partitions, *partitions)):
        plain = conf_edits.without_appending(new)
        if not any(job.restarts and job.state not in FINAL for job in jobs.values()):
            new = plain
        elif plain.changed_from(new):
            result.notes.append(
                "JobFileAppend=1 stays, so that requeued jobs keep their output. Once they have ended, "
                f"`fairgpu slurm release {name}` removes it."
            )
    if not (paths := new.changed_from(old)):
        return
    result.diff, files = new.diff_from(old), ", ".join(map(str, paths))
    if not controller.is_here(cluster.config) or not all(map(conf_file.can_replace, paths)):
        raise FairgpuError(
            f"{files} was not changed, so Slurm's next restart undoes the release. Make the changes that are shown, "
            f"or run this again as root on {controller.hosts(cluster.config)[0]}"
        )
    with controller.locked(old):
        conf_file.save(new, old)
        result.done.append(f"{files} is changed as shown.")
        if any(map(old.is_managed, paths)):
            result.notes.append("A tool writes that file, so make the same changes in its source.")
        now = Cluster(jobs, cluster.nodes, partitions, config=cluster.config)
        harm = controller.harm_of_reconfiguring(now, new, ("", ""))
        if harm or not controller.is_loaded(cluster.config):
            cause = harm or "the file has other edits that it has not read"
            result.notes.append(f"Slurm was not reconfigured, since {cause}. The release holds all the same.")
        else:
            controller.reconfigure()
            if not controller.is_loaded(read_config()):
                result.notes.append("The controller's slurm.conf differs from this one, so change it too.")
