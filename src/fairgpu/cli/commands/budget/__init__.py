"""`fairgpu budget`. Each file beside this one has the commands of one subject."""

import click

from fairgpu.cli.commands.budget import changes, grants, preview, tree

COMMANDS = [
    *(tree.list_, tree.set_, tree.apply, tree.move, tree.archive, tree.restore),
    *(preview.preview, changes.history, changes.undo),
    *(grants.grant, grants.grants, grants.revoke, grants.request, grants.requests, grants.approve, grants.decline),
]


@click.group(commands=COMMANDS)
def budget() -> None:
    """See and change who has what share.

    \b
    Examples:
      fairgpu budget list
      fairgpu budget set vision --share 30 --reason "Paper deadline"
      fairgpu budget request vision --share 80 --for 7d --reason Rebuttal
      fairgpu budget apply budgets.yaml
    """
