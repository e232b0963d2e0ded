"""Sends a job to sbatch at most once for each key, and recognises it in Slurm's queue by a mark in its comment."""

import os
import re
import secrets
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

from fairgpu.errors import NOTHING_CHANGED, BadInput, FairgpuError, Unavailable
from fairgpu.executors import job_setup
from fairgpu.executors.base import JobSeen
from fairgpu.executors.slurm import control, sbatch_options
from fairgpu.executors.slurm.nodes import Pools
from fairgpu.executors.slurm.queue import read_jobs
from fairgpu.executors.slurm.records import Cluster, SlurmJob
from fairgpu.executors.slurm.submitting import as_user, batches
from fairgpu.executors.slurm.submitting.receipts import Receipt, Receipts, name_for
from fairgpu.slurm import array_indices
from fairgpu.spec import JobSpec, Origin, Resources

FOLDER = ".fairgpu-jobs"  # Each job has a folder in this one, in its user's home.
TIDY_EVERY = 600
_SAME_JOB_WITHIN = 3600  # A job that was submitted more seconds than this after a receipt only shares its number.
_UNSENT = re.compile("Unable to contact slurm controller \\(connect")
_UNSURE = re.compile("Unable to contact slurm|timed out|Zero Bytes|Connection reset|Communication|Unexpected m", re.I)
_OF_THE_PAYLOAD = ("command", "cwd", "signal", "script", "output", "slurm", "indices")
_OF_THE_REQUEST = ("pool", "nodes", "each", "timeout", "retries", "requeue")


