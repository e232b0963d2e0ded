import os
import sys
import webbrowser

import click

from fairgpu.cli.params import json_option
from fairgpu.cli.text import print_json, say, tell
from fairgpu.client.transport import Transport


@click.command()
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@json_option
def open(no_browser: bool, as_json: bool) -> None:
    """Sign in to the dashboard, with a link that works once.

    \b
    Examples:
      fairgpu open
      fairgpu open --no-browser
    """
    link = Transport().call("POST", "/sign-in", has="url")
    if as_json:
        print_json(link)
        return
    say(link["url"])
    tell(f"This link signs one browser in as {link['user']}, within 5 minutes.")
    if not no_browser and _has_desktop() and link["url"].startswith(("http://", "https://")):
        webbrowser.open(link["url"])


def _has_desktop() -> bool:
    """Without one, a text browser might take over the terminal and spend the link."""
    return sys.stdout.isatty() and any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
