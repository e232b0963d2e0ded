"""Job files in YAML. Their keys are the command's own flags, so a new flag needs nothing here."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from fairgpu.files import read_text
from fairgpu.yaml_values import MAX_BYTES, Reader, Value, parse_document

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_FOR_A_SHELL = re.compile(r"[\n|&;<>()$`*?\[\]{}~#]|^\w+=")


def read_job(path: Path, options: Iterable[click.Option]) -> dict[str, Any]:
    """What the file gives, under the names of the command's parameters."""
    readers: dict[str, Reader] = {"command": lambda value: ("command", _command(value))}
    for option in options:
        for flag in (*option.opts, *option.secondary_opts):
            if flag.startswith("--"):
                readers[flag[2:].replace("-", "_")] = partial(_option, option, flag in option.secondary_opts)
    return dict(parse_document(read_text(path, MAX_BYTES), str(path)).fields(readers).values())


def _option(option: click.Option, negated: bool, value: Value) -> tuple[str | None, object]:
    if option.is_flag:
        if not isinstance(value.content, str) or value.text().lower() not in _TRUTH:
            raise value.expected("true or false")
        return option.name, _TRUTH[value.text().lower()] != negated
    if option.name in ("pool", "array") and isinstance(value.content, list):
        value = replace(value, content=",".join(item.text() for item in value.content))
    if not option.multiple:
        return option.name, _convert(option, value)
    if option.name == "env" and isinstance(value.content, dict):
        return option.name, tuple(_variable(name, each) for name, each in value.content.items())
    items = value.content if isinstance(value.content, list) else [value]
    return option.name, tuple(_convert(option, item) for item in items)


def _convert(option: click.Option, value: Value) -> object:
    try:
        return option.type.convert(value.text(), option, None)
    except click.BadParameter as error:
        raise value.error(f"{value.key}: {error.message[:300]}") from None


def _variable(name: str, value: Value) -> str:
    if not name or "=" in name:
        raise value.error(f"{name[:80]!r} is not a variable's name: write it like NAME: value")
    return name if value.empty else f"{name}={_word(value)}"


def _word(value: Value) -> str:
    value.text()
    return str(value.content)  # Unlike text(), this keeps the spaces around it.


def _command(value: Value) -> tuple[str, ...]:
    if isinstance(value.content, list):
        words = [_word(item) for item in value.content]
    elif _FOR_A_SHELL.search(value.text()):
        words = ["bash", "-c", value.text()]
    else:
        try:
            words = shlex.split(value.text())
        except ValueError:
            raise value.error("the command has a quote that is not closed, or ends in \\") from None
    if not words or not words[0].strip():
        raise value.error("'command' must begin with the program to run")
    return tuple(words)