class Submitter:
    """Any thread may call these methods."""

    def __init__(self, folder: Path) -> None:
        self.governed: Collection[str] = ()
        self._receipts = Receipts(folder)
        self._cluster: Cluster | None = None
        self._pools: Pools | None = None
        self._turns: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._tidy_at = time.monotonic() + TIDY_EVERY

    def update(self, cluster: Cluster) -> None:
        """Take each reading before its jobs are reported, since that may be sooner than sbatch returns."""
        self._cluster = cluster
        self._confirm(cluster.jobs.values())
        if time.monotonic() > self._tidy_at:
            self._tidy_at = time.monotonic() + TIDY_EVERY
            self._receipts.tidy({str(_number(id)) for id in cluster.jobs})

    def check(self, spec: JobSpec) -> None:
        if not self._layout().governed.intersection(self.governed):
            raise BadInput(
                "fairgpu only watches this Slurm cluster, so submit the job with sbatch, srun or salloc. "
                "This command works once an administrator has run `fairgpu slurm govern PARTITION`"
            )
        batches.check(spec)
        sbatch_options.for_submission(spec, self._layout())

    def submitted(self, user: str, key: str) -> int | None:
        name = name_for(user, key)
        with self._turn(name):
            return self._earlier(name)

    def submit(self, spec: JobSpec, key: str | None) -> int:
        name = name_for(spec.request.user, key or secrets.token_hex())
        with self._turn(name):
            number = self._earlier(name) or self._send(spec, name)
        if spec.request.priority > 0:  # Slurm lets only its administrators ask for this.
            with suppress(FairgpuError):  # The job is queued either way, and shows its real priority.
                control.update([str(number)], {"priority": spec.request.priority})
        return number

    def recall(self, user: str, reference: str) -> JobSpec | None:
        receipt = self._receipts.numbered(user, _number(reference))
        return _spec_in(receipt).updated(reference=reference) if receipt else None

    def webhook(self, reference: str) -> str | None:
        return self._receipts.webhook(_number(reference))

    def completed(self, seen: JobSeen) -> JobSeen:
        """Add to the report of one of our jobs what Slurm cannot know of it."""
        receipt = seen.number and self._receipts.numbered(seen.user, seen.number.id)
        if not receipt or not (seen.requeued or abs(time.time() - seen.age - receipt.at) < _SAME_JOB_WITHIN):
            return seen
        ours = _spec_in(receipt)
        payload = replace(ours.payload, reference=seen.reference)
        spec = replace(seen.spec, payload=payload, after=ours.after, origins=ours.origins)
        return replace(seen, spec=spec.updated(retries=ours.request.retries))

    def _layout(self) -> Pools:
        if (cluster := self._cluster) is None:
            raise Unavailable(f"Slurm's controller has not answered yet: see `scontrol ping`. {NOTHING_CHANGED}")
        if not self._pools or not self._pools.matches(cluster):
            self._pools = Pools(cluster)
        return self._pools

    def _turn(self, name: str) -> threading.Lock:
        with self._lock:
            return self._turns.setdefault(name, threading.Lock())

    def _confirm(self, jobs: Iterable[SlurmJob]) -> None:
        marks = {(each.user, each.mark): each for each in list(self._receipts.unconfirmed.values())}
        for job in jobs if marks else ():
            for mark in re.findall(r"submission ([0-9a-f]+)", job.comment):
                if receipt := marks.pop((job.user, mark), None):
                    self._receipts.confirm(receipt, _number(job.id))

    def _earlier(self, name: str) -> int | None:
        """A request that got no answer may still reach a controller that hung, so it is never sent again."""
        if name in self._receipts.unconfirmed:
            self._confirm(read_jobs().values())
        if (receipt := self._receipts.named(name)) and receipt.number is None:
            raise Unavailable("Slurm has not confirmed the job, and does not list it so far")
        return receipt.number if receipt else None

    def _send(self, spec: JobSpec, name: str) -> int:
        payload, user, sbatch = spec.payload, as_user.account(spec.request.user), as_user.find_sbatch()
        home, mark = payload.inherited_env.get("HOME", ""), secrets.token_hex(6)
        folder = f"{home if home.startswith('/') else user.pw_dir}/{FOLDER}/{mark}"
        earlier = self._receipts.numbered(user.pw_name, _number(payload.reference)) if payload.reference else None
        checkpoints = earlier.checkpoints if earlier and spec.origins else f"{folder}/checkpoints"
        if spec.array is not None and not payload.indices:
            spec = spec.updated(indices=array_indices.without_limit(spec.array))
        arguments, env = batches.arguments(spec, self._layout(), folder, mark), batches.variables_of(spec, user, sbatch)
        script, cwd = f"{folder}/script/{job_setup.script_name(batches.launch_of(spec))}", payload.cwd or user.pw_dir
        as_it_is = job_setup.has_directives(payload)
        original = os.path.join(cwd, payload.command[0])  # noqa: PTH118
        if as_it_is and as_user.holds(user, original, payload.script or ""):
            script = original  # Scripts find their neighbours through the path that Slurm shows.
        elif payload.script is not None:
            as_user.write(user, script, payload.script)
        if as_it_is:
            arguments += [script, *payload.command[1:]]
        else:
            as_user.write(user, f"{folder}/job.sh", batches.wrapped(spec, folder, checkpoints, sbatch))
            arguments, cwd = [*arguments, f"{folder}/job.sh"], folder
        umask = env.pop("FAIRGPU_UMASK", "")
        umask = umask if re.fullmatch("[0-7]{1,4}", umask) else "022"
        self._receipts.add(receipt := _receipt_of(spec, name, mark, checkpoints))
        done = as_user.run(user, ["/usr/bin/env", "-C", cwd, sbatch, *arguments], env | {"PWD": cwd}, int(umask, 8))
        return self._outcome(receipt, done)

    def _outcome(self, receipt: Receipt, done: as_user.Result) -> int:
        """The user can make sbatch print anything, so only Slurm's own record of the job is believed."""
        complaint = done.errors.replace("sbatch: error: ", "").replace("\n", ". ")[-1000:]
        if done.status and _UNSENT.search(complaint):
            self._receipts.withdraw(receipt)
            raise Unavailable(f"Slurm's controller does not answer: see `scontrol ping`. {NOTHING_CHANGED}")
        if done.status and done.status > 0 and not done.output and not _UNSURE.search(complaint):
            self._receipts.withdraw(receipt)
            raise BadInput(f"sbatch refused the job: {complaint}")
        if printed := re.search(r"(?m)^([1-9][0-9]{0,9})(;.*)?$", done.output):
            self._confirm(read_jobs([printed[1]]).values())
        if done.status == 0 and receipt.name in self._receipts.unconfirmed:
            self._confirm(read_jobs().values())
            if receipt.name in self._receipts.unconfirmed:
                self._receipts.withdraw(receipt)
                raise BadInput(f"sbatch queued no job on this cluster. It said: {complaint or done.output[-200:]}")
        return self._earlier(receipt.name) or 0


def _number(reference: str) -> int:
    return int(re.split("[_+]", reference)[0])


def _receipt_of(spec: JobSpec, name: str, mark: str, checkpoints: str) -> Receipt:
    kept = {field: getattr(spec.payload, field) for field in _OF_THE_PAYLOAD}
    kept |= {field: getattr(spec.request, field) for field in _OF_THE_REQUEST}
    kept |= {"env": dict.fromkeys(spec.payload.env, ""), "after": spec.after, "given": sorted(spec.given)}
    origins = [[index, *origin] for index, origin in spec.origins.items()]
    return Receipt(name, spec.request.user, mark, time.time(), checkpoints, kept, origins, spec.payload.webhook)


def _spec_in(receipt: Receipt) -> JobSpec:
    kept = receipt.options
    typed = {"command": tuple(kept["command"]), "after": tuple(kept["after"]), "given": frozenset(kept["given"])}
    origins = {index: Origin(*origin) for index, *origin in receipt.origins}
    return JobSpec().updated(**kept | typed | {"each": Resources(*kept["each"]), "origins": origins})
