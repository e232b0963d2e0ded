"""`fairgpu budget`. Each file beside this one has the commands of one subject."""

import click

from fairgpu.cli.commands.budget import grants, history, preview, requests, tree

COMMANDS = [
    tree.list_,
    tree.set_,
    tree.apply,
    tree.move,
    tree.archive,
    preview.preview,
    history.history,
    history.undo,
    grants.grant,
    grants.grants,
    grants.revoke,
    requests.request,
    requests.requests,
    requests.approve,
    requests.decline,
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
