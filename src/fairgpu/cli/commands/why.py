import click

from fairgpu.cli import describe
from fairgpu.cli.params import JOB, json_option, recent_job
from fairgpu.cli.table import print_table
from fairgpu.cli.text import paragraph, print_json, say
from fairgpu.client import Client
from fairgpu.units import count


@click.command()
@click.argument("id", type=JOB, shell_complete=recent_job)
@json_option
def why(id: int | str, as_json: bool) -> None:
    """Explain why a job waits or was stopped, and what would help.

    \b
    Examples:
      fairgpu why 7
    """
    story = Client().why(id)
    if as_json:
        print_json(story)
        return
    paragraph(f"Job {id} ({story['state']}): {story['reason']}")
    for detail in story["details"]:
        paragraph(detail, lead="  ")
    if start := story["expected_start"]:
        promise = "a promise" if start["firm"] else "an estimate"
        paragraph(f"It should start {describe.expected(start)} ({promise}).", lead="  ")
    if ahead := story["ahead"]:
        say()
        first = f", first of all these {len(ahead)}" if story["ahead_count"] > len(ahead) else ""
        say(f"{count(story['ahead_count'], 'job')} ahead of it{first}:")
        print_table(["ID", "USER", ">GPUS", "BUDGET"], [[j["label"], j["user"], j["gpus"], j["budget"]] for j in ahead])
    if story["advice"]:
        say()
        say("What would help:")
        for advice in story["advice"]:
            paragraph(advice, lead="  - ")
