"""Closes a partition's gate: first a plan to show, and then its changes, all or nothing."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from fairgpu.errors import FairgpuError
from fairgpu.executors.slurm import commands, updates
from fairgpu.executors.slurm.reading import read_partitions
from fairgpu.executors.slurm.records import LIVE, Cluster, is_gated, twin_of
from fairgpu.executors.slurm.setup import advice, associations, conf_edits, conf_file, controller
from fairgpu.executors.slurm.setup.advice import Advice
from fairgpu.units import count


class Plan:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster, self._config, self.name, self.twin = cluster, cluster.config, name, twin_of(name)
        self._old = controller.read_conf(cluster.config)
        self._new = conf_edits.with_appending(conf_edits.with_gate(self._old, name), name)
        self.files = self._new.changed_from(self._old)
        self.diff = self._new.diff_from(self._old)
        self._must_reconfigure = bool(self.files) or not self._is_live()
        self._associations = associations.to_add(cluster.config, name)
        self.commands = self._associations + [["scontrol", "reconfigure"]] * self._must_reconfigure
        self.backups: list[Path] = []

    def _is_live(self) -> bool:
        appends = advice.is_set(self._config, "JobFileAppend")
        return is_gated(self._cluster.partitions, self.name) and appends and controller.is_loaded(self._config)

    @property
    def effects(self) -> list[str]:
        states = [job.state for job in self._cluster.jobs.values() if self.name in job.partitions]
        running, waiting = sum(state in LIVE for state in states), states.count("PENDING")
        effects = [
            f"People go on submitting to {self.name}, which shows as DOWN. fairgpu starts each job by moving it to "
            f"{self.twin}, which has the same nodes and limits and starts no job for anyone else.",
            f"Running now: {count(running, 'job')}. Running jobs carry on, and past their minimum runtime they can be "
            "preempted like any other.",
            f"Waiting now: {count(waiting, 'job')}. Waiting jobs keep their holds, and start in fairgpu's order.",
            "While the server is down, running jobs carry on and people can submit, but no job starts here.",
            f"Slurm kills the jobs in {self.twin} if that line is ever lost from slurm.conf, so put it in every "
            "template of the file too.",
        ]
        if not advice.is_set(self._config, "JobFileAppend"):
            effects.append(
                "In every partition, output files are appended to, so that a requeue keeps them. A job that reuses a "
                "file's name and wants it emptied needs --open-mode=truncate."
            )
        if self._must_reconfigure:
            effects.append("Slurm reads its configuration again, which resets any limit that was set only by scontrol.")
        return effects

    def warnings(self, governed: Collection[str]) -> list[Advice]:
        found = [
            *advice.ways_round(self._cluster, self.name, governed),
            *advice.preemption(self._cluster, self.name, governed),
            *advice.submit_plugins(self._config, self.name),
            *advice.latency(self._config),
        ]
        if self.files and (backups := controller.hosts(self._config)[1:]):
            message = f"A backup controller that takes over without the line for {self.twin} kills its jobs."
            found.append(Advice(message, f"Unless the file is shared, copy it to {', '.join(backups)} at once."))
        return found

    def check(self) -> None:
        """Raise FairgpuError if the plan cannot be carried out safely from here."""
        for path in self.files:
            if not controller.is_here(self._config):
                cause = f"this machine is not the controller. Run this on {controller.hosts(self._config)[0]}, or make"
            elif self._old.is_managed(path):
                cause = f"a tool writes {path}, and would undo an edit. Have it make"
            elif not conf_file.can_replace(path):
                cause = f"you cannot write {path}. Run this as root, or make"
            else:
                continue
            raise FairgpuError(f"nothing changed, because {cause} the changes that are shown, and run this again")
        if self.files and not controller.is_loaded(self._config):
            raise FairgpuError(
                f"nothing changed, because {self._old.main} has edits that Slurm has not read, and they would take "
                "effect too. Check them, run `scontrol reconfigure`, and run this again"
            )
        harm = controller.harm_of_reconfiguring(self._cluster, self._new, (self.name, self.twin))
        if self._must_reconfigure and harm:
            raise FairgpuError(f"nothing changed, because Slurm must be reconfigured, and {harm}")

    def apply(self, tell_server: Callable[[], object]) -> None:
        """The server is told last, so that it starts no job in a twin that a failure would take away."""
        with controller.locked(self._old):
            for command in self._associations:  # They do no harm if the rest fails.
                commands.run(*command)
            for path in self.files:
                self.backups.append(path.with_name(f"{path.name}.before-fairgpu-{time.strftime('%Y%m%d-%H%M%S')}"))
                conf_file.write_like(path, self.backups[-1], self._old.texts[path])
            try:
                conf_file.save(self._new, self._old)
                if self._must_reconfigure:
                    self._close_gate()
                tell_server()
            except (FairgpuError, KeyboardInterrupt) as error:
                raise FairgpuError(f"{str(error) or 'interrupted'}\n{self._roll_back()}") from None

    def _close_gate(self) -> None:
        read_partitions()  # Every command parses the file, and a file that Slurm cannot parse would end the controller.
        controller.reconfigure()
        if not controller.await_partitions(lambda now: self.twin in now, 5):
            raise FairgpuError(f"Slurm has no partition {self.twin} after reading its file. Is that {self._old.main}?")
        now = read_partitions()
        # With ReconfigFlags, partitions keep their states and settings.
        if now[self.twin].settings.get("Alternate") != self.name:
            updates.send([{"PartitionName": self.twin, "Alternate": self.name}])
        if now[self.twin].state == "UP" or now[self.name].state != "DOWN":
            controller.set_states({self.name: "DOWN", self.twin: "DOWN"})

    def _roll_back(self) -> str:
        before = self._cluster.partitions
        try:
            has_jobs = False
            if self.twin not in before and self.files:
                with suppress(FairgpuError):  # The file must be put back even if Slurm does not answer.
                    has_jobs = not controller.delete_if_empty(self.twin)
            if has_jobs:
                raise FairgpuError(f"{self.twin} already has jobs")
            conf_file.save(self._old, self._new)
            if self.files:
                controller.reconfigure()
            if self._must_reconfigure and not is_gated(before, self.name):
                controller.set_states({name: before[name].state for name in (self.name, self.twin) if name in before})
        except FairgpuError as error:
            return f"Not everything was put back: {error}. Run `fairgpu slurm release {self.name}`."
        for backup in self.backups:
            backup.unlink()
        return "Slurm and its configuration are as they were."
