"""`fairgpu submit`, and the job options that it shares with `fairgpu run`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from fairgpu.cli import describe
from fairgpu.cli.job_files import is_job_file, with_files
from fairgpu.cli.params import AMOUNT, ARRAY, DURATION, GPUS, SAVES, SIZE, any_pool, json_option, leaf_budget
from fairgpu.cli.text import duration, exit_if_json, say, tell
from fairgpu.client import Client
from fairgpu.errors import BadInput, NotFound
from fairgpu.units import count, format_size

if TYPE_CHECKING:
    from fairgpu.wire import Job

JOB_OPTIONS = [
    click.option("--budget", metavar="PATH", shell_complete=leaf_budget, help="Who pays. Optional if you have one."),
    click.option("--gpus", type=GPUS, help="GPUs per node (default 1), or part of one: 0.5."),
    click.option("--nodes", type=int, metavar="N", help="Nodes, which start and stop together (default 1)."),
    click.option("--pool", metavar="A[,B]", shell_complete=any_pool, help="The kind of GPU, or several that will do."),
    click.option("--cpus", type=AMOUNT, help="CPUs per node (default 1 with --gpus 0)."),
    click.option("--memory", type=SIZE, help="Memory per node, like 64G."),
    click.option("--min-runtime", type=DURATION, help="How long each attempt is protected (default 1h)."),
    click.option("--spare", is_flag=True, help="Free, but yields at once to funded work."),
    click.option("--debug", is_flag=True, help="Protected for 15m, and goes ahead of the queue."),
    click.option("--saves", type=SAVES, help="When it saves: notice, a span like 1h, or never (default)."),
    click.option("--grace", type=DURATION, help="Time to save, from notice to kill (default 30s)."),
    click.option("--signal", metavar="NAME", help="The signal that follows the notice (default TERM)."),
    click.option("--timeout", type=DURATION, help="Stop the job if an attempt runs this long."),
    click.option("--requeue/--no-requeue", default=True, help="If preempted, queue again (the default) or end."),
    click.option("--retries", type=int, default=0, metavar="N", help="Run it again up to N times if it fails."),
    click.option("--priority", type=int, default=0, metavar="N", help="Order among your own jobs, higher first."),
    click.option("--array", type=ARRAY, metavar="0-9[%N]", help="One task for each index, at most N at once."),
    click.option("--after", multiple=True, metavar="ID", help="Wait for its success; or any:ID, failed:ID, each:ID."),
    click.option("--hold", is_flag=True, help="Wait for `fairgpu release`."),
    click.option("--dry-run", is_flag=True, help="Say what would happen, and submit nothing."),
    click.option("--name", help="A label for the queue."),
    click.option("--output", metavar="FILE", help="Copy its output to a file. %j is the job's id."),
    click.option("--webhook", metavar="URL", help="Post there when it starts, is preempted and ends."),
    click.option("--cwd", metavar="DIR", help="Its folder. Default: this one; by URL, an empty one."),
    click.option("--env", multiple=True, metavar="K[=V]", help="Set a variable, or pass on yours. Repeatable."),
    click.option("--snapshot", is_flag=True, help="Run in a copy of this folder, as it is now."),
    click.option("--image", metavar="NAME", help="On a cluster: the container image."),
    click.option("--secret", "secrets", multiple=True, metavar="NAME", help="On a cluster: a secret. Repeatable."),
]
_WHAT_TO_RUN = [
    click.option("--file", type=click.Path(readable=False), help="Read options from a YAML job file."),
    click.argument("command", nargs=-1, type=click.UNPROCESSED),
]


class TakesJobOptions(click.Command):
    """Explains Slurm's flags, for which click's guesses would mislead: it would offer --spare for --parsable."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            from fairgpu.cli.job_files.translation import INSTEAD

            flag = error.option_name
            if flag in INSTEAD:
                raise click.UsageError(f"{flag} is Slurm's: {INSTEAD[flag]}.", ctx) from None
            if any(flag in option.opts for option in submit.params):
                raise click.UsageError(f"{flag} is for `fairgpu submit`, not `fairgpu {self.name}`.", ctx) from None
            raise


