import shlex
from pathlib import Path

import click

from fairgpu.cli.params import DURATION, json_option
from fairgpu.cli.text import print_json, say
from fairgpu.client import Client

FILES = ("jobs.csv", "scenario.yaml")


@click.command()
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Folder for the scenario.")
@click.option("--since", type=DURATION, default="30d", show_default=True, help="How far back to go.")
@json_option
def export(out: Path, since: float, as_json: bool) -> None:
    """Write the server's history as a scenario.

    Edit its budgets or policy and simulate it, to see what a change would have done.

    \b
    Examples:
      fairgpu export --out last-month
      fairgpu export --out last-week --since 7d
    """
    from fairgpu.sim.folder import prepare_folder, writing_to

    exported = Client().export(since=since)
    prepare_folder(out, FILES, replace=False)
    with writing_to(out):
        for name in FILES:
            (out / name).write_text(exported["files"][name], encoding="utf-8")
    if as_json:
        print_json({"scenario": str(out / "scenario.yaml"), "notes": exported["notes"]})
        return
    for note in exported["notes"]:
        say(note)
    say(f"Next: {shlex.join(['fairgpu', 'simulate', str(out), '--out', str(out / 'results')])}")
