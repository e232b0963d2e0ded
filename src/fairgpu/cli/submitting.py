"""Submits a job, and tells the user its terms."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fairgpu.cli import describe
from fairgpu.cli.job_files import with_files
from fairgpu.cli.text import duration, print_json, say, tell
from fairgpu.client import Client
from fairgpu.errors import BadInput, NotFound
from fairgpu.units import count, format_size

if TYPE_CHECKING:
    from fairgpu.wire import Job


def submit(given: Mapping[str, Any], as_json: bool = False) -> int:
    """Do what `fairgpu submit` does, and return its exit status."""
    client = Client()
    tell_id(send(client, **with_files(client, given)), as_json)
    return 0


def for_client(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the flags to the arguments of `Client.submit`."""
    options = {**flags, "env": dict(map(_variable, flags.get("env", ())))}
    spare, runtime = options.pop("spare", False), options.get("min_runtime")
    runtime_flags = {"--spare": spare, "--debug": options.get("debug"), "--min-runtime": runtime is not None}
    if len(given := [flag for flag, used in runtime_flags.items() if used]) > 1:
        from click import UsageError

        raise UsageError(f"{' and '.join(given)} each set the minimum runtime: give only one of them.")
    return options | {"min_runtime": 0} if spare else options


def send(client: Client, **flags: Any) -> Job:
    """Submit what the job options describe, and tell the user the terms."""
    options = for_client(flags)
    if options["budget"] is None:
        options["budget"] = _budget_of_this_job(client)
    job = client.submit(**options)
    tell_terms(job, options)
    if job["id"] and client._submits_to_slurm() and "#SBATCH" not in (options.get("script") or ""):
        _tell_slurms_defaults(job, options)
    # The job is queued, so a server that goes away now must not fail the command. Nothing more is asked of it.
    if not client.is_beside_server() and not job["image"] and not client._server.get("cluster"):
        tell("By URL your environment is not sent: the job gets a login's, and what --env names.")
        if not (options.get("cwd") or options.get("snapshot")):
            tell("It starts in AN EMPTY FOLDER, its $FAIRGPU_CHECKPOINT_DIR. For another, use --cwd.", "yellow")
    return job


def tell_terms(job: Job, options: Mapping[str, Any]) -> None:
    _tell_protection(job, options.get("grace"))
    if not options.get("debug") and (cost := describe.cost_of_a_stop(job)):
        tell(cost, "yellow" if job["saves"] == "never" else None)
    if options.get("snapshot") and job["id"]:
        _tell_folder(job)
    if not job["id"]:
        tell(f"{describe.dry_run_result(job)} Nothing was submitted.", "cyan")


def tell_id(job: Job, as_json: bool) -> None:
    if job["id"] and job["state"] in ("queued", "cancelled"):
        tell(describe.now(job), "red" if job["ended"] else "cyan")
    if as_json:
        print_json(job)
    elif job["id"]:
        say(str(job["id"]))


def _budget_of_this_job(client: Client) -> str | None:
    """Return the budget of the job that this command runs in, such as a workspace, if there is one."""
    if not (id := os.environ.get("FAIRGPU_JOB_ID")):
        return None
    try:
        job = client.job(id)
    except (BadInput, NotFound):  # The job is another server's.
        return None
    return job["budget"] if job["state"] == "running" and job["user"] == client.info()["user"] else None


def _variable(setting: str) -> tuple[str, str]:
    name, equals, value = setting.partition("=")
    if not name:
        raise BadInput("--env needs a name: write --env NAME=VALUE, or --env NAME to pass on your own value")
    if not equals and name not in os.environ:
        raise BadInput(f"--env {name}: that variable is not set here. Export it, or write --env {name}=VALUE")
    return name, value if equals else os.environ[name]


def _tell_slurms_defaults(job: Job, options: Mapping[str, Any]) -> None:
    """Elsewhere a job that names none of these has no limit on them."""
    limits = {"cpus": f"{job['cpus']:g}", "memory": job["memory"] and format_size(job["memory"])}
    limits["timeout"] = duration(job["timeout"]) if job["timeout"] else ""
    if words := [f"--{name} {value}" for name, value in limits.items() if value and not options.get(name)]:
        tell(f"It has Slurm's defaults: {' '.join(words)}.")


def _tell_folder(job: Job) -> None:
    if job["folder"]:
        each = " (%j is each task's own id)" if job["tasks"] else ""
        tell(f"It runs in a copy of this folder. What it writes there is kept in {job['folder']}{each}.")
    else:
        tell(
            "It runs in a copy of this folder. What it writes there is LOST when an attempt ends: "
            "this cluster has no volume for checkpoints.",
            "yellow",
        )


def _tell_protection(job: Job, asked_grace: float | None) -> None:
    size = f"{count(job['tasks']['total'], 'task')} of {describe.size(job)}" if job["tasks"] else describe.size(job)
    subject = f"{describe.title(job) if job['id'] else 'Such a job'} ({size})"
    verb, protection = "is" if job["id"] else "would be", f"protected for {duration(job['min_runtime'])} once it runs"
    if job["funded"] and job["gpus"]:
        tell(f"{subject} {verb} charged to {job['budget']} and {protection}.")
    elif job["funded"]:
        tell(f"{subject} {verb} free for {job['budget']} and {protection}.")
    else:
        cause = "" if not job["min_runtime"] else f"{job['budget']} has no share in pool {job['pool']}, so "
        competitor = "funded work" if job["gpus"] else "funded work that needs its CPUs or memory"
        tell(
            f"{subject} {verb} SPARE and NOT PROTECTED: {cause}nobody pays, and it yields at once to {competitor}.",
            "yellow",
        )
    if 0 < job["gpus"] < 1:
        limit = f"Keep to {job['gpus']:.0%} of it, or the job and its neighbours may run out."
        tell(f"It may share its GPU, and GPU MEMORY IS NOT ISOLATED. {limit}", "yellow")
    if asked_grace and job["grace"] < asked_grace:
        tell(f"Its grace is {duration(job['grace'])}, the most that the server allows for such a job.", "yellow")