class _JobCommand(TakesJobOptions):
    """Options end at the command's first word, so its own options need no `--`."""

    allow_interspersed_args = False

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = list(args)
        rest = super().parse_args(ctx, args)
        if ctx.resilient_parsing:
            return rest
        command, file = list(ctx.params["command"]), ctx.params["file"]
        if not command and file is None:
            raise click.UsageError("Missing argument: give a command, a script or a job file.", ctx)
        if command and is_job_file(command[0]):
            return self._parse_around(ctx, words[: -len(command)], command[0], command[1:])
        ours = {flag for parameter in self.params for flag in (*parameter.opts, *parameter.secondary_opts)}
        ours.discard("command")
        before, after = ({word.partition("=")[0] for word in part} for part in (words[: -len(command)], command))
        if "--" not in before and (late := sorted(after & ours - before)):
            tell(
                f"Passing {', '.join(late)} to {command[0]}: options for fairgpu go before the command. "
                "If that is what you meant, put -- before the command.",
                "yellow",
            )
        return rest

    def _parse_around(self, ctx: click.Context, before: list[str], file: str, after: list[str]) -> list[str]:
        """A job file is no program, so options may follow it too."""
        ctx.params.clear()
        rest = super().parse_args(ctx, ["--file", file, *(before[:-1] if before[-1:] == ["--"] else before), *after])
        if ctx.params["command"] or ctx.params["file"] != file:
            raise click.UsageError(
                f"only options may follow {file}. Submit one job file at a time; to run another command with its "
                f"options, write --file {file} COMMAND.",
                ctx,
            )
        return rest


def job_command(function: Callable[..., None]) -> click.Command:
    for parameter in reversed([*JOB_OPTIONS, *_WHAT_TO_RUN]):
        function = parameter(function)
    return click.command(cls=_JobCommand)(function)


def for_client(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the flags to the arguments of `Client.submit`."""
    options = {**flags, "env": dict(map(_variable, flags.get("env", ())))}
    spare, runtime = options.pop("spare", False), options.get("min_runtime")
    runtime_flags = {"--spare": spare, "--debug": options.get("debug"), "--min-runtime": runtime is not None}
    if len(given := [flag for flag, used in runtime_flags.items() if used]) > 1:
        raise click.UsageError(f"{' and '.join(given)} each set the minimum runtime: give only one of them.")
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
    if not client.is_beside_server() and not job["image"] and not client.info().get("cluster"):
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


def tell_id(job: Job) -> None:
    if job["id"] and job["state"] in ("queued", "cancelled"):
        tell(describe.now(job), "red" if job["ended"] else "cyan")
    exit_if_json(job)
    if job["id"]:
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


@job_command
@json_option
def submit(**options: Any) -> None:
    """Queue a job and print its id.

    It runs in this folder, with this environment. By URL or on a cluster, only what --cwd and --env name is sent. For
    its minimum runtime it is protected. After that it runs on until a budget that has had less needs the GPUs; then it
    gets a notice, has its grace to save, and is requeued. Unless it saves at the notice, that budget first waits for
    it to save or finish, for up to 3 days by default.

    In place of a command, give a script with #SBATCH lines, or a YAML job file whose keys are these options. Flags win.

    \b
    Examples:
      fairgpu submit --gpus 8 --min-runtime 4h python train.py --lr 3e-4
      fairgpu submit --spare --name sweep -- ./sweep.sh
      fairgpu submit --budget vision train.sbatch
      fairgpu submit job.yaml
      id=$(fairgpu submit --budget vision make eval) && fairgpu wait $id
    """
    client = Client()
    tell_id(send(client, **with_files(client, options)))
