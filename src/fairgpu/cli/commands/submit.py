"""`fairgpu submit` as click reads it, with the parts that the other commands for new jobs share."""

from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from fairgpu.cli import submitting
from fairgpu.cli.job_options import JOB_OPTIONS, is_job_file
from fairgpu.cli.params import json_option
from fairgpu.cli.text import tell, wants_json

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
    options = [click.option(each.flag, each.name, **each.settings) for each in JOB_OPTIONS]
    for parameter in reversed([*options, *_WHAT_TO_RUN]):
        function = parameter(function)
    return click.command(cls=_JobCommand)(function)


def given_options() -> dict[str, Any]:
    """The parameters that are on the command line."""
    ctx = click.get_current_context()
    return {
        name: value
        for name, value in ctx.params.items()
        if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE and value != ()
    }


@job_command
@json_option
def submit(**_: Any) -> None:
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
    submitting.submit(given_options(), wants_json())
