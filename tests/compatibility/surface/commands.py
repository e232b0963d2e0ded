"""Commands, options and arguments, in words that are ours and not click's."""

import click

from fairgpu.cli.root import fairgpu

_KINDS = {
    click.types.IntParamType: "whole number",
    click.types.FloatParamType: "number",
    click.types.StringParamType: "text",
    click.Path: "path",
}


def facts(command=fairgpu, name="fairgpu"):
    yield name
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for position, argument in enumerate(arguments, 1):
        yield from _parameter(name, f"argument {position}", argument)
    for option in (each for each in command.params if isinstance(each, click.Option)):
        for flag in (*option.opts, *option.secondary_opts):
            yield from [f"{name} {flag}"] if option.is_flag else _parameter(name, flag, option)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from facts(command.get_command(context, word), f"{name} {word}")


def _parameter(command, name, parameter):
    subject = f"{command} {name}"
    if isinstance(parameter.type, click.Choice):
        yield from (f"{subject} takes {choice!r}" for choice in parameter.type.choices)
    else:
        kind = next((words for kind, words in _KINDS.items() if isinstance(parameter.type, kind)), parameter.type.name)
        yield f"{subject} takes {kind}"
    if parameter.multiple or parameter.nargs == -1:
        yield f"{subject} repeats"
    if parameter.required:
        yield f"{command} requires {name}"
    elif isinstance(parameter.default, str | int | float):
        yield f"{subject} = {parameter.default}"
