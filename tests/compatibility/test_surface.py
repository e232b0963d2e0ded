"""Today's surface against the released one, and that the comparison notices what it should."""

import click
import pytest

import fairgpu
from fairgpu import config
from fairgpu.api.routes import nodes
from fairgpu.cli.commands.show import show
from fairgpu.controller import metrics
from tests.compatibility.surface import CHANGELOG, PARTS, name_in, recorded, unexplained_breaks

pytestmark = pytest.mark.xdist_group("surface")
ADVICE = """Something that the last release had is broken. Break a documented name only where users gain, and then give
the upgrade step in CHANGELOG.md, under "To upgrade", with the name in backticks as it is shown here."""


def breaks(part, changelog=""):
    return unexplained_breaks(recorded(part), set(PARTS[part]()), changelog)


@pytest.mark.parametrize("part", PARTS)
def test_what_was_released_is_still_there_or_has_an_upgrade_step(part):
    if found := breaks(part, CHANGELOG.read_text()):
        lines = [f"`{name_in(each.partition(': ')[2])}` ({each})" for each in found]
        pytest.fail("\n  ".join([ADVICE, *lines]), pytrace=False)


@pytest.mark.parametrize(
    ("part", "remove", "line"),
    [
        ("commands", lambda patch: patch.setattr(show, "params", show.params[:1]), "fairgpu show --json"),
        ("api", lambda patch: patch.setattr(nodes.router, "routes", []), "Node.free_gpus is number"),
        ("python", lambda patch: patch.delattr(fairgpu.Client, "why"), "fairgpu.Client.why"),
        ("files", lambda patch: patch.delitem(config.SECTIONS, "health"), "configuration health.checks[].every"),
        ("metrics", lambda patch: patch.delitem(metrics.GAUGES, "paused"), "fairgpu_paused is a gauge"),
    ],
)
def test_a_removal_is_caught(monkeypatch, part, remove, line):
    remove(monkeypatch)
    assert f"gone or changed: {line}" in breaks(part)


def test_arguments_that_swap_places_are_caught(monkeypatch):
    def wait(self, timeout: float | str | None = None, id: int | str = 0) -> "fairgpu.Job": ...

    monkeypatch.setattr(fairgpu.Client, "wait", wait)
    assert "gone or changed: fairgpu.Client.wait(id) is argument 1" in breaks("python")


@pytest.mark.parametrize("required", [False, True])
def test_a_new_option_is_free_unless_it_is_required(monkeypatch, required):
    monkeypatch.setattr(show, "params", [*show.params, click.Option(["--colour"], required=required)])
    assert ("newly required: fairgpu show requires --colour" in breaks("commands")) == required


@pytest.mark.parametrize(
    ("changelog", "left"),
    [
        ("## Unreleased\n### To upgrade\n`fairgpu a` and `fairgpu b\n  --x` are gone.", []),
        ("## Unreleased\n### To upgrade\n`fairgpu a` is gone, and `fairgpu b` is faster.", ["b --x takes n"]),
        (
            "## Unreleased\n### Added\n`fairgpu a`\n## 0.1\n### To upgrade\n`fairgpu b --x`",
            ["a", "a --y", "b --x takes n"],
        ),
    ],
)
def test_only_an_upgrade_step_of_the_next_release_excuses_a_break(changelog, left):
    released = {"fairgpu a", "fairgpu a --y", "fairgpu b", "fairgpu b --x takes n"}
    assert unexplained_breaks(released, {"fairgpu b"}, changelog) == [f"gone or changed: fairgpu {x}" for x in left]
