"""`fairgpu token` and `fairgpu open`, which give credentials to programs and to browsers."""

import os
import sys

import click

from fairgpu.cli.params import DURATION, ID, any_token, json_option
from fairgpu.cli.table import print_list
from fairgpu.cli.text import clock, exit_if_json, print_json, say, tell, wants_json
from fairgpu.client import Client
from fairgpu.client.transport import Transport


@click.group()
def token() -> None:
    """Manage the tokens for connecting to a server over TCP.

    \b
    Examples:
      fairgpu token create --name laptop
      fairgpu token list
      fairgpu token revoke 3
    """


@token.command()
@click.option("--user", metavar="NAME", help="Make it for someone else (administrators only).")
@click.option("--name", help="A label, such as where it will be kept.")
@click.option("--lifetime", type=DURATION, help="How long until it expires.")
@json_option
def create(user: str | None, name: str | None, lifetime: float | None) -> None:
    """Print a new token. It is shown only this once.

    \b
    Examples:
      export FAIRGPU_TOKEN=$(fairgpu token create)
      fairgpu token create --user bo --name laptop --lifetime 7d
    """
    client = Client()
    server = client.info() if user else None  # Asked later, a restart could fail the command once the token exists.
    new = client.create_token(user=user, name=name, lifetime=lifetime)
    if wants_json():
        print_json(new)
    else:
        say(new["token"])
        tell(f"Token {new['id']} is for {new['user']} and expires {clock(new['expires'])}. Put it in FAIRGPU_TOKEN.")
    if server and server.get("only_owner_submits") and user != server["user"]:
        tell(f"It cannot run jobs, as they would run as {server['user']}. For that, serve with --multi-user.", "yellow")


@token.command("list")
@json_option
def list_() -> None:
    """Show tokens, without their secrets.

    \b
    Examples:
      fairgpu token list
    """
    print_list(
        Client().tokens(),
        ["ID", "USER", "CREATED", "EXPIRES", "NAME"],
        lambda each: [each["id"], each["user"], clock(each["created"]), clock(each["expires"]), each["name"]],
        "There are no tokens. Make one with `fairgpu token create`.",
    )


@token.command()
@click.argument("id", type=ID, shell_complete=any_token)
@json_option
def revoke(id: int) -> None:
    """Revoke a token at once.

    \b
    Examples:
      fairgpu token revoke 3
    """
    revoked = Client().revoke_token(id)
    exit_if_json(revoked)
    say(f"Token {id} of {revoked['user']} is revoked.")


@click.command()
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@json_option
def open(no_browser: bool) -> None:
    """Sign in to the dashboard, with a link that works once.

    \b
    Examples:
      fairgpu open
      fairgpu open --no-browser
    """
    link = Transport().call("POST", "/sign-in", has="url")
    exit_if_json(link)
    say(link["url"])
    tell(f"This link signs one browser in as {link['user']}, within 5 minutes.")
    if not no_browser and _has_desktop() and link["url"].startswith(("http://", "https://")):
        import webbrowser

        webbrowser.open(link["url"])


def _has_desktop() -> bool:
    """Without a desktop, a text browser might take over the terminal and use up the link."""
    return sys.stdout.isatty() and any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
