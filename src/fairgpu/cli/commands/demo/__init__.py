"""`fairgpu demo`."""

import shlex
import shutil
import sys
from pathlib import Path

import click

from fairgpu.cli.text import paragraph, print_fields, say


@click.command()
@click.option("--keep", is_flag=True, help="Afterwards, keep the dashboard open and the jobs competing until Ctrl-C.")
def demo(keep: bool) -> None:
    """Watch a real server share 8 pretend GPUs, in half a minute.

    It prints a link to its dashboard. It needs no GPU, leaves any other
    server alone, and cleans up after itself.

    \b
    Examples:
      fairgpu demo
      fairgpu demo --keep
    """
    from fairgpu.cli.commands.demo import scenes
    from fairgpu.cli.commands.demo.stage import open_stage

    say("fairgpu demo", bold=True)
    paragraph("A real server and real processes, on pretend GPUs. Seconds stand in for hours.")
    with open_stage() as stage:
        say(f"Watch it live: {stage.sign_in_link()}")
        scenes.play(stage)
        if keep:
            scenes.encore(stage)
    say()
    say("The server has stopped and its files are gone. Your turn:", bold=True)
    suggest_commands(keep)


def suggest_commands(keep: bool) -> None:
    program = Path(sys.argv[0]).absolute()
    if program.name == "fairgpu" and not shutil.which("fairgpu"):  # `make demo` runs it by its path.
        say(f'  export PATH={shlex.quote(str(program.parent))}:"$PATH"')
    print_fields(
        [
            ("  fairgpu demo --keep", None if keep else "stay to explore the dashboard"),
            ("  fairgpu serve --fake-gpus 8", "start a server (with real GPUs, omit the flag)"),
            ("  fairgpu run --gpus 2 env", "in another terminal, run a job"),
            ("  fairgpu queue", "see who runs, who waits and why"),
            ("  fairgpu budget list", "see who has had what"),
        ]
    )
