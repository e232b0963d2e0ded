"""Writes the parts of the manual that come from the code. `make docs` runs it.

Each part lies between the comments `<!-- generated: NAME -->` and `<!-- end -->` in a page.
"""

import inspect
import re
from pathlib import Path

import click

from fairgpu import Client
from fairgpu.cli.root import fairgpu
from fairgpu.controller.metrics import GAUGES, StepMetrics

DOCS = Path(__file__).parents[2] / "docs"


def commands(group=fairgpu, above=()):
    context = click.Context(group)
    for word in group.list_commands(context):
        command, words = group.get_command(context, word), (*above, word)
        yield from commands(command, words) if isinstance(command, click.Group) else [(" ".join(words), command)]


def options(command):
    return [param for param in command.params if isinstance(param, click.Option) and "--json" not in param.opts]


def command_table():
    yield from ("| Command | What it does | Options |", "|---|---|---|")
    for name, command in commands():
        usage = " ".join([name, *command.collect_usage_pieces(click.Context(command))[1:]])
        flags = " ".join(f"`{option.opts[-1]}`" for option in options(command))
        flags = "[Job options](#job-options)" if "--grace" in flags else flags
        summary = " ".join(inspect.cleandoc(command.help).split("\n\n")[0].split())
        yield f"| `{usage}` | {summary} | {flags} |"


def job_option_table():
    submit = dict(commands())["submit"]
    yield from ("| Option | Meaning |", "|---|---|")
    yield from ("| `{}` | {} |".format(*option.get_help_record(click.Context(submit))) for option in options(submit))


def client_methods():
    for name, method in inspect.getmembers(Client, inspect.isfunction):
        if not name.startswith("_"):
            signature = inspect.signature(method)
            _, *given = signature.parameters.values()
            bare = inspect.Signature([each.replace(annotation=each.empty) for each in given])
            returns = signature.return_annotation
            yield f"- `{name}{'(command, **options)' if name == 'submit' else bare} -> {returns}`"


def metric_table():
    counted = StepMetrics()
    counted.expect_losses([("pool", "budget", "funded")])  # A metric shows its labels only once it has a sample.
    yield from ("| Metric | Labels | Meaning |", "|---|---|---|")
    yield from sorted(f"| `fairgpu_{name}` | {labels} | {meaning} |" for name, (labels, meaning) in GAUGES.items())
    for family in counted.registry.collect():
        labels = " ".join(label for label in family.samples[0].labels if label != "le")
        yield f"| `{family.name}{'_total' * (family.type == 'counter')}` | {labels} | {family.documentation} |"


PARTS = {"commands": command_table, "job-options": job_option_table, "client": client_methods, "metrics": metric_table}


def regenerated(text):
    def part(found):
        return "\n".join([found[1], "", *PARTS[found[2]](), "", "<!-- end -->"])

    return re.sub(r"(<!-- generated: (\S+) -->).*?<!-- end -->", part, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(regenerated(page.read_text()))
