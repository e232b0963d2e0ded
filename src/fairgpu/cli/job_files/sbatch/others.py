"""The options of sbatch that have no counterpart here. Each is another's synonym, changes nothing, or is refused."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from fairgpu.cli.job_files.sbatch import values
from fairgpu.cli.job_files.sbatch.directives import Directive, Header

_HARMLESS = {
    "mail-type mail-user": "use --webhook",
    "qos priority": "budgets decide who goes first. See --spare and --debug",
    "comment wckey extra mcs-label acctg-freq profile": "it is only for Slurm's records",
    "help usage version wrap": "as in Slurm, it does nothing in a script",
    "clusters cluster-constraint": "there is one cluster",
    "get-user-env": "a job already has the variables of a login",
    "kill-on-invalid-dep": "a job whose dependency can never be met is always cancelled",
    "wait-all-nodes delay-boot use-min-nodes prefer": "it only bears on when and where the job starts",
    "hint cpu-freq gpu-freq power mem-bind gres-flags distribution ntasks-per-core network switches contiguous "
    "spread-job segment consolidate-segments stepmgr": "it only tunes speed",
}
_REFUSED = {
    "begin": "a job cannot wait for a time: remove it, submit with --hold, and have `at` run `fairgpu release`",
    "deadline": "a job that is too late is not removed: remove it, and see `fairgpu why` for when the job should start",
    "reservation": "there are no named reservations: remove it",
    "licenses": "licenses are not counted: remove it. To limit an array, write it like --array=0-9%2",
    "container container-id": "remove it. On a cluster, --image before the script names the container",
    "uid gid": "a job runs as whoever submits it: remove it",
    "export-file": "remove it, and name the variables with --export",
    "nodefile batch": "the scheduler picks the nodes: remove it, or name a pool with --partition",
    "propagate": "a job does not get the limits of your shell: remove it, and set them with `ulimit` in the script",
    "core-spec thread-spec": "no CPUs are kept for the system: write --exclusive instead",
    "no-kill": "a job of several nodes stops when one of them fails: remove it",
}
HARMLESS = {name: why for names, why in _HARMLESS.items() for name in names.split()}
REFUSED = {name: advice for names, advice in _REFUSED.items() for name in names.split()}
TOPOLOGY = ("sockets-per-node", "cores-per-socket", "threads-per-core")


def spell_out(header: Header) -> None:
    """Replaces each option that stands for others with those."""
    header.unused = [each for directive in header.unused for each in _spelled_out(directive)]


def _spelled_out(line: Directive) -> Iterator[Directive]:
    if line.name == "tres-per-task":
        for entry in line.value.replace("=", ":").split(","):
            if entry.startswith("cpu:"):
                yield line._replace(name="cpus-per-task", value=entry[4:])
            else:
                yield line._replace(name="gpus-per-task", value=str(line._replace(value=entry).read(values.gres)))
    elif line.name == "tres-bind":
        if not (found := re.fullmatch(r"gres[/:]gpu:([^+]+)", line.value)):
            raise line.error("only GPUs can be bound: write it like gres/gpu:single:1")
        yield line._replace(name="gpu-bind", value=found[1])
    elif line.name == "extra-node-info":
        parts = zip(TOPOLOGY, line.value.split(":", 2), strict=False)
        yield from (line._replace(name=name, value=value) for name, value in parts if value != "*")
    else:
        yield line


def settle(header: Header, nodes: int) -> None:
    """Whatever is left is refused, unless it is known to change nothing."""
    for line in header.unused:
        if why := HARMLESS.get(line.name) or _why_met(line, nodes):
            header.ignore(line, why)
        elif line.name not in ("parsable", "quiet", "verbose"):
            raise line.error(REFUSED.get(line.name, "there is nothing like it here: remove it"))


def _why_met(line: Directive, nodes: int) -> str | None:
    match line.name, line.value.lower():
        case "begin", time if _has_come(time):
            return "that time has come"
        case "no-kill", value if nodes == 1 or value == "off":
            return "a job ends with its node"
        case ("propagate", "none") | ("oom-kill-step", "0"):
            return "that is how every job runs"
    return None


def _has_come(time: str) -> bool:
    if "-" in time:
        with suppress(ValueError, OverflowError):
            return datetime.fromisoformat(time.upper()).astimezone() <= datetime.now().astimezone()
    return re.fullmatch(r"today|now(\+0+[a-z]*)?", time) is not None
