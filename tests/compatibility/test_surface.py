"""Today's surface against the released one, and that the comparison notices what it should."""

from functools import cache

import click
import pytest

import fairgpu
from fairgpu import config
from fairgpu.api.routes import nodes
from fairgpu.cli.commands.show import show
from fairgpu.controller import gauges
from tests.compatibility.surface import PARTS, complaint, record, recorded

pytestmark = pytest.mark.xdist_group("surface")
BROKEN = "A released name must keep working"


@cache
def today(part):
    return set(PARTS[part]())


def after_a_change(part):
    return complaint(part, recorded(part), set(PARTS[part]()))


@pytest.mark.parametrize("part", PARTS)
def test_what_was_released_is_still_there_and_nothing_else_is(part):
    if problem := complaint(part, recorded(part), today(part)):
        pytest.fail(problem, pytrace=False)


@pytest.mark.parametrize(
    ("part", "remove", "line"),
    [
        ("commands", lambda patch: patch.setattr(show, "params", show.params[:1]), "fairgpu show --json"),
        ("api", lambda patch: patch.setattr(nodes.router, "routes", []), "Node.free_gpus is number"),
        ("python", lambda patch: patch.delattr(fairgpu.Client, "why"), "fairgpu.Client.why"),
        ("files", lambda patch: patch.delitem(config.SECTIONS, "health"), "configuration health.checks[].every"),
        ("metrics", lambda patch: patch.delitem(gauges.GAUGES, "paused"), "fairgpu_paused is a gauge"),
    ],
)
def test_a_removal_is_caught(monkeypatch, part, remove, line):
    remove(monkeypatch)
    problem = after_a_change(part)
    assert problem.startswith(BROKEN) and f"  gone or changed: {line}" in problem.splitlines()


def test_arguments_that_swap_places_are_caught(monkeypatch):
    def wait(self, timeout: float | str | None = None, id: int | str = 0) -> "fairgpu.Job": ...

    monkeypatch.setattr(fairgpu.Client, "wait", wait)
    assert "gone or changed: fairgpu.Client.wait(id) is argument 1" in after_a_change("python")


@pytest.mark.parametrize(("required", "verdict"), [(False, "record it with `make record-surface`"), (True, BROKEN)])
def test_a_new_option_must_be_recorded_and_optional(monkeypatch, required, verdict):
    monkeypatch.setattr(show, "params", [*show.params, click.Option(["--colour"], required=required)])
    problem = after_a_change("commands")
    assert verdict in problem and "--colour" in problem and (BROKEN in problem) == required


def test_recording_adds_lines_but_drops_and_alters_none(tmp_path):
    record({"a": {"x", "x requires y"}, "b": {"z = 1"}}, tmp_path)
    record({"a": {"x", "w", "w requires v"}, "b": {"z = 1"}}, tmp_path)
    for b in (set(), {"z = 2"}):
        with pytest.raises(SystemExit, match=f"(?s){BROKEN}.*z = 1"):
            record({"a": {"x", "w", "u"}, "b": b}, tmp_path)
    assert (tmp_path / "a.txt").read_text() == "w\nw requires v\nx\nx requires y\n"
    assert recorded("b", tmp_path) == {"z = 1"}
