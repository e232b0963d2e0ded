"""The `fairgpu` command and the table of its subcommands."""

import keyword
import os
from importlib import import_module

import click

from fairgpu._version import __version__
from fairgpu.cli import imports_are_done
from fairgpu.errors import did_you_mean

SECTIONS = {
    "Jobs": "run submit shell attach exec forward queue show logs wait cancel hold release update resubmit why open",
    "Administration": "serve doctor slurm budget report idle what-if node audit token db export",
    "Without a server": "demo simulate import generate",
}
# These modules in commands/ hold several commands. Every other command has a module of its own name.
SHARED_MODULES = {
    "control": ("cancel", "hold", "release", "update"),
    "logs": ("logs", "wait"),
    "show": ("show", "why"),
    "sign_in": ("token", "open"),
    "history": ("import", "export"),
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in SECTIONS.values() for name in names.split()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        known = self.list_commands(ctx)
        if cmd_name in known:
            module = next(
                (module for module, names in SHARED_MODULES.items() if cmd_name in names), cmd_name.replace("-", "_")
            )
            name = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name.replace("-", "_")
            command: click.Command = getattr(import_module(f"fairgpu.cli.commands.{module}"), name)
            return command
        if not ctx.resilient_parsing:
            ctx.fail(f"there is no command {cmd_name!r}. {did_you_mean(cmd_name, known)}")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = {name: command for name in names.split() if (command := self.get_command(ctx, name))}
            with formatter.section(title):
                formatter.write_dl([(name.ljust(8), each.get_short_help_str(66)) for name, each in commands.items()])


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="fairgpu %(version)s")
def fairgpu() -> None:
    """A GPU scheduler that divides GPU time through budgets.

    Commands find the server in FAIRGPU_HOME, or at FAIRGPU_URL with FAIRGPU_TOKEN.

    \b
    Examples:
      fairgpu demo
      fairgpu serve --config budgets.yaml
      fairgpu run --gpus 2 python train.py
      eval "$(_FAIRGPU_COMPLETE=bash_source fairgpu)"   # Tab completion
    """
    imports_are_done()  # The subcommand is loaded by now.


def invoke(args: list[str]) -> int:
    """Run a command and return its exit status. Unlike click's own main, this lets Ctrl-C and closed pipes through."""
    if "_FAIRGPU_COMPLETE" in os.environ:
        fairgpu.main(prog_name="fairgpu")
    try:
        with fairgpu.make_context("fairgpu", args, color=False if os.environ.get("NO_COLOR") else None) as ctx:
            fairgpu.invoke(ctx)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    return 0
