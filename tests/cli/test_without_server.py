"""What the command line does before, or instead of, reaching a server."""

import inspect
import os
import re
import subprocess
import sys

import click
import pytest

import fairgpu
from fairgpu.cli import root


@pytest.fixture
def alone(tmp_path):
    def run(*args, **env):
        clean = {key: value for key, value in os.environ.items() if not key.startswith("FAIRGPU_")}
        env = clean | {"FAIRGPU_HOME": str(tmp_path / "home")} | env
        result = subprocess.run([sys.executable, "-m", "fairgpu", *args], env=env, capture_output=True, text=True)
        assert "Traceback" not in result.stderr
        return result

    return run


def commands(command=root.fairgpu, path=()):
    yield path, command
    if isinstance(command, click.Group):
        ctx = click.Context(command)
        for name in command.list_commands(ctx):
            yield from commands(command.get_command(ctx, name), (*path, name))


def test_every_help_has_examples_and_fits_the_screen():
    for path, command in commands():
        text = command.get_help(click.Context(command, info_name="fairgpu", terminal_width=78))
        assert "Examples:" in text, path
        assert max(map(len, text.splitlines())) <= 80, path


def test_every_command_that_shows_something_takes_json():
    leaves = [(path, command) for path, command in commands() if not isinstance(command, click.Group)]
    without = {path for path, command in leaves if not any("--json" in param.opts for param in command.params)}
    assert without <= {("run",), ("shell",), ("attach",), ("exec",), ("serve",), ("demo",), ("simulate",)}


def test_version(alone):
    assert alone("--version").stdout == f"fairgpu {fairgpu.__version__}\n"


@pytest.mark.parametrize("args", ["queue", "run true", "wait 1", "logs -f 1"])
def test_with_no_server_it_says_how_to_start_one(alone, tmp_path, args):
    result = alone(*args.split())
    assert (result.returncode, result.stdout) == (1, "")
    assert "fairgpu serve" in result.stderr
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("qeue", "Did you mean 'queue'?"),
        ("submit", "Missing argument"),
        ("submit --min-runtime 30 true", "'--min-runtime': '30' needs a unit"),
        ("submit --memory 64 true", "'--memory': '64' needs a unit"),
        ("submit --cpus nan true", "not a plain number"),
        ("submit --spare --debug true", "--spare and --debug"),
        ("run --min-runtime 0 --debug true", "--debug and --min-runtime"),
        ("submit --env NOT_SET_ANYWHERE true", "NOT_SET_ANYWHERE=VALUE"),
        ("submit --env =1 true", "needs a name"),
        ("show seven", "not an id"),
        (f"cancel {'9' * 30}", "not an id"),
        ("budget set a --reason x", "nothing to set"),
        ("budget set a --pool p --reason x", "give --share"),
        ("budget set a --share none --reason x", "give --pool, or use --share 0"),
        ("budget apply missing.yaml", "no file missing.yaml"),
    ],
)
def test_bad_input_is_refused_before_any_request(alone, args, message):
    result = alone(*args.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_bad_url_is_bad_input(alone):
    result = alone("queue", FAIRGPU_URL="127.0.0.1:1")
    assert result.returncode == 2
    assert "FAIRGPU_URL" in result.stderr


def test_completion_is_quiet_with_no_server(alone):
    assert "complete" in alone(_FAIRGPU_COMPLETE="zsh_source").stdout
    assert alone(_FAIRGPU_COMPLETE="bash_complete", COMP_WORDS="fairgpu qu", COMP_CWORD="1").stdout == "plain,queue\n"
    result = alone(_FAIRGPU_COMPLETE="bash_complete", COMP_WORDS="fairgpu show ", COMP_CWORD="2")
    assert (result.stdout.strip(), result.stderr) == ("", "")


def test_importing_the_package_loads_almost_nothing():
    code = "import sys; before = set(sys.modules); import fairgpu; print(*sorted(set(sys.modules) - before))"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert loaded == ["fairgpu", "fairgpu._version", "fairgpu.errors"]


def test_the_public_names_include_every_type_that_the_client_returns():
    from fairgpu import wire

    methods = [method for name, method in inspect.getmembers(fairgpu.Client, inspect.isfunction) if name[0] != "_"]
    returned = {word for method in methods for word in re.findall(r"\w+", str(method.__annotations__["return"]))}
    assert {"Job", "Report"} <= returned & set(vars(wire)) <= set(fairgpu.__all__)
    assert all(getattr(fairgpu, name) for name in fairgpu.__all__)
    assert not hasattr(fairgpu, "Transport")
